"""Tests of the XLA device. A process keeps its device for good, so test_device.py runs these in one of their own."""

import copy
import io
import subprocess
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from opwright import xla
from opwright.xla import _metrics
from opwright.xla._table import LOWERINGS

DEVICE = xla.device()


@pytest.fixture(autouse=True)
def cleared():
    xla.sync()
    xla.clear_metrics()
    torch.manual_seed(0)


def fallbacks():
    return [name for name in xla.counters() if name.startswith("aten::")]


def test_calls_run_as_one_program_when_a_value_is_read():
    x = torch.arange(6.0, device=DEVICE).view(2, 3)
    y = (x @ x.T).relu() + 1
    assert _metrics.events("executions") == 0 and type(y) is torch.Tensor and y.device == DEVICE
    assert y.tolist() == [[6, 15], [15, 51]] and _metrics.events("executions") == 1 and xla.counters()["xla::mm"] == 1
    assert repr(y) == "tensor([[ 6., 15.],\n        [15., 51.]], device='opwright_xla:0')" and y[1, 1].item() == 51


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x.unsqueeze(1),
    lambda x: x.unsqueeze(0).movedim(0, -1)[..., 0],
    lambda x: x.diagonal() if x.ndim > 1 else x,
    lambda x: x[-1] if x.ndim > 1 and len(x) else x,
    lambda x: x.chunk(2, -1)[-1],
]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(VIEWS), max_size=3))
def test_a_write_through_a_view_reaches_its_base_and_the_other_views(views):
    def run(device):
        view = base = torch.arange(60.0).view(3, 4, 5).to(device)
        sibling = base[1]
        for each in views:
            view = each(view)
        view.mul_(-2)
        return [each.cpu() for each in (base, sibling, view)], view.stride()

    assert_close(run(DEVICE), run("cpu"))


def convolutional():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5)
    return nn.Sequential(*layers), lambda: torch.randn(8, 1, 8, 8)


def transformer():
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Embedding(11, 8), block, nn.Flatten(), nn.Linear(32, 5)), lambda: torch.randint(11, (8, 4))


@pytest.mark.parametrize("make", [convolutional, transformer])
@pytest.mark.parametrize(
    "optimizer", [lambda p: torch.optim.SGD(p, 0.02, 0.9), lambda p: torch.optim.AdamW(p, 3e-3)], ids=["SGD", "AdamW"]
)
def test_training_matches_eager_and_stops_compiling(make, optimizer):
    model, batch = make()
    batches = [(batch(), torch.randint(5, (8,))) for _ in range(50)]

    def train(device):
        own, losses = copy.deepcopy(model).to(device), []
        stepper = optimizer(own.parameters())
        for step, (x, y) in enumerate(batches):
            if step == 3:
                assert not fallbacks()
                xla.clear_metrics()
            stepper.zero_grad()
            loss = F.cross_entropy(own(x.to(device)), y.to(device))
            loss.backward()
            stepper.step()
            xla.sync()
            losses.append(loss.item())
        return losses

    assert_close(train("cpu"), train(DEVICE), rtol=2e-3, atol=0)
    # Only each step's batch goes there, and only its loss comes back.
    counts = [_metrics.events(kind) for kind in ("compiles", "executions", "transfers to XLA", "transfers from XLA")]
    assert counts == [0, 47, 2 * 47, 47] and not fallbacks()
    assert _metrics.events("reused buffers") >= 47 * len(list(model.parameters()))


def test_a_state_dict_is_saved_loaded_and_copied():
    model, file = nn.Linear(3, 2, device=DEVICE), io.BytesIO()
    torch.save(model.state_dict(), file)
    other = copy.deepcopy(model)
    model.weight.data.zero_()
    for place in (None, "cpu"):
        state = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        assert state["weight"].is_cpu == bool(place) and torch.equal(state["weight"].cpu(), other.weight.cpu())
    model.load_state_dict(state)
    assert torch.equal(model.weight, other.weight) and model.weight.any() and not fallbacks()


def test_random_numbers_follow_the_seed_wherever_the_syncs_fall():
    first = [torch.randn(50, device=DEVICE) for _ in range(2)]
    torch.manual_seed(0)
    again = [torch.randn(50, device=DEVICE).cpu() for _ in range(2)]
    assert_close([each.cpu() for each in first], again)
    assert not torch.equal(*again) and 0 < F.dropout(torch.ones(99, device=DEVICE)).count_nonzero() < 99


def test_replication_pad3d_falls_back_by_name_until_it_has_a_lowering(monkeypatch):
    op, x = torch.ops.aten.replication_pad3d.default, torch.randn(1, 2, 3, 4, 5)
    lowering, pad = LOWERINGS[op], lambda x: F.pad(x, [1] * 6, "replicate")
    monkeypatch.delitem(LOWERINGS, op)
    with xla.fallback_policy("error"), pytest.raises(NotImplementedError, match=r"(?s)replication_pad3d.*on_device.py"):
        pad(x.to(DEVICE))
    with pytest.warns(UserWarning, match="runs aten::replication_pad3d on the CPU"):
        assert torch.equal(pad(x.to(DEVICE)).cpu(), pad(x)) and fallbacks() == ["aten::replication_pad3d"]
    xla.register_lowering(op)(lowering)
    xla.clear_metrics()
    assert torch.equal(pad(x.to(DEVICE)).cpu(), pad(x)) and xla.counters() == {"xla::replication_pad3d": 1}
    assert "aten.replication_pad3d" in xla.hlo(pad, x.to(DEVICE))


def test_errors_are_eagers_and_leave_the_device_usable():
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="must match the size"):
        x + torch.ones(2, device=DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(IndexError, match="out of range"):
        x[torch.tensor([5])].cpu()
    assert (x * torch.tensor(2.0)).sum() == 6


def test_torch_compile_takes_device_tensors_with_no_copy():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.GELU()), torch.randn(2, 4)
    there, placed = copy.deepcopy(model).to(DEVICE), x.to(DEVICE)
    xla.clear_metrics()
    out = torch.compile(there, backend="opwright_xla", fullgraph=True)(placed)
    out.sum().backward()
    xla.sync()
    assert _metrics.events("transfers to XLA") == _metrics.events("transfers from XLA") == 0 and out.device == DEVICE
    model(x).sum().backward()
    assert_close((out.cpu(), there[0].weight.grad.cpu()), (model(x), model[0].weight.grad))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_trains(kind):
    model, x = kind(3, 4), torch.randn(2, 2, 3)
    there = copy.deepcopy(model).to(DEVICE)
    for each, given_x in ((model, x), (there, x.to(DEVICE))):
        each(given_x)[0].square().sum().backward()
    assert_close(there.weight_hh_l0.grad.cpu(), model.weight_hh_l0.grad)
    assert not fallbacks()


def test_a_step_that_keeps_compiling_warns_once_with_the_cause():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in range(2, 14):
            torch.ones(length, device=DEVICE).cos().sum().item()
    (message,) = (str(each.message) for each in caught if "in a row" in str(each.message))
    assert "the shapes in xla::full went from" in message


def test_importing_claims_nothing_and_a_second_device_is_refused():
    script = "import torch, opwright.xla as xla; torch.utils.rename_privateuse1_backend('npu'); xla.device()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "one out-of-tree device in a process, and 'npu' is that already" in done.stderr


def test_a_derivative_that_vanishes_is_zero():
    x = torch.tensor([1.0, -2.0, 3.0], device=xla.device(), requires_grad=True)
    (slope,) = torch.autograd.grad(x.abs().sum(), x, create_graph=True)
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [0, 0, 0] and not fallbacks()


def test_a_number_reaches_the_out_form_of_a_tensor_overload():
    x = torch.tensor([7, -7], device=xla.device())
    assert torch.remainder(x, 3, out=torch.empty_like(x)).tolist() == [1, 2] and not fallbacks()


@pytest.mark.parametrize("pick", [lambda x: x[torch.tensor([0, 2, 2])], lambda x: x.diagonal(1, 2, 0)])
def test_the_gradient_of_picked_elements_stays_on_the_device(pick):
    x = torch.randn(3, 2, 4, requires_grad=True)
    moved = x.detach().to(xla.device()).requires_grad_()
    actual, expected = (torch.autograd.grad(pick(each).square().sum(), each)[0] for each in (moved, x))
    assert_close(actual.cpu(), expected)
    assert not fallbacks()


@pytest.mark.parametrize("shape", [(0,), (1, 2, 5, 5)])
def test_an_out_of_a_half_type_is_written_to(shape):
    x, out = torch.randn(1, 2, 3, 3).bfloat16(), torch.zeros(shape, dtype=torch.bfloat16, device=xla.device())
    torch.ops.aten.replication_pad2d.out(x.to(xla.device()), [1] * 4, out=out)
    assert torch.equal(out.cpu(), F.pad(x, [1] * 4, "replicate")) and not fallbacks()
