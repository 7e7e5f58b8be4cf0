import itertools
from functools import partial

import pytest
import torch
from helpers import failures, results_of, statuses
from masked.calls import ALONG_DIMS, DIFFERENTIABLE, NAN, flags, run
from torch.testing import assert_close

from opwright import masked

MASK = flags("TFTT TTFF FTTT")
X = torch.linspace(-2, 3, 24).roll(5).sin().view(2, 3, 4).where(MASK, NAN)
NAMES = (*ALONG_DIMS, "logaddexp")


class Everything(torch.nn.Module):
    def forward(self, x, mask):
        pair = masked.logaddexp(x, x * 2, input_mask=mask, other_mask=mask, empty=0)
        return [*(run(name, x, mask=mask) for name in ALONG_DIMS), pair, masked.mean(x, (0, 2), where=mask, empty=0)]


@pytest.mark.parametrize("name", NAMES)
def test_the_kit_finds_nothing_on_either_path(name, path):
    results = results_of(f"opwright.masked.{name}", "values,layout,grad,errors")
    assert not failures(results) and statuses(results)["pass"] > 60


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_to_second_order_in_every_mode(name):
    x = X[0].double().nan_to_num().requires_grad_()

    def function(x):
        return run(name, x, mask=MASK).nan_to_num(neginf=0)

    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)


@pytest.mark.parametrize("name", ALONG_DIMS)
def test_vmap_over_the_input_the_mask_or_both(name):
    masks = torch.stack([MASK, MASK & flags("TFTF")])
    mapped = partial(torch.vmap, lambda x, mask: run(name, x, mask=mask))
    assert_close(mapped()(X, masks), run(name, X, mask=masks), equal_nan=True)
    assert_close(mapped((0, None))(X, MASK), run(name, X, mask=MASK))
    assert_close(mapped((None, 0))(X[0], masks), run(name, X[0].expand(2, 3, 4), mask=masks), equal_nan=True)


def test_a_nested_jvp_of_cumprod_is_right_at_zeros():
    x = torch.tensor([2.0, 0, 3, 0, 5, 0, 7], dtype=torch.float64)

    def hessian(function):
        return torch.func.jacfwd(torch.func.jacfwd(function))(x)

    by_hand = hessian(lambda x: torch.stack(list(itertools.accumulate(x.unbind(), torch.mul))))
    assert_close(hessian(lambda x: masked.cumprod(x, 0)), by_hand)


def test_autocast_changes_nothing(path):
    for x in (X, X.bfloat16()):
        with torch.autocast("cpu", torch.bfloat16):
            inside = Everything()(x, MASK)
        assert_close(inside, Everything()(x, MASK), rtol=0, atol=0)


def test_export_with_free_sizes():
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(Everything(), (X, MASK.long()), dynamic_shapes=({0: free, 2: free}, {1: free}))
    x, mask = X.repeat(2, 1, 3), MASK.repeat(1, 3).long()
    assert_close(program.module()(x, mask), Everything()(x, mask))


def test_every_operator_compiles_into_one_graph():
    compiled = torch.compile(Everything(), fullgraph=True, dynamic=True, backend="eager")
    assert_close(compiled(X, MASK), Everything()(X, MASK))


@pytest.mark.slow
def test_inductor_trains_through_a_nan_and_an_empty_row():
    def loss(x, mask):
        weights = masked.softmax(x, -1, mask=mask)
        return (
            masked.mean(weights * x.nan_to_num(), -1, mask=mask, empty=0) + masked.std(x, -1, mask=mask, empty=0)
        ).sum()

    x, mask = X.clone().requires_grad_(), MASK & flags("T F T")
    compiled, eager = torch.compile(loss, fullgraph=True)(x, mask), loss(x, mask)
    assert_close((compiled, *torch.autograd.grad(compiled, x)), (eager, *torch.autograd.grad(eager, x)))


def test_tracers_record_the_operator_and_not_its_result():
    def pool(x):
        return masked.mean(x, -1, mask=MASK)

    make_fx = torch.fx.experimental.proxy_tensor.make_fx
    for traced in (make_fx(pool)(X), make_fx(pool, pre_dispatch=True)(X), torch.jit.trace(pool, X)):
        assert_close(traced(X * 2), pool(X) * 2)


def test_results_and_linear_inputs_may_be_changed_in_place(path):
    x = X.nan_to_num().requires_grad_()
    hidden = x * 1
    pooled = masked.sum(hidden, -1, mask=MASK)
    hidden.zero_()
    pooled.mul_(2).sum().backward()
    assert_close(x.grad, 2.0 * MASK.expand_as(x))
