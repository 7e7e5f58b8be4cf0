from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import failures, results_of, statuses
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from opwright import xla
from opwright._torch import core_aten_overloads
from opwright.xla._table import LOWERINGS

#: The first two depend on data, and the graph holds a functional form in place of the next three.
WITHOUT = {
    "nonzero.default",
    "_local_scalar_dense.default",
    "atan2.out",
    "resize_.default",
    "_native_batch_norm_legit.default",
}


def test_every_core_overload_is_lowered():
    missing = {name.removeprefix("aten.") for name in set(core_aten_overloads()) - set(map(str, LOWERINGS))}
    assert {name for name in missing if not name.startswith("sym_")} == WITHOUT


@pytest.mark.parametrize(
    "name", ["remainder.Tensor", "scatter_reduce.two", "max_pool2d_with_indices", "native_group_norm", "atan"]
)
def test_the_kit_finds_some_hard_lowerings_native_and_right(name):
    results = results_of(f"aten.{name}", backend="opwright_xla", dtypes=["float32"])
    assert not failures(results) and statuses(results)["pass"] > 5
    assert all(result.native for result in results if result.status == "pass")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(str(op) for op in LOWERINGS if op.is_view and torch.Tag.core in op.tags))
def test_the_kit_finds_each_view_right_inside_a_program(name):
    xla.clear_metrics()
    inside = f"{Path(__file__).with_name('inside.py')}:Inside"
    results = results_of(name.removesuffix(".default"), backend=inside, dtypes=["float32"])
    assert set(statuses(results)) == {"pass"} and xla.counters()[f"xla::{name.split('.')[1]}"]


def test_views_of_views_inside_a_program_are_lowered():
    def views(x):
        made = [x.permute(2, 0, -2), x[1], x[:, -2::2], x.diagonal(-1, 2, 1), x[None].squeeze(0), x.view(6, 4)]
        made += [*x.split([1, 3], 2), x[:1].expand(5, 3, 4), (x + 1)[:, 1:].as_strided((3, 2), (2, 7), 1)]
        return [each * 2 for each in made]

    x = torch.arange(24.0).view(2, 3, 4)
    assert_close(torch.compile(views, backend="opwright_xla", options={"fallback": "error"})(x), views(x))


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (torch.div, [3e38, 1e37], 3e38),
        (torch.remainder, [-2.002e-37, 5.0], 1e-37),
        (lambda a, b: torch.div(a, b, rounding_mode="floor"), [-2.002e-37, 0.0], 1e-37),
    ],
)
def test_dividing_normal_numbers_is_right_though_a_step_on_the_way_is_subnormal(function, a, b):
    a, b = torch.tensor(a), torch.tensor(b)
    assert_close(
        torch.compile(lambda a, b: function(a, b), backend="opwright_xla")(a, b), function(a, b), rtol=1e-6, atol=0
    )


def test_a_long_maximum_keeps_a_nan():
    x = torch.arange(70001.0).index_fill(0, torch.tensor(4000), torch.nan)
    assert all(torch.compile(lambda x: (x.amax().isnan(), x.min(0)[0].isnan()), backend="opwright_xla")(x))


def test_a_grid_takes_nan_for_minus_one():
    def sample(x, grid):
        return F.grid_sample(x, grid, padding_mode="border", align_corners=True)

    x, grid = torch.randn(1, 1, 3, 3), torch.tensor([[[[torch.nan, 0.5], [0.25, torch.nan]]]])
    assert_close(torch.compile(sample, backend="opwright_xla")(x, grid), sample(x, grid.nan_to_num(-1)))


def test_a_product_is_rounded_before_it_is_added():
    a, b = torch.rand(2, 100).unbind()
    assert not torch.compile(lambda a, b, c: a * b - c, backend="opwright_xla")(a, b, a * b).any()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_gradients_of_an_embedding_bag(mode):
    table, weights = torch.randn(5, 3, requires_grad=True), torch.randn(6, requires_grad=True)

    def bags(table, indices, offsets):
        own = weights if mode == "sum" else None
        return F.embedding_bag(indices, table, offsets, mode=mode, per_sample_weights=own, padding_idx=2).square().sum()

    inputs = table, torch.tensor([0, 4, 2, 4, 1, 0]), torch.tensor([0, 3, 3])
    lowered = torch.compile(bags, backend="opwright_xla", options={"fallback": "error"})
    assert_close(*(torch.autograd.grad(f(*inputs), (table, weights), allow_unused=True) for f in (lowered, bags)))


@settings(max_examples=6)
@given(st.integers(1, 3).flatmap(lambda count: st.tuples(*[st.integers(-1, 3)] * 2 * count)))
def test_replication_padding_with_its_backward(padding):
    def pad(x):
        return F.pad(x, padding, "replicate")

    torch.compiler.reset()
    xla.clear_metrics()
    count = len(padding) // 2
    x = torch.randn(2, 2, *[3] * count, requires_grad=True)
    ours, theirs = torch.compile(pad, backend="opwright_xla")(x), pad(x)
    cotangent = torch.randn_like(theirs)
    assert_close((ours, *torch.autograd.grad(ours, x, cotangent)), (theirs, *torch.autograd.grad(theirs, x, cotangent)))
    assert set(xla.counters()) == {f"xla::replication_pad{count}d", f"xla::replication_pad{count}d_backward"}
