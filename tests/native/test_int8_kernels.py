"""The int8 kernels on every instruction set, against their definitions, and oneDNN against exact sums."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from native.switches import each_set, on, threads

from opwright import kernels
from opwright.quant._ops import attention, batch_norm, elementwise, pooling, products, row_linear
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


@st.composite
def layers(draw):
    """An input, and the other arguments of a convolution or a linear."""
    count, generator = draw(st.integers(0, 3)), torch.manual_seed(draw(st.integers(0, 9)))
    inputs, outputs = draw(st.sampled_from((1, 3, 4, 18))), draw(st.sampled_from((1, 15, 16, 33, 64, 130)))
    kernel, stride, padding, dilation = ([draw(st.integers(low, 3)) for _ in range(count)] for low in (1, 1, 0, 1))
    image = [(k - 1) * gap + draw(st.integers(1, 7)) for k, gap in zip(kernel, dilation, strict=True)]
    batch = draw(st.sampled_from((1, 2, 7) if count else (1, 5, 6, 400)))
    q = torch.randint(256, (batch, inputs, *image), dtype=torch.uint8, generator=generator)
    weight = torch.randint(-64, 65, (outputs, inputs, *kernel), dtype=torch.int8, generator=generator)
    # Smaller weights let more steps share a 16-bit sum, and extremes of one sign bring that sum nearest to its limit.
    weight = weight // draw(st.sampled_from((1, 2, 4, 9)))
    if draw(st.booleans()):
        q, weight = q | 252, weight.abs() * draw(st.sampled_from((1, -1)))
    out = draw(st.sampled_from([(None, 0), (3.0, 128), (0.5, 0)]))
    window = (stride, padding, dilation, 1) if count else ()
    scales, bias = torch.rand(2, outputs, generator=generator) / 10
    return q, (*draw(GRIDS), weight, scales, bias, *out, *window)


@each_set
@given(layers(), GRIDS, GRIDS, st.booleans(), st.booleans())
def test_the_product_kernel_gives_the_bits_of_exact_sums(instruction_set, layer, grid, out_grid, first, relu):
    q, constants = layer
    with on(instruction_set), threads(3):
        product = products.Product(*constants)
        assert product.takes_kernel(q) == (instruction_set != "baseline")
        if product.takes_kernel(q):
            result = product(q)
            assert torch.equal(result, product.portably(q))
            if product.window and result.dtype == torch.uint8:
                other, grids = result.flip(1).contiguous(), (*grid, 0.07, 9, *out_grid, relu)
                apart = elementwise.ADD(*((other, result) if first else (result, other)), *grids)
                assert torch.equal(product.plus(q, other, first, *grids), apart)


@each_set
@given(st.sampled_from((1, 3, 64, 65, 200)), st.sampled_from((1, 7, 700)), st.integers(0, 9))
def test_each_row_is_rounded_to_its_own_grid(instruction_set, inputs, rows, seed):
    torch.manual_seed(seed)
    x, weight = (
        torch.randn(rows, inputs) * torch.rand(rows, 1).pow(8),
        torch.randint(-64, 65, (20, inputs), dtype=torch.int8),
    )
    x[0, -1] = (0, torch.nan, torch.inf)[seed % 3]
    with on(instruction_set), threads(3):
        actual = row_linear.ROW_LINEAR(x, weight, torch.ones(20), None, torch.ones(inputs), torch.zeros(inputs))
    # Each input is off by at most half a step of its row, and the zero point by as much.
    allowed = x.abs().amax(1, keepdim=True) * 2 / 255 * weight.abs().sum(1) + 1e-28
    is_finite = x.isfinite().all(1)
    assert ((actual - x @ weight.float().T).abs() <= allowed)[is_finite].all() and actual[~is_finite].isnan().all()


def test_the_product_refuses_constants_of_another_size():
    q, ones = torch.zeros(2, 8, dtype=torch.uint8), torch.ones(4)
    product = products.Product(1.0, 0, torch.ones(4, 4, dtype=torch.int8), ones, ones, None, 0)
    if product.takes_kernel(q):
        with pytest.raises(ValueError, match="wrong size"):
            product(q)


@each_set
@given(
    st.tuples(*(st.sampled_from(each) for each in ((1, 6, 13, 40), (1, 7, 32, 75), (1, 8, 33), (1, 32, 45)))),
    st.sampled_from([None, "bool", "float", "padding"]),
    st.sampled_from([None, -0.5, 30.0]),
    st.integers(0, 9),
)
def test_attention(instruction_set, extents, masking, scale, seed):
    torch.manual_seed(seed)
    queries, keys, features, outputs = extents
    shapes = (queries, features), (keys, features), (keys, outputs)
    operands = [torch.randn(2, rows, 3, columns).transpose(1, 2) for rows, columns in shapes]
    seen = torch.rand(2, 1, queries, keys) < torch.rand(queries, 1)
    masks = {
        "bool": seen,
        "float": torch.randn(queries, keys).masked_fill(~seen, -torch.inf),
        "padding": seen[:, :, :1],
    }
    mask = masks.get(masking)
    wide_mask = mask.double() if masking == "float" else mask
    truth = attention.by_torch(*(each.double() for each in operands), wide_mask, scale)
    with on(instruction_set):
        actual = attention.ATTENTION(*operands, mask, scale)
        with threads(3):
            assert torch.equal(attention.ATTENTION(*operands, mask, scale), actual)
    # A score's rounding error grows with the scale, and becomes the relative error of its weight.
    assert (actual - truth).abs().max() < 2e-5 * max(1, scale or 1) and actual.transpose(1, 2).is_contiguous()
