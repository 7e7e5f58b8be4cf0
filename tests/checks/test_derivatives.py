"""`grad`, `forward_grad` and `second_grad`."""

import pytest
import torch
from checks.toys import SIN, TAME, caught, one_tensor, passes, sine, two_tensors
from helpers import failures, results_of, statuses

from opwright import OpInfo, call, pointwise


def with_derivatives(forward, backward, jvp=None):
    """A function of one tensor. `backward` and `jvp` take the input and the cotangent or tangent."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return forward(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, cotangent):
            return backward(*ctx.saved_tensors, cotangent)

    if jvp:
        Function.jvp = staticmethod(lambda ctx, tangent: jvp(*ctx.saved_tensors, tangent))
    return lambda x: Function.apply(x)


def slope(x, seed):
    return seed * x.cos()


def dropped_tail(x, seed):
    right = slope(x, seed).flatten().clone()
    if len(right) > 16:
        right[len(right) - len(right) % 16 :] = 0
    return right.view(x.shape)


WRONG_SLOPES = {
    "scaled": lambda x, seed: slope(x, seed) * 1.001,
    "seed ignored": lambda x, seed: x.cos(),
    "dropped tail": dropped_tail,
    "seed taken as contiguous": lambda x, seed: (
        slope(x, seed.as_strided([x.numel()], [1]).view(x.shape)) if 0 not in seed.stride() else slope(x, seed)
    ),
}


@pytest.mark.parametrize("fault", WRONG_SLOPES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_wrong_gradient_against_eager(fault, dtype):
    caught(SIN, "grad", "in the gradient of x", impl=with_derivatives(sine, WRONG_SLOPES[fault]), dtypes=[dtype])


@pytest.mark.parametrize("fault", WRONG_SLOPES)
def test_a_wrong_gradient_with_only_finite_differences_to_go_by(fault):
    caught(OpInfo(with_derivatives(sine, WRONG_SLOPES[fault]), one_tensor), "grad", "in the gradient of x")


def test_a_complex_gradient_without_its_conjugate():
    def inputs(draw):
        return call(draw.tensor("x", dtypes=[torch.complex128], domain=TAME))

    caught(OpInfo(with_derivatives(sine, slope), inputs), "grad", "by finite differences")
    passes(OpInfo(with_derivatives(sine, lambda x, seed: seed * x.cos().conj()), inputs), "grad")


def test_a_gradient_that_a_sum_of_the_outputs_would_hide():
    op = OpInfo(with_derivatives(lambda x: x.softmax(-1), lambda x, seed: torch.zeros_like(x)), one_tensor)
    caught(op, "grad", "in the gradient of x")


def test_the_failure_names_the_input():
    caught(OpInfo(lambda x, y: x * y.detach(), two_tensors), "grad", "in the gradient of y")


def test_a_nan_from_the_branch_not_taken():
    op = OpInfo(lambda x: torch.where(x > 0, x.sqrt(), 0), one_tensor, judge=pointwise)
    caught(op, "grad", "NaN where there should be none")


def test_any_slope_is_right_at_a_kink():
    kernel = with_derivatives(lambda x: x.clamp_min(0), lambda x, seed: seed * (x >= 0))
    passes(OpInfo(kernel, one_tensor, judge=pointwise), "grad", depth="standard", where="x.values=zeros")
    relu = OpInfo(torch.relu, one_tensor, judge=pointwise)
    passes(relu, "grad", impl=kernel, depth="standard", where="x.values=zeros")


def test_a_gradient_may_follow_any_of_equal_elements_but_no_other():
    def last_of_equals(x, k, dim=-1, largest=True, sorted=True):
        index = x.flip(dim).sort(dim=dim, descending=largest, stable=True).indices
        index = torch.atleast_1d(x).shape[dim] - 1 - (index.narrow(dim, 0, k) if x.ndim else index)
        return x.gather(dim, index), index

    def misrouted(x, *args, **kwargs):
        values, index = last_of_equals(x, *args, **kwargs)
        other = last_of_equals(-x, *args, **kwargs)[0]
        return values.detach() - other + other.detach(), index

    tied = results_of("topk", "grad", impl=last_of_equals, depth="deep", where="x.values=ties|zeros,x=16|67|4x4")
    assert not failures(tied) and statuses(tied)["inconclusive"]
    caught("topk", "grad", "in the gradient of x", impl=misrouted)


def test_a_kernel_is_not_blamed_for_disagreeing_with_a_wrong_eager_gradient():
    op = OpInfo(with_derivatives(sine, WRONG_SLOPES["seed ignored"]), one_tensor)
    results = results_of(op, "grad", impl=sine, where="x=3|2x3")
    assert set(statuses(results)) == {"inconclusive"}


def test_a_kernel_is_blamed_for_a_backward_that_raises_only_if_eagers_does_not():
    def raising(x, seed):
        raise RuntimeError("no gradient today")

    broken = with_derivatives(sine, raising)
    caught(SIN, "grad", "no gradient today", status="error", impl=broken)
    results = results_of(OpInfo(with_derivatives(sine, raising), one_tensor), "grad", impl=broken, where="x=3|2x3")
    assert {(each.status, each.cause) for each in results} == {("skipped", "eager CPU cannot take this derivative")}


@pytest.mark.parametrize("fault", ["scaled", "dropped tail"])
def test_a_wrong_tangent(fault):
    kernel = with_derivatives(sine, slope, WRONG_SLOPES[fault])
    caught(SIN, "forward_grad", "in the tangent", impl=kernel)
    caught(OpInfo(kernel, one_tensor), "forward_grad", "in the tangent")


def test_a_missing_forward_derivative_is_unsupported():
    assert set(statuses(results_of(SIN, "forward_grad", impl=with_derivatives(sine, slope)))) == {"unsupported"}


def right_curvature(x, seed):
    return -seed * x.sin()


def wrong_curvature(x, seed):
    return seed * x.sin()


@pytest.mark.parametrize(
    ("backward", "jvp", "broken"),
    [
        (wrong_curvature, right_curvature, "reverse-over-reverse"),
        (right_curvature, wrong_curvature, "forward-over-reverse"),
    ],
)
def test_a_wrong_second_derivative_is_caught_in_its_own_mode_alone(backward, jvp, broken):
    cosine = with_derivatives(torch.cos, backward, jvp)
    kernel = with_derivatives(sine, lambda x, seed: seed * cosine(x), slope)
    passes(SIN, "grad,forward_grad", impl=kernel)
    for op, impl in ((SIN, kernel), (OpInfo(kernel, one_tensor), None)):
        results = results_of(op, "second_grad", impl=impl)
        assert {result.case.rpartition("via=")[2] for result in results if result.status == "fail"} == {broken}


def test_a_wrong_second_derivative_in_forward_over_forward():
    def kernel(x):
        return sine(x) + (x - x.detach()) ** 2

    passes(SIN, "forward_grad", impl=kernel)
    caught(SIN, "second_grad", "in the tangent", impl=kernel, where="via=forward-over-forward")


def test_a_backward_that_is_differentiable_once_is_unsupported():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return sine(x)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, seed):
            return slope(*ctx.saved_tensors, seed)

    results = results_of(SIN, "second_grad", impl=lambda x: Once.apply(x))
    assert {result.status for result in results if not result.inputs.empty} == {"unsupported"}
