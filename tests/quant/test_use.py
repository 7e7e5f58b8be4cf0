import copy
import pickle
from collections import namedtuple

import pytest
import torch
from quant.nets import Net, PreActivation, decibels, randn
from sklearn.datasets import load_digits
from torch import nn
from torch.export import Dim

from opwright import kernels, quant
from opwright.quant import QuantizationError


def small():
    return Net(lambda m, x: m.conv(m.norm(x).relu()), norm=nn.BatchNorm1d(4), conv=nn.Conv1d(4, 3, 3))


X = randn(8, 4, 10)


@pytest.fixture(scope="module")
def q():
    return quant.quantize(small(), [X[:1], X[1:2], X[2:]])


def test_a_network_trained_on_digits_loses_at_most_a_point():
    torch.manual_seed(0)
    images, labels = (torch.tensor(each) for each in load_digits(return_X_y=True))
    order = torch.randperm(len(images))
    images, labels, model = images[order].float().view(-1, 1, 8, 8) / 16, labels[order], PreActivation()
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for x, y in list(zip(images[:1200].split(50), labels[:1200].split(50), strict=True)) * 8:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    q = quant.quantize(model.eval(), images[:256].split(64))
    before, after = ((each(images[1200:]).argmax(1) == labels[1200:]).double().mean().item() for each in (model, q))
    print(f"float {before:.2%}, int8 {after:.2%}")
    assert before > 0.95 and after >= before - 0.01
    assert all(layer.int8 for layer in quant.report(q).layers)


def test_the_model_is_left_untouched_and_apart():
    model = small()
    before = copy.deepcopy(model.state_dict())
    q = quant.quantize(model, [X])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    answer = q(X)
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert torch.equal(copy.deepcopy(q)(X), answer) and not answer.requires_grad and answer.is_contiguous()


def test_the_batch_size_is_free_even_when_every_batch_had_one_item():
    q = quant.quantize(small(), X.split(1))
    assert torch.equal(q(X)[:1], q(X[:1])) and q(X[:0]).shape == (0, 3, 8)


def marked(x):
    x = x.clone()
    torch._dynamo.mark_dynamic(x, 2)
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: ([X], {2: Dim.AUTO}),
        lambda: ([X], ({2: Dim("length")},)),
        lambda: ([marked(X)], None),
        lambda: ([X, X[..., :7]], None),
    ],
)
def test_other_dimensions_can_be_free(make):
    batches, shapes = make()
    longer = X.repeat(1, 1, 3)
    assert decibels(quant.quantize(small(), batches, dynamic_shapes=shapes)(longer), small()(longer)) > 25


def test_a_branch_on_a_size_is_not_taken_in_silence():
    model = Net(lambda m, x: m.linear(x) * (2 if x.shape[0] % 2 else 3), linear=nn.Linear(10, 2))
    with pytest.raises((RuntimeError, QuantizationError)):
        quant.quantize(model, [X])(X[:3])


Pair = namedtuple("Pair", "left right")


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(10, 2)

    def forward(self, x, extras, twice=False):
        return {"pair": Pair(self.linear(x), extras["shift"] * (1 + twice)), "none": None}


def test_a_batch_may_be_a_dict_and_the_call_may_be_spelt_either_way(tmp_path):
    extras = {"shift": torch.ones(())}
    q = quant.quantize(Keywords().eval(), [{"extras": extras, "x": X, "twice": True}])
    quant.save(q, tmp_path / "model")
    for out in (q(X, extras, True), quant.load(tmp_path / "model")(twice=True, x=X, extras=extras)):
        assert out["none"] is None and out["pair"].right == 2 and out["pair"].left.shape == (8, 4, 2)
    with pytest.raises(QuantizationError, match="`twice` was True"):
        q(X, extras, False)


def test_copies_modes_and_autocast_give_the_same_answer(q):
    answer = q(X)
    for other in (copy.deepcopy(q), pickle.loads(pickle.dumps(q)), q.train().eval()):
        assert torch.equal(other(X), answer)
    with torch.autocast("cpu"), torch.inference_mode():
        assert torch.equal(copy.deepcopy(q)(X), answer)


def test_a_profiler_and_export_see_the_registered_operators(q):
    with torch.profiler.profile() as profile:
        watched = q(X)
    assert "opwright::quantized_batch_norm" in {event.name for event in profile.events()}
    assert torch.equal(watched, q(X)) and torch.equal(torch.export.export(copy.deepcopy(q), (X,)).module()(X), q(X))


def test_the_portable_and_slow_paths_give_the_same_numbers_and_say_so(q, monkeypatch):
    answer = q(X)
    assert "portable" not in quant.report(q) or not torch.backends.mkldnn.is_available()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(kernels, "load", lambda: None)
    torch.testing.assert_close(copy.deepcopy(q)(X), answer)
    assert "portable path" in quant.report(q) and "slow path" in quant.report(q)


def test_the_percentile_observer_ignores_an_outlier_and_the_report_finds_its_layer():
    model = Net(lambda m, x: (m.clean(x.clamp(-3, 3)), m.spoilt(x)), clean=nn.Linear(10, 9), spoilt=nn.Linear(10, 9))
    spoilt = X.clone()
    spoilt[-1, 0, 0] = 1000
    plain, robust = (
        quant.quantize(model, [spoilt], observer=name, keep_accuracy=False) for name in ("minmax", "percentile")
    )
    assert decibels(plain(X)[1], model(X)[1]) < 10 and decibels(robust(X)[1], model(X)[1]) > 28
    worst, best = quant.report(plain).layers[:2]
    assert (worst.name, best.name) == ("spoilt", "clean") and worst.snr < 10 and best.snr > 30


def test_prepare_and_convert_by_hand_and_a_bad_batch_leaves_no_trace():
    prepared = quant.prepare(small(), X)
    with pytest.raises(QuantizationError, match="no batches"):
        quant.convert(prepared)
    torch.testing.assert_close(prepared(X), small()(X))
    with pytest.raises(QuantizationError, match=r"batch 2 gives NaN or infinity in .*`conv`|in the result of"):
        prepared(X.clamp(-1, 1) * 3.3e38)
    assert torch.equal(quant.convert(prepared)(X), quant.quantize(small(), [X])(X))


def test_a_plain_sequential_whose_argument_is_called_input():
    model = nn.Sequential(nn.Linear(10, 3), nn.ReLU()).eval()
    assert decibels(quant.quantize(model, [X])(input=X), model(X)) > 25


def test_progress_is_shown_when_asked(capsys):
    quant.quantize(small(), iter([X]), progress=True)
    assert "Calibrating" in capsys.readouterr().err


REFUSED = [
    (lambda: quant.quantize(small(), []), "no batches"),
    (lambda: quant.quantize(small(), X), r"pass `\[batch\]`"),
    (lambda: quant.quantize(small(), [X.numpy()]), "a tensor, a tuple or a dict"),
    (lambda: quant.quantize(small(), [X, X / 0 * 0]), "batch 2 has NaN"),
    (lambda: quant.quantize(small().train(), [X]), r"model\.eval\(\)"),
    (lambda: quant.quantize(nn.Linear(10, 2).eval(), [[X, X]]), "leave the labels out"),
    (lambda: quant.quantize(Net(lambda m, x: x if x.sum() > 0 else -x), [X]), "does not export"),
    (lambda: quant.quantize(small(), [X], exclude=["con"]), "Did you mean 'conv'"),
    (lambda: quant.quantize(small(), [X], observer="mse"), "'minmax' or 'percentile'"),
    (lambda: quant.quantize(small(), [X], dynamic_shapes={5: Dim.AUTO}), "does not fit"),
    (lambda: quant.quantize(small().to("meta"), [X]), "is on meta"),
    (lambda: quant.report(small()), "takes a quantized model"),
]


@pytest.mark.parametrize(("attempt", "words"), REFUSED)
def test_bad_input_names_its_cause(attempt, words):
    with pytest.raises(QuantizationError, match=words):
        attempt()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ((X[..., :9],), r"\[8, 4, 9\].*dynamic_shapes"),
        ((X.double(),), "must be a torch.float32"),
        ((X, X), "arguments"),
    ],
)
def test_a_call_that_the_graph_does_not_cover_is_refused(q, inputs, words):
    with pytest.raises(QuantizationError, match=words):
        q(*inputs)
