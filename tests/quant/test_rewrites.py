import pytest
import torch
import torch.nn.functional as F
from quant.nets import Net, decibels, quantized, randn, reasons
from torch import nn

from opwright import quant

CONV, NORM, LINEAR = "quantized_convolution", "quantized_batch_norm", "quantized_linear"
IMAGE = (3, 4, 9, 8)


def conv(inputs=4, outputs=4, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2, **options})


RELUS = [
    F.relu,
    nn.ReLU(inplace=True),
    torch.Tensor.relu_,
    lambda y: y.clamp(min=0),
    lambda y: y.clamp_min_(0),
    lambda y: torch.max(y, torch.zeros_like(y)),
    lambda y: torch.maximum(torch.tensor(0.0), y),
    lambda y: torch.where(y > 0, y, 0),
    lambda y: y * (y > 0),
    lambda y: y.masked_fill(y < 0, 0),
    lambda y: F.threshold(y, 0, 0),
    lambda y: F.relu(F.dropout(y, training=False)),
    F.relu6,
    nn.ReLU6(),
]


def test_a_relu_is_absorbed_however_it_is_written():
    model = Net(lambda m, x: [relu(m.norm(x)) for relu in RELUS], norm=nn.BatchNorm2d(4))
    x = randn(*IMAGE) * 4
    q = quant.quantize(model, [x])
    assert [layer.reason for layer in quant.report(q).layers if "relu" in layer.op] == ["absorbed by batch_norm"] * 14
    assert not reasons(q) and min(map(decibels, q(x), model(x))) > 30 and q(x * 9)[-1].max() <= 6


def test_what_only_looks_like_a_relu_is_left_alone():
    others = [
        lambda y: y.clamp(min=0.5),
        F.leaky_relu,
        F.hardtanh,
        lambda y: torch.where(y > 0, 0, y),
        lambda y: y * (y > 1),
    ]
    model = Net(lambda m, x: torch.stack([each(m.norm(x)) for each in others]), norm=nn.BatchNorm2d(4))
    q, _ = quantized(model, *IMAGE, at_least=18)
    assert not any(layer.op.startswith("relu") for layer in quant.report(q).layers)


def test_a_relu_is_not_absorbed_when_the_value_has_another_use():
    _, calls = quantized(Net(lambda m, x: (y := m.norm(x)).relu() + y, norm=nn.BatchNorm2d(4)), *IMAGE)
    assert calls == ["quantize", NORM, "aten::clamp", "quantized_add", "dequantize"]


@pytest.mark.parametrize(
    ("layer", "norm", "shape", "expected"),
    [
        (conv(bias=False), nn.BatchNorm2d(4), IMAGE, [CONV]),
        (nn.Linear(6, 4), nn.BatchNorm1d(4, affine=False), (5, 6), [LINEAR]),
        # The linear's outputs are not the batch norm's channels, though there are as many.
        (nn.Linear(6, 4), nn.BatchNorm1d(4), (5, 4, 6), [LINEAR, NORM, "dequantize"]),
    ],
)
def test_folding(layer, norm, shape, expected):
    assert quantized(Net(lambda m, x: m.norm(m.layer(x)), layer=layer, norm=norm), *shape)[1][1:] == expected


def test_no_folding_when_the_output_has_another_use():
    model = Net(lambda m, x: m.norm(y := m.conv(x)) + y, conv=conv(), norm=nn.BatchNorm2d(4))
    assert quantized(model, *IMAGE)[1] == ["quantize", CONV, NORM, "quantized_add", "dequantize"]


def test_shared_weights_and_a_module_called_twice():
    model = Net(
        lambda m, x: m.tied(m.conv(m.second(m.conv(m.first(m.conv(x)))))),
        conv=conv(),
        tied=conv(),
        first=nn.BatchNorm2d(4),
        second=nn.BatchNorm2d(4),
    )
    model.tied.weight = model.conv.weight
    q, calls = quantized(model, *IMAGE)
    assert calls == ["quantize", *[CONV] * 4]
    assert sum(tensor.dtype == torch.int8 for tensor in q.buffers()) == 3


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_whole_network_stays_in_int8(count):
    def forward(m, x):
        x = getattr(F, f"max_pool{count}d")(F.relu6(m.first(x)), 2, 1, ceil_mode=True)
        a, b = F.pad(x, (1, 0)).chunk(2, 1)
        x = torch.cat([m.second(a) + b, b.flip(-1)], 1)
        x = getattr(F, f"avg_pool{count}d")(x, 2, padding=1)
        return m.head(x.mean(tuple(range(2, count + 2))).view(x.shape[0], -1))

    kind = getattr(nn, f"Conv{count}d")
    first, second = kind(4, 8, 3, stride=2, padding=2, dilation=2, groups=2), kind(4, 4, 2, padding="same")
    q, calls = quantized(Net(forward, first=first, second=second, head=nn.Linear(8, 5)), 3, 4, *[9] * count)
    assert not reasons(q) and calls.count("quantize") == 1 and "dequantize" not in calls


def test_the_parts_of_a_dense_block_keep_their_own_scales():
    def forward(m, x):
        parts = [m.small(x / 1000)]
        for norm, layer in zip(m.norms, m.convs, strict=True):
            parts.append(layer(norm(torch.cat(parts, 1)).relu()))
        return m.norms[-1](torch.cat(parts[:3], 1))[:, :4]

    norms, convs = (nn.ModuleList(kind(n) for n in (4, 8, 12)) for kind in (nn.BatchNorm2d, conv))
    model = Net(forward, small=conv(bias=False), norms=norms, convs=convs)
    for norm in norms:
        norm.running_mean[:4], norm.running_var[:4], norm.eps = 0, 1e-6, 1e-9
    assert "requantize" not in quantized(model, *IMAGE)[1]


def test_products_with_a_weight_are_linear_layers():
    model = Net(
        lambda m, x: torch.addmm(m.bias, m.normed(x @ m.weight), m.weight.t()),
        normed=nn.utils.parametrizations.weight_norm(nn.Linear(5, 5)),
        weight=nn.Parameter(randn(6, 5)),
        bias=nn.Parameter(randn(6)),
    )
    q, calls = quantized(model, 3, 6)
    assert calls == ["quantize", LINEAR, LINEAR, LINEAR]
    assert not any(tensor.is_floating_point() and tensor.ndim == 2 for tensor in q.buffers())


def test_everything_else_stays_float_and_says_why():
    model = Net(
        lambda m, x: m.act(m.up(m.stats(m.block(m.conv(x))))).view(x.shape[0], -1).as_strided((2, 9), (50, 3)),
        conv=conv(),
        block=nn.Sequential(conv(), nn.BatchNorm2d(4)),
        stats=nn.BatchNorm2d(4, track_running_stats=False),
        up=nn.ConvTranspose2d(4, 2, 2),
        act=nn.GELU(),
    )
    q, calls = quantized(model, *IMAGE, exclude="bl*")
    assert calls.count(CONV) == 1 and NORM not in calls
    assert reasons(q) == {
        "block.0": "it is excluded",
        "block.1": "it is excluded",
        "stats": "it normalises by each batch's own statistics",
        "up": "it is transposed",
        "act": "it has no int8 form",
        "": "it has no int8 form",
    }


def test_a_transformer_layer_keeps_its_residuals_in_float():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, activation="gelu")
    _, calls = quantized(Net(lambda m, x: m.layer(x), layer=layer), 3, 7, 16, at_least=30)
    assert calls.count(LINEAR) == 4 and "quantized_add" not in calls


def test_control_flow_and_state_survive(tmp_path):
    def forward(m, x):
        m.calls.add_(1)
        y = m.linear(x)
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,)) + m.calls

    model = Net(forward, linear=nn.Linear(6, 5), calls=nn.Buffer(torch.zeros(())))
    x = randn(4, 6)
    quant.save(quant.quantize(model, [x, -x]), tmp_path / "model")
    q = quant.load(tmp_path / "model")
    assert model.calls == 0 and decibels(q(x), model(x)) > 40 and decibels(q(-x), model(-x)) > 40


def test_embedding_tables_are_int8_when_asked():
    model, tokens = Net(lambda m, x: m.table(x), table=nn.Embedding(50, 64)), torch.arange(48).view(4, 12)
    assert torch.equal(quant.quantize(model, [tokens])(tokens), model(tokens))
    q = quant.quantize(model, [tokens], embeddings=True)
    assert decibels(q(tokens), model(tokens)) > 40 and sum(each.nbytes for each in q.buffers()) < 0.3 * 50 * 64 * 4


def test_a_constant_activation_and_a_channel_with_no_variance():
    model = Net(lambda m, x: m.last(m.norm(x)) + m.dead(x * 0), norm=nn.BatchNorm2d(4), last=conv(), dead=conv())
    model.norm.running_var[0], model.norm.running_mean[0], model.last.weight.data[1] = 0, 0, 0
    x = randn(*IMAGE).index_fill(1, torch.tensor(0), 0)
    assert decibels(quant.quantize(model, [x])(x), model(x)) > 25
    zeros = torch.zeros(IMAGE)
    assert decibels(quant.quantize(model, [zeros])(zeros), model(zeros)) > 25


@pytest.mark.parametrize(("order", "is_shared"), [(2, True), (1, False)])
def test_repeated_heads_are_shared_only_if_each_is_repeated_in_place(order, is_shared):
    def forward(m, x):
        keys = x[:, :2].unsqueeze(order).expand(-1, 2, 2, -1, -1).reshape(x.shape)
        return m.head(F.scaled_dot_product_attention(x, keys, keys))

    q, _ = quantized(Net(forward, head=nn.Linear(8, 8)), *IMAGE)
    assert ("aten::expand" not in repr(q)) == is_shared


@pytest.mark.parametrize(("cut", "is_rolled"), [(4, True), (3, False)])
def test_a_rotary_embedding_is_a_roll(cut, is_rolled):
    model = Net(lambda m, x: m.head(torch.cat((-x[..., cut:], x[..., :cut]), -1) * x.sin()), head=nn.Linear(8, 8))
    assert ("aten::roll" in repr(quantized(model, *IMAGE)[0])) == is_rolled


@pytest.mark.parametrize(("dim", "is_merged"), [(-1, True), (1, False)])
def test_an_rms_norm_is_one_call(dim, is_merged):
    model = Net(lambda m, x: m.head(x * (x.pow(2).mean(dim, keepdim=True) + 0.1).rsqrt()), head=nn.Linear(8, 8))
    assert ("aten::rms_norm" in repr(quantized(model, *IMAGE)[0])) == is_merged
