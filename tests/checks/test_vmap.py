import pytest
import torch
from checks.toys import caught, one_tensor, passes, two_tensors
from helpers import results_of, statuses

from opwright import OpInfo


def product(rule, backward=lambda seed, x, y: (seed * y, seed * x)):
    """x * y, with `rule(x, y, x_dim, y_dim)` as its batching rule."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(x, y):
            return x * y

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, seed):
            return backward(seed, *ctx.saved_tensors)

        @staticmethod
        def vmap(info, dims, x, y):
            return rule(x, y, *dims), 0

    return OpInfo(lambda x, y: Product.apply(x, y), two_tensors)


def in_front(tensor, dim):
    return tensor if dim is None else tensor.movedim(dim, 0)


def right_rule(x, y, x_dim, y_dim):
    return in_front(x, x_dim) * in_front(y, y_dim)


def reshapes_instead_of_moving(x, y, x_dim, y_dim):
    x, y = (t.reshape(in_front(t, dim).shape) for t, dim in ((x, x_dim), (y, y_dim)))
    return x * y


def wrong_with_y_alone(x, y, x_dim, y_dim):
    return right_rule(x, y.flip(y_dim) if x_dim is None else y, x_dim, y_dim)


def failing_ways(op):
    failed = [result for result in results_of(op, "vmap", depth="standard") if result.status == "fail"]
    assert all("under vmap" in result.cause for result in failed)
    return {result.case.rpartition("via=")[2] for result in failed}


def test_a_right_rule_passes_in_every_way():
    ways = {result.case.rpartition("via=")[2] for result in passes(product(right_rule), "vmap", depth="standard")}
    assert ways == {"grad", *(f"{name}@{end}" for name in ("all", "x", "y") for end in ("first", "last"))}


def test_a_rule_that_assumes_the_batch_comes_first():
    ways = failing_ways(product(reshapes_instead_of_moving))
    assert ways and all(way.endswith("@last") for way in ways)


def test_a_rule_that_is_wrong_when_one_input_alone_is_batched():
    assert failing_ways(product(wrong_with_y_alone)) == {"y@first", "y@last"}


def test_a_backward_that_is_wrong_only_under_vmap():
    mixes_the_batch = product(lambda *both: right_rule(*both).flip(0)).fn
    op = product(right_rule, lambda seed, x, y: (mixes_the_batch(seed, y), seed * x))
    passes(op, "grad")
    assert failing_ways(op) == {"grad"}


def test_an_operator_without_a_batching_rule_is_a_fallback():
    @torch.library.custom_op("vmap_tests::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    op = OpInfo(double, one_tensor)
    caught(op, "vmap", "vmap_tests::double has no batching rule", status="fallback")
    double.register_vmap(lambda info, dims, x: (x * 2, dims[0]))
    passes(op, "vmap")


@pytest.mark.parametrize("kernel", [lambda x: x * x.sum().item(), lambda x: x + 1 if x.sum() > 0 else x - 1])
def test_a_function_that_reads_values_is_unsupported(kernel):
    assert set(statuses(results_of(OpInfo(kernel, one_tensor), "vmap"))) == {"unsupported"}
