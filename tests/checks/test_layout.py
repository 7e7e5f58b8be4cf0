import pytest
import torch
from checks.toys import SIN, TAME, caught, passes, sine

from opwright import OpInfo, call, pointwise

STRIDES = "when the strides change"


def test_a_kernel_that_assumes_contiguous_memory():
    def kernel(x):
        return sine(x.as_strided([x.numel()], [1])).view(x.shape)

    # An expanded tensor has too little memory for this kernel, which then raises.
    assert "x.layout" in caught(SIN, "layout", STRIDES, impl=kernel, where="x.layout!=expanded").case


def test_a_kernel_that_reads_from_the_start_of_the_storage():
    result = caught(SIN, "layout", STRIDES, impl=lambda x: sine(x.as_strided(x.shape, x.stride(), 0)))
    assert "x.layout=offset" in result.case or "x.layout=sliced" in result.case


@pytest.mark.parametrize(
    ("layout", "raw"),
    [("conj", lambda x: x.conj() if x.is_conj() else x), ("neg", lambda x: torch._neg_view(x) if x.is_neg() else x)],
)
def test_a_kernel_that_ignores_a_lazy_bit(layout, raw):
    op = OpInfo(torch.sin, lambda draw: call(draw.tensor("x", dtypes=[torch.complex64], domain=TAME)), judge=pointwise)
    assert f"x.layout={layout}" in caught(op, "layout", STRIDES, impl=lambda x: sine(raw(x))).case


def test_a_vector_body_that_disagrees_with_its_scalar_tail():
    def clamp(x):
        flat = x.flatten()
        body = len(flat) - len(flat) % 16
        return torch.cat([flat[:body].fmax(flat.new_zeros(())), flat[body:].clamp_min(0)]).view(x.shape)

    op = OpInfo(torch.relu, lambda draw: call(draw.tensor("x")), judge=pointwise)
    result = caught(op, "layout", "when elements change position", impl=clamp, depth="standard", where="x=67")
    assert "x.values=nan" in result.case


def test_an_operator_that_depends_on_position_by_nature_is_left_alone():
    op = OpInfo(torch.cumsum, lambda draw: call(draw.tensor("x", rank=(1, 2), domain=TAME), -1))
    assert not any("via=position" in result.case for result in passes(op, "layout"))


def test_an_error_that_every_layout_shares_is_left_to_values():
    passes(SIN, "layout", impl=lambda x: sine(x) + 1)
