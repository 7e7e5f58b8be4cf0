"""`fake` and `dynamic`, and the rest of what `torch.library.opcheck` checks of a custom operator."""

import itertools

import pytest
import torch
from checks.toys import caught, one_matrix, passes
from helpers import failures, results_of, statuses

from opwright import OpInfo

_library = torch.library.Library("custom_op_tests", "DEF")
_numbers = itertools.count()


def double(x):
    return (x * 2).contiguous()


def like(x):
    return x.new_empty(x.shape)


def custom_op(kernel=double, fake=like, backward=lambda ctx, seed: seed * 2, schema="(Tensor x) -> Tensor"):
    """A right operator, until one of its parts is replaced or left out."""
    name = f"op{next(_numbers)}"
    _library.define(name + schema)
    _library.impl(name, kernel, "CPU")
    if fake:
        torch.library.register_fake(f"custom_op_tests::{name}", fake, lib=_library)
    if backward:
        torch.library.register_autograd(f"custom_op_tests::{name}", backward, lib=_library)
    return getattr(torch.ops.custom_op_tests, name).default


def fake_for_plain_integers(x):
    assert isinstance(x.shape[0], int)
    return like(x)


def backward_through_numpy(ctx, seed):
    return torch.from_numpy(seed.numpy(force=True) * 2)


def backward_that_differs_when_traced(ctx, seed):
    return seed * (2 if type(seed) is torch.Tensor else 3)


SCHEMA, AUTOGRAD, FAKE, AOT = (
    "test_schema",
    "test_autograd_registration",
    "test_faketensor",
    "test_aot_dispatch_dynamic",
)
#: What is replaced, the test of opcheck that finds it, and our check, status and words.
FAULTS = {
    "writes": ({"kernel": lambda x: x.mul_(2).clone()}, SCHEMA, "aliasing", "fail", "the input x is modified"),
    "aliases": ({"kernel": lambda x: x.view_as(x)}, SCHEMA, "aliasing", "fail", "shares memory with an input"),
    "outputs alias": (
        {"kernel": lambda x: (x * 2,) * 2, "fake": None, "backward": None, "schema": "(Tensor x) -> (Tensor, Tensor)"},
        *(SCHEMA, "aliasing", "fail", "two outputs share memory"),
    ),
    "no autograd": ({"backward": None}, AUTOGRAD, "grad", "fail", "no autograd kernel"),
    "no fake": ({"fake": None}, FAKE, "fake", "error", "fake"),
    "fake shape": ({"fake": lambda x: like(x.t())}, FAKE, "fake", "fail", "wrong shape under fake"),
    "fake dtype": ({"fake": lambda x: like(x).half()}, FAKE, "fake", "fail", "wrong dtype under fake"),
    "fake strides": ({"fake": lambda x: like(x.t()).t()}, FAKE, "fake", "fail", "wrong strides under fake"),
    "fake offset": ({"fake": lambda x: x.new_empty(2, *x.shape)[1]}, FAKE, "fake", "fail", "offset"),
    "fake device": (
        {"fake": lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta")},
        FAKE,
        "fake",
        "fail",
        "device",
    ),
    "fake aliases": ({"fake": lambda x: x.contiguous().view(x.shape)}, FAKE, "fake", "fail", "alias"),
    "fake reads data": ({"fake": lambda x: like(x) * x.numpy().sum()}, FAKE, "fake", "error", "numpy"),
    "fake not symbolic": ({"fake": fake_for_plain_integers}, AOT, "dynamic", "error", "AssertionError"),
    "untraceable backward": ({"backward": backward_through_numpy}, AOT, "dynamic", "error", "numpy"),
    "traced backward": ({"backward": backward_that_differs_when_traced}, AOT, "dynamic", "fail", "gradient of x"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fault", FAULTS)
def test_what_opcheck_finds_we_find(fault):
    parts, theirs, check, status, words = FAULTS[fault]
    op = custom_op(**parts)
    x = torch.randn(2, 3, requires_grad=theirs != SCHEMA)
    missed = torch.library.opcheck(op, (x,), test_utils=theirs, raise_exception=False)[theirs] == "SUCCESS"
    # The opcheck of torch 2.9 does not compare strides.
    assert not missed or (fault == "fake strides" and torch.__version__ < "2.10")
    caught(OpInfo(op, one_matrix), check, words, status=status)


def test_nan_raises_no_false_alarm():
    op = custom_op(kernel=lambda x: x.sqrt().contiguous(), backward=None)
    x = -torch.ones(2, 3)
    assert torch.library.opcheck(op, (x,), test_utils=AOT, raise_exception=False)[AOT] != "SUCCESS"
    passes(OpInfo(op, examples=[x], reference=torch.sqrt), "values,layout,aliasing,fake")
    passes(OpInfo(op, one_matrix), "dynamic", depth="standard", where="via=forward")


def test_fake_strides_that_are_wrong_only_for_some_layouts():
    result = caught(OpInfo(custom_op(fake=torch.empty_like), one_matrix), "fake", "wrong strides under fake tensors")
    assert "x.layout" in result.case


def test_a_size_that_depends_on_data_is_no_fault():
    passes(OpInfo(torch.nonzero, one_matrix), "fake")


def test_a_shape_baked_into_the_graph():
    op = custom_op(fake=lambda x: x.new_empty(2, x.shape[1]))
    mean = OpInfo(lambda x: op(x).sum(0) / op(x).shape[0], one_matrix)
    caught(mean, "dynamic", "from a graph captured at another shape")


def test_a_graph_that_is_specialised_says_so():
    op = OpInfo(lambda x: sum(x.unbind()), one_matrix)
    results = results_of(op, "dynamic")
    assert set(statuses(results)) == {"unsupported"} and "specialised" in results[0].message


def test_an_operator_that_declares_its_write_passes():
    @torch.library.custom_op("custom_op_tests_too::double_", mutates_args=["x"])
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    results = results_of(OpInfo(double_, one_matrix), "values,layout,aliasing,grad,fake,dynamic")
    assert not failures(results), failures(results)[0]
    assert {each.check for each in results if each.status == "pass"} >= {"values", "aliasing", "fake", "dynamic"}
