import json
import runpy
import warnings

import numpy as np
import pytest
import torch
from helpers import cli, run_script

from opwright.core.call import Call
from opwright.core.errors import UsageError
from opwright.subjects.files.binding import Port, bound, inputs_of, outputs_of
from opwright.subjects.files.model_file import read_contents

onnx = pytest.importorskip("onnx")

TASK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.first, self.norm, self.act = nn.Linear(16, 16), nn.LayerNorm(16), nn.GELU()
        self.second, self.last = nn.Linear(16, 16), nn.Linear(16, 4)
        self.eval().plant()
    def plant(self): pass
    def forward(self, x, gain):
        hidden = self.second(self.act(self.norm(self.first(x * gain))))
        return {"logits": self.last(hidden), "hidden": hidden}

def get_inputs():
    torch.manual_seed(2)
    return {"gain": torch.randn(6, 16), "x": torch.randn(6, 16)}

class Stale(Model):
    def plant(self): self.second.weight.data[3] += 0.01
class Eps(Model):
    def plant(self): self.norm.eps = 1e-3
class Activation(Model):
    def plant(self): self.act = nn.GELU("tanh")
class Half(Model):
    def plant(self): self.bfloat16()
class HalfAndStale(Model):
    def plant(self): self.bfloat16().second.weight.data.mul_(1.5)
class Loud(Model):
    def plant(self): self.second.weight.data.mul_(2e5)
class Overflows(Loud):
    def plant(self): super().plant(); self.half()
class Port(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Eps()
    def forward(self, x, gain): return self.inner(x, gain)
"""
DECODER = """
import torch

class Model(torch.nn.Module):
    kept = 0
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 4)
    def forward(self, input_ids, past_key_values=None, use_cache=False):
        sums = self.table(input_ids).cumsum(1) + (0 if past_key_values is None else past_key_values)
        cache = sums[:, [self.kept - 1]] if use_cache else None
        return {0: sums, "past_key_values": cache}

class ForgetsMost(Model):
    kept = 1

def get_inputs(): return {"input_ids": torch.randint(9, (2, 6))}
"""


def exported(folder, name, suffix, **options):
    names = runpy.run_path(str(folder / "task.py"))
    rows = torch.export.Dim("rows", max=12)
    program = torch.export.export(names[name](), (), names["get_inputs"](), dynamic_shapes=[{0: rows}] * 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if suffix == "pt2":
            torch.export.save(program, folder / f"{name}.pt2")
        else:
            torch.onnx.export(program, verbose=False, **options).save(folder / f"{name}.onnx", external_data=True)
    return f"{name}.{suffix}"


def judged(folder, pairs, *flags):
    """For each pair: its line of JSON, and the modules of its culprit."""
    lines = (json.dumps({"reference": reference, "candidate": candidate}) for reference, candidate in pairs)
    (folder / "pairs.jsonl").write_text("\n".join(lines))
    done = cli(
        "verify", "--pairs", "pairs.jsonl", "--json", "--no-shrink", "--depth", "quick", "-j", "1", *flags, cwd=folder
    )
    results = list(map(json.loads, (done.folder / "results.jsonl").read_text().splitlines()))
    culprits = {each["op"]: each["culprit"]["modules"] for each in results if each["culprit"]}
    names = dict.fromkeys(each["op"] for each in results)
    return [(json.loads(line), culprits.get(name)) for line, name in zip(done.stdout.splitlines(), names, strict=True)]


def check(found, expected):
    for (line, modules), (verdict, layer, words) in zip(found, expected, strict=True):
        assert (line["verdict"], modules) == (verdict, layer and [layer]), line
        assert words in "; ".join([*line["causes"], *line["limits"]]), line


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    return tmp_path


def test_modules_as_shipped(folder):
    expected = {
        "Stale": ("wrong", "second", "a weight: `weight` is off by"),
        "Activation": ("wrong", "act", "an attribute: `approximate` is 'tanh'"),
        "Port": (
            "wrong",
            "norm",
            "`eps` is 0.001, and the reference's is 1e-05. In the candidate, that layer is inner.norm",
        ),
        "Half": ("right", None, "its weights are bfloat16, and it was judged at that. Its answer is off by 0."),
        "HalfAndStale": ("wrong", "second", "a weight"),
    }
    pairs = [*(("task.py", f"task.py:{name}") for name in expected), ("task.py:Loud", "task.py:Overflows")]
    check(judged(folder, pairs, "--as-shipped"), [*expected.values(), ("wrong", "second", "an overflow in float16")])


def test_without_the_flag_weights_are_copied_and_named_and_narrowing_is_no_excuse(folder):
    (stale, _), (half, _) = judged(folder, [("task.py", "task.py:Stale"), ("task.py", "task.py:Half")])
    assert stale["verdict"] == "right" and "own in second.weight. --as-shipped" in "; ".join(stale["limits"])
    assert half["verdict"] in ("wrong", "error")


@pytest.mark.slow
def test_files(folder):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter(
            [{"x": x, "gain": gain} for x, gain in np.random.default_rng(0).standard_normal((9, 2, 12, 16), "f")]
        )

        def get_next(self):
            return next(self.batches, None)

    files = [exported(folder, "Model", "onnx"), exported(folder, "Model", "pt2")]
    files += [exported(folder, "Eps", "onnx", output_names=["logits", "hidden"]), exported(folder, "Stale", "pt2")]
    quantization.quantize_static(folder / files[0], folder / "int8.onnx", Reader())
    model = onnx.load(folder / "int8.onnx")
    scale = next(each for each in model.graph.initializer if each.name == "second.weight_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(1.6), scale.name))
    onnx.save(model, folder / "scaled.onnx")
    expected = [
        ("right", None, "the file fixes gain.dim1 at 16, x.dim1 at 16"),
        ("right", None, "the file fixes"),
        ("wrong", "norm", "an attribute: `eps` is 0.001"),
        ("wrong", "second", "a weight: `weight` is off by"),
        ("right", None, "it is int8, and was judged by its grids"),
        ("wrong", "second", "a scale"),
    ]
    check(judged(folder, [("task.py", each) for each in (*files, "int8.onnx", "scaled.onnx")]), expected)


@pytest.mark.slow
def test_a_model_from_opwright_quant(folder):
    (folder / "int8.py").write_text(
        "import torch, opwright.quant\n"
        "from torch import nn\n"
        "def made(): return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()).eval()\n"
        "torch.manual_seed(0)\n"
        "Model, batches = made(), [torch.randn(2, 3, 8, 8) for _ in range(8)]\n"
        "def get_inputs(): return batches[:1]\n"
        "Faithful = opwright.quant.quantize(Model, batches)\n"
        "Clipped = opwright.quant.quantize(Model, [each / 5 for each in batches])\n"
    )
    found = judged(
        folder, [("int8.py", "int8.py:Faithful"), ("int8.py", "int8.py:Clipped")], "--as-shipped", "--vary", "none"
    )
    check(found, [("right", None, "judged by its grids"), ("wrong", "0", "a clipped range")])


@pytest.mark.slow
def test_a_failing_file_gets_a_script(folder):
    done = cli("verify", "task.py", exported(folder, "Eps", "onnx"), "--depth", "quick", cwd=folder)
    assert done.code == 1 and "past it" in done.stdout
    (script,) = (done.folder / "repros").glob("*.py")
    again = run_script(script)
    assert again.returncode == 1 and "expected" in again.stdout, again.stderr


def test_a_decoder_is_tried_with_its_cache(tmp_path):
    (tmp_path / "task.py").write_text(DECODER)
    (right, _), (wrong, _) = judged(tmp_path, [("task.py", "task.py:Model"), ("task.py", "task.py:ForgetsMost")])
    assert (right["verdict"], wrong["verdict"]) == ("right", "wrong") and "with its cache" in wrong["causes"][0]


@pytest.mark.parametrize(
    ("contents", "words"), [(b"", "cut short"), (b"PK\x03\x04 foreign", "is not an ONNX model"), (None, "no file")]
)
def test_a_bad_file_is_named(tmp_path, contents, words):
    if contents is not None:
        (tmp_path / "é b.ONNX").write_bytes(contents)
    with pytest.raises(UsageError, match=words):
        read_contents(tmp_path / "é b.ONNX")


def test_ports_are_matched_by_name_then_by_order_and_never_by_a_guess():
    ours = inputs_of(lambda a, b, c: None, Call((torch.ones(2),), {"c": torch.ones(2), "b": torch.ones(2)}))

    def names(kind, *theirs):
        found = bound(kind, "m.onnx", [Port(name, (None,), True) for name in theirs], ours)
        return [found[k].name for k in sorted(found)]

    assert names("input", "c", "a") == ["c", "a"]
    assert names("input", "p", "a", "q") == ["b", "a", "c"]
    assert names("output", "b", "extra") == ["b"]
    with pytest.raises(UsageError, match=r"m.onnx has p \(float\[\?\]\), q .* The reference has a \(float32\[2\]\), b"):
        names("input", "p", "q")
    assert [each.name for each in outputs_of({"z": torch.ones(1), "a": [torch.ones(1)]})] == ["z", "a.0"]
