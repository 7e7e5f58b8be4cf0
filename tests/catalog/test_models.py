import zipfile

import pytest
import torch
from helpers import ROOT, cli, results_of, statuses
from torch import nn

import opwright


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 4)
        self.norm = nn.BatchNorm1d(4)
        self.first = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.second = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout())

    def forward(self, tokens, mask):
        hidden = self.norm(self.embed(tokens).transpose(1, 2)).transpose(1, 2)
        return self.second(self.first(hidden).masked_fill(mask[..., None], 0))


INPUTS = (torch.tensor([[1, 10, 3], [0, 2, 2]]), torch.tensor([[False, True, False]] * 2))


@pytest.fixture(scope="module")
def recorded():
    return {op.name: op for op in opwright.from_model(Net(), INPUTS, backward=True)}


def test_each_distinct_call_is_one_case_with_its_real_strides(recorded):
    assert [result.work.modules for result in results_of(recorded["aten.tanh"])] == [("first.1",), ("second.1",)]
    assert [call.strides[0] for (call,) in recorded["aten.batch_norm"].inputs.calls] == [(12, 1, 4)]


def test_indices_masks_and_running_statistics_stay_valid(recorded):
    found = {name: set(statuses(results_of(op))) for name, op in recorded.items()}
    assert found.pop("aten.dropout") == {"inconclusive"}
    assert found["aten.embedding"] == found["aten.masked_fill.Scalar"] == found["aten.batch_norm"] == {"pass"}
    # A call on masks or integers alone is skipped, since eager would be compared with itself.
    assert set().union(*found.values()) == {"pass", "skipped"}


def test_backward_calls_belong_to_their_modules(recorded):
    assert {result.work.modules for result in results_of(recorded["aten.embedding_dense_backward"])} == {("embed",)}


def test_the_model_is_left_as_it_was():
    model = Net()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    opwright.from_model(model, dict(zip(("tokens", "mask"), INPUTS, strict=True)), backward=True)
    assert all(torch.equal(before[name], tensor) for name, tensor in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())


class OffByAThousandth(opwright.Backend):
    def compile(self, fn, inputs):
        return opwright.Compiled(lambda *tensors: [out * 1.001 for out in fn(*tensors)])


def test_check_takes_the_list_and_names_the_modules_of_a_wrong_operator(recorded):
    with pytest.raises(AssertionError, match=r"modules   first\.1, second\.1"):
        opwright.check([recorded["aten.tanh"]], backend=f"{__file__}:OffByAThousandth", checks="values")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "modèle final.pt2"
    torch.export.save(torch.export.export(Net().eval(), INPUTS), path)
    return path


def test_the_report_says_which_modules_fall_back(saved, tmp_path):
    backend = f"{ROOT}/examples/my_backend.py:NumpyBackend"
    run = cli("run", "aten.tanh", "aten.linear", "--from-model", saved, "--backend", backend, cwd=tmp_path)
    assert {(result["op"], result["status"]) for result in run.results} == {
        ("aten.tanh", "pass"),
        ("aten.linear", "fallback"),
    }
    assert run.code == 1 and "modules   second.0" in run.stdout and "--from-model" in run.stdout


def test_a_saved_model_is_green_on_the_cpu_with_its_backward(saved, tmp_path):
    run = cli("run", "--from-model", saved, "--backward", cwd=tmp_path)
    assert run.code == 0, run.stdout + run.stderr
    assert sorted(r["modules"] for r in run.results if r["op"] == "aten.tanh_backward") == [["first.1"], ["second.1"]]


@pytest.mark.parametrize(
    ("damage", "words"), [("cut", "cut short"), ("foreign", "not one written by torch.export.save")]
)
def test_a_damaged_file_gets_a_clear_error(saved, tmp_path, damage, words):
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:2000])
    with zipfile.ZipFile(tmp_path / "foreign", "w") as archive:
        archive.writestr("notes.txt", "hello")
    run = cli("run", "--from-model", damage, cwd=tmp_path)
    assert run.code == 2 and words in run.stderr and len(run.stderr.splitlines()) == 1


class Saturating(opwright.Backend):
    compiled = 0

    def compile(self, fn, inputs):
        Saturating.compiled += 1
        return opwright.Compiled(lambda *tensors: fn(*(tensor.clamp(-100, 100) for tensor in tensors)))


class Repeats(nn.Module):
    def forward(self, x):
        return x.sin(), x.clone().sin(), (x * 1000).sin()


def test_each_calls_own_data_is_checked_by_one_compiled_function():
    (sin,) = (op for op in opwright.from_model(Repeats(), torch.rand(8) + 1) if op.name == "aten.sin")
    results = results_of(sin, backend=f"{__file__}:Saturating")
    assert [(each.case, each.status) for each in results] == [("call=0", "pass"), ("call=0,call.values=1", "fail")]
    assert Saturating.compiled == 1
