"""The int8 kernels on every instruction set, against their definitions, and oneDNN against exact sums."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from native.switches import each_set, on, threads

from opwright import kernels
from opwright.quant._ops import batch_norm, elementwise, pooling, products
from opwright.quant._ops._shared import laid_out

GRIDS = st.tuples(st.floats(0.01, 0.2), st.integers(0, 255))


@st.composite
def images(draw, ranks=(2, 3, 4, 5), large=(1, 17, 64, 150, 70_001)):
    rank = draw(st.sampled_from(ranks))
    shape = draw(st.permutations([draw(st.sampled_from(large)), *(draw(st.integers(1, 4)) for _ in range(rank - 1))]))
    q = torch.randint(256, shape, dtype=torch.uint8, generator=torch.manual_seed(draw(st.integers(0, 9))))
    return laid_out(q, channels_last=draw(st.booleans()))


def agrees(instruction_set, op, *arguments):
    """float32 may round a near tie the other way."""
    with on(None):
        expected = op(*arguments)
    with on(instruction_set):
        actual = op(*arguments)
        with threads(3):
            assert torch.equal(op(*arguments), actual)
    gaps = (actual.double() - expected.double()).abs()
    assert actual.stride() == expected.stride() and gaps.max() <= 1
    return gaps.mean()


@each_set
@given(images(), GRIDS, GRIDS, st.booleans())
def test_batch_norm(instruction_set, q, grid, out_grid, relu):
    weight, bias, mean, var = torch.randn(4, q.shape[1])
    arguments = q, *grid, weight, bias, mean, var.abs() + 0.1, 1e-5, *out_grid, relu
    assert agrees(instruction_set, batch_norm.BATCH_NORM, *arguments) < 0.01


@each_set
@given(images(), GRIDS, GRIDS, st.booleans())
def test_add_and_the_conversions(instruction_set, q, grid, other, relu):
    x = torch.randn_like(q, dtype=torch.float32).where(q > 9, torch.nan) / (q % 50)
    assert agrees(instruction_set, elementwise.ADD, q, q.flip(0)[:, :1], *grid, *other, 0.1234567, 99, relu) < 0.01
    assert agrees(instruction_set, elementwise.REQUANTIZE, q, *grid, 0.1234567, 99) < 0.01
    assert agrees(instruction_set, elementwise.QUANTIZE, x, *grid) < 0.01
    assert agrees(instruction_set, elementwise.DEQUANTIZE, q, *grid) == 0


@each_set
@given(images((3, 4, 5), (1, 17, 150, 3001)), GRIDS, st.booleans(), st.booleans(), st.data())
def test_pooling(instruction_set, q, grid, ceil_mode, counts_padding, data):
    kernel, stride = ([data.draw(st.integers(1, min(3, extent))) for extent in q.shape[2:]] for _ in range(2))
    window, grids = (kernel, stride, [data.draw(st.integers(0, size // 2)) for size in kernel]), (*grid, 0.1234567, 99)
    assert agrees(instruction_set, pooling.MAX_POOL, q, *window, [1] * len(kernel), ceil_mode) == 0
    assert agrees(instruction_set, pooling.AVG_POOL, q, *window, ceil_mode, counts_padding, *grids) < 0.01
    assert agrees(instruction_set, pooling.ADAPTIVE_AVG_POOL, q, [size + 1 for size in kernel], *grids) < 0.01


@pytest.mark.skipif(not products.uses_onednn(), reason="this torch has no int8 oneDNN")
@given(st.integers(0, 3), st.sampled_from([1, 3, 16, 40]), st.sampled_from([1, 2, 16]), st.integers(0, 255), st.data())
def test_onednn_never_saturates_and_equals_the_portable_path(count, members, groups, zero_point, data):
    kernel, stride, dilation = ([data.draw(st.integers(1, 3)) for _ in range(count)] for _ in range(3))
    groups, padding = groups if count else 1, [data.draw(st.integers(0, 3)) for _ in range(count)]
    window = (stride, padding, dilation, groups) if count else ()
    torch.manual_seed(0)
    weight = (torch.randn(groups * data.draw(st.sampled_from([1, 5])), members, *kernel) * 99).clamp(-64, 64).char()
    # Powers of two leave nothing to round, so that the two must agree to the bit.
    layer = products.Product(1.0, zero_point, weight, torch.full(weight.shape[:1], 0.5), None, None, 0, *window)
    for size in (7, 9):
        q = (torch.randn(size - 6, members * groups, *[size] * count) * 500).clamp(0, 255).byte()
        assert torch.equal(layer.by_onednn(q), layer.portably(q))


Q, FLOATS = torch.zeros(2, 3, 4, dtype=torch.uint8), torch.ones(3)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("batch_norm", (Q, Q[:1], 1, 0, None, None, FLOATS, FLOATS, 0, 1, 0, False), "differ in shape"),
        ("batch_norm", (Q, Q, 1, 0, None, None, FLOATS[:2], FLOATS, 0, 1, 0, False), "for each channel"),
        ("batch_norm", (Q, Q, 1, 0, None, None, FLOATS, -FLOATS, 0, 1, 0, False), "not positive"),
        ("add", (Q[..., ::2], None, Q, 1, 0, 1, 0, 1, 0, False), "neither contiguous"),
        ("quantize", (Q, Q, 1, 0), "wrong dtype"),
        ("dequantize", (Q, Q.float(), 0, 0), "out of range"),
        ("pool", (Q, Q[:1], ((2, 1, 0, 1),), False, False, 1, 0, 1, 0), "wrong shape"),
        ("pool", (Q, Q, ((2, 0, 0, 1),), False, False, 1, 0, 1, 0), "window is out of range"),
    ],
)
def test_arguments_are_checked_before_any_pointer_is_used(name, arguments, words):
    with pytest.raises(ValueError, match=words):
        kernels.run(name, *(kernels.describe(each) if isinstance(each, torch.Tensor) else each for each in arguments))
