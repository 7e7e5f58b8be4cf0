import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from quant.nets import Net, decibels, dispatched, randn
from torch import nn

from opwright import quant
from opwright.quant._passes.compensate import Scatter, round_compensating

BATCHES = [randn(32, 24, seed=seed) for seed in range(3)]
X = randn(16, 24, seed=9).clamp(-2, 2)


def by_name(q):
    return {layer.name: layer for layer in quant.report(q).layers}


def with_wide_channel():
    """One input is 300 times the others, and has a weight to match."""
    gains = torch.ones(24).index_fill(0, torch.tensor(5), 300)
    model = Net(lambda m, x: m.head(x * gains), head=nn.Linear(24, 24))
    model.head.weight.data /= gains
    return model


def with_wide_rows():
    return Net(
        lambda m, x: m.norm(m.head(x * (4 * x[:, :1]).exp())),
        head=nn.Linear(24, 24, False),
        norm=nn.LayerNorm(24, 1e-12),
    )


def with_cancellation():
    """The answer is the small difference of two large products."""
    model = Net(lambda m, x: m.first(x) - m.second(x), first=nn.Linear(24, 24), second=nn.Linear(24, 24))
    model.second.load_state_dict(
        {name: each + randn(*each.shape) / 3000 for name, each in model.first.state_dict().items()}
    )
    return model


def test_layers_are_ranked_by_what_they_do_to_the_output_and_not_by_their_own_error():
    model = Net(lambda m, x: m.loud(x) + m.quiet(x * x * x) / 1000, loud=nn.Linear(24, 9), quiet=nn.Linear(24, 9))
    loud, quiet = quant.report(quant.quantize(model, BATCHES, keep_accuracy=False, exclude=())).layers[:2]
    ranked = [layer.name for layer in (loud, quiet)]
    assert ranked == ["loud", "quiet"] and quiet.snr < loud.snr and quiet.effect > loud.effect + 30


@pytest.mark.filterwarnings("ignore:the quantized model")
@pytest.mark.parametrize(
    ("make", "words", "operator"),
    [
        (with_wide_channel, "moved into its weights", "quantized_linear"),
        (with_wide_rows, "each row", "row_quantized_linear"),
        (with_cancellation, "costs too much accuracy", "aten::addmm"),
    ],
)
def test_a_costly_layer_gets_the_cheapest_remedy_that_is_enough(make, words, operator, tmp_path):
    model = make()
    plain, kept = (quant.quantize(model, BATCHES, keep_accuracy=keep) for keep in (False, True))
    assert decibels(plain(X), model(X)) < 15 and decibels(kept(X), model(X)) > 25
    assert words in quant.report(kept) and words not in quant.report(plain) and operator in dispatched(kept, X)
    quant.save(kept, tmp_path / "model")
    loaded = quant.load(tmp_path / "model")
    assert torch.equal(loaded(X), kept(X)) and quant.report(loaded) == quant.report(kept)


def test_a_convolution_is_smoothed_without_moving_its_padding():
    gains = torch.tensor([1.0, 200, 1, 1]).view(4, 1)
    model = Net(lambda m, x: m.conv((x + 2) * gains), conv=nn.Conv1d(4, 6, 3, padding=1, groups=2))
    model.conv.weight.data[:3, 1] /= 200
    q, x = quant.quantize(model, [each.view(-1, 4, 6) for each in BATCHES]), X.view(-1, 4, 6)
    assert "moved into its weights" in by_name(q)["conv"].reason and decibels(q(x), model(x)) > 22


@settings(max_examples=20)
@given(st.integers(1, 300), st.sampled_from([(), (3,), (2, 3)]), st.integers(1, 2), st.integers(0, 99))
def test_rounding_errors_cancel_on_correlated_inputs(channels, kernel, dilation, seed):
    channels = channels // math.prod(kernel) + 8
    mix, window = randn(2, channels, seed=seed), [(size, 0, dilation) for size in kernel]
    # Two sources make every channel, and an image is flat.
    seen, unseen = ((randn(400, 2, seed=seed + k) @ mix).view(400, -1, *[1] * len(kernel)) for k in (1, 2))
    seen = seen.expand(-1, -1, *[5] * len(kernel))
    steps = 16 * randn(32, channels, *kernel, seed=seed + 3).clamp(-3, 3)
    rows = round_compensating(steps, 64, Scatter.of(seen, window))

    def noise(rounded):
        return (unseen.flatten(1) @ (rounded - steps).reshape(32, channels, -1).sum(-1).T).norm()

    assert torch.equal(rows, rows.round().clamp(-64, 64)) and noise(rows) < 0.8 * noise(steps.round())


def with_narrow_channels(forward):
    """One channel of `a` and `b` is 100 times the others, and `c` and `head` have weights to match."""
    model = Net(
        forward, a=nn.Conv1d(4, 8, 3, padding=1), b=nn.Conv1d(4, 8, 1), c=nn.Conv1d(8, 8, 1), head=nn.Linear(8, 8)
    )
    for maker, reader in ((model.a, model.c), (model.b, model.head)):
        maker.weight.data[0] *= 100
        reader.weight.data[:, 0] /= 100
    return model


@pytest.mark.parametrize(
    ("forward", "is_equalized"),
    [
        (lambda m, x: m.c(F.max_pool1d((m.a(x) + m.b(x)).relu(), 2)), True),
        (lambda m, x: m.head(F.adaptive_avg_pool1d(m.a(x).relu(), 1).flatten(1)), True),
        (lambda m, x: m.head(m.a(x).relu().mean(2)), True),
        # Each of these would give another answer if a channel had a factor.
        (lambda m, x: m.c(m.a(x).clamp(0, 60)), False),
        (lambda m, x: m.c(y := m.a(x).relu()) + y / 100, False),
        (lambda m, x: m.c(m.a(x).relu() + x.repeat(1, 2, 1)), False),
        (lambda m, x: m.c(m.a(x).relu()) + m.c(m.b(x).relu()), False),
    ],
)
@pytest.mark.filterwarnings("ignore:the quantized model")
def test_narrow_channels_are_widened_where_that_keeps_the_function(forward, is_equalized, monkeypatch):
    model, batches, x = with_narrow_channels(forward), [each.view(-1, 4, 6) for each in BATCHES], X.view(-1, 4, 6)
    q = quant.quantize(model, batches, keep_accuracy=False)
    monkeypatch.setattr("opwright.quant._passes.convert.equalize", lambda *_: ({}, {}))
    plain = quant.quantize(model, batches, keep_accuracy=False)
    gain = decibels(q(x), model(x)) - decibels(plain(x), model(x))
    assert gain > 6 if is_equalized else gain == 0


def test_agreement_is_measured_on_a_batch_that_did_not_set_the_grids():
    model = Net(lambda m, x: m.head(x), head=nn.Linear(24, 9))
    assert quant.report(quant.quantize(model, BATCHES)).agreement > 30
    with pytest.warns(RuntimeWarning, match="far from float32"):
        q = quant.quantize(model, [BATCHES[0], BATCHES[1] * 8], keep_accuracy=False)
    # The model itself has been calibrated on that batch too.
    assert "did not set the grids" in quant.report(q) and decibels(q(X * 8), model(X * 8)) > 25
    assert "also set the grids" in quant.report(quant.quantize(model, BATCHES[:1]))


@pytest.mark.parametrize(("budget", "is_int8"), [(1.0, True), (0, False)])
def test_a_metric_is_met_with_no_more_changes_than_it_needs(budget, is_int8):
    model = Net(lambda m, x: m.b(m.a(x).relu()), a=nn.Linear(24, 24), b=nn.Linear(24, 3))
    score = lambda candidate: -((candidate(X) - model(X)).abs().max() * 1000).floor() / 1000  # noqa: E731
    q = quant.quantize(model, BATCHES, metric=score, budget=budget)
    assert score(q) >= -budget and by_name(q)["b"].int8 == is_int8 and "The metric is" in quant.report(q)


def test_a_model_without_gradients_is_ranked_by_each_layers_own_error():
    model = Net(lambda m, x: m.head(x).argmax(1), head=nn.Linear(24, 9))
    with torch.inference_mode():
        layer = by_name(quant.quantize(model, BATCHES))["head"]
    assert layer.effect == layer.snr > 30


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": len}, "go together"),
        ({"metric": len, "budget": -1}, "from 0 up"),
        ({"metric": len, "budget": 1, "keep_accuracy": False}, "cannot go with"),
        ({"metric": lambda model: model(X), "budget": 1}, "one number"),
    ],
)
def test_a_bad_metric_is_named(options, words):
    with pytest.raises(quant.QuantizationError, match=words):
        quant.quantize(with_wide_channel(), BATCHES, **options)


def test_layers_that_are_each_good_enough_are_remedied_for_their_sum():
    gains = torch.ones(24).index_fill(0, torch.tensor(5), 30)

    def forward(m, x):
        return sum(layer((x + k).sin() * gains) for k, layer in enumerate(m.layers))

    model = Net(forward, layers=nn.ModuleList(nn.Linear(24, 24) for _ in range(24)))
    for layer in model.layers:
        layer.weight.data /= gains
    plain, kept = (quant.quantize(model, BATCHES, keep_accuracy=keep) for keep in (False, True))
    assert min(layer.effect for layer in quant.report(plain).layers if layer.effect) > 30
    assert decibels(kept(X), model(X)) > decibels(plain(X), model(X)) + 5


@pytest.mark.filterwarnings("ignore:the quantized model")
def test_layers_that_are_each_bearable_are_left_in_float_for_their_sum():
    """The sine makes much of each layer's rounding."""
    model = Net(
        lambda m, x: sum((50 * conv(x)).sin() for conv in m.convs),
        convs=nn.ModuleList(nn.Conv1d(4, 4, 1) for _ in range(8)),
    )
    batches, x = [each.view(-1, 4, 6) for each in BATCHES], X.view(-1, 4, 6)
    plain, kept = (quant.quantize(model, batches, keep_accuracy=keep) for keep in (False, True))
    assert min(layer.effect for layer in quant.report(plain).layers if layer.effect) > 15
    assert decibels(plain(x), model(x)) < 13 and decibels(kept(x), model(x)) > 14
    assert any(layer.int8 for layer in quant.report(kept).layers)
