import json
from pathlib import Path

import pytest
import torch
from helpers import cli, run_script

FILE = Path(__file__).with_name("compilers.py")


def verify(tmp_path, body, backend, *flags):
    (tmp_path / "task.py").write_text(f"import torch\n{body}\ndef get_inputs(): return [torch.randn(6, 4)]\n")
    flags = [
        "--import",
        FILE,
        "--backend",
        f"compile:{backend}",
        "--vary",
        "none",
        "--depth",
        "quick",
        "-j",
        "1",
        *flags,
    ]
    return cli("verify", "task.py", *flags, cwd=tmp_path)


def wrong(done):
    return [(result["check"], result["code"]) for result in done.results if result["status"] == "fail"]


@pytest.mark.slow
def test_two_faults_in_three_layers_are_two_culprits_with_scripts(tmp_path):
    done = cli("verify", FILE, "--backend", "compile:two_fusions", "--import", FILE, "-j", "1", cwd=tmp_path)
    culprits = {each["culprit"]["form"]: each for each in done.results if each["code"] != "not_run"}
    assert done.code == 1 and sorted(culprits) == ["add, layer_norm", "linear, gelu"], done.stdout
    gelu, norm = culprits["linear, gelu"], culprits["add, layer_norm"]
    assert gelu["culprit"]["modules"][0].endswith(".up") and norm["culprit"]["modules"][1].endswith(".norm")
    assert gelu["culprit"]["lines"][0].endswith("hidden = nn.functional.gelu(self.up(x))")
    assert "expected" in (shown := run_script(done.folder / gelu["repro"])).stdout and shown.returncode == 1
    assert "the same operators are in" in done.stdout and "reducing" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "backend", "flags", "expected"),
    [
        ("def Model(x): return x.clone()", "drops_clones", [], ("outputs", "new_alias")),
        ("def Model(x): return x.sum(0)", "two_rows", [], ("recompile", "wrong_values")),
        ("def Model(x): return x * x", "unguarded", ["--backward"], ("overwrite", "wrong_values")),
    ],
)
def test_effects_later_calls_and_overwritten_inputs_are_judged(body, backend, flags, expected, tmp_path):
    done = verify(tmp_path, body, backend, "--no-shrink", *flags)
    assert (done.code, wrong(done)) == (1, [expected]), done.stdout


@pytest.mark.slow
def test_a_graph_break_is_a_fallback_with_its_line(tmp_path):
    done = verify(
        tmp_path, "def Model(x):\n    y = x.exp()\n    print(end='')\n    return y + 1", "aot_eager", "--no-shrink"
    )
    assert done.code == 1 and "a graph break at task.py:4" in done.stdout, done.stdout


@pytest.mark.slow
def test_an_exported_model_is_verified_and_what_blocks_it_is_ranked(tmp_path):
    class Exponential(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.matrix_exp(x.tanh())

    for name, model in {"a": torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()), "b": Exponential()}.items():
        torch.export.save(torch.export.export(model, (torch.randn(4, 4),)), tmp_path / f"{name}.pt2")
    done = cli("verify", "a.pt2", "--backend", "onnxruntime", "--depth", "quick", cwd=tmp_path)
    assert done.code == 0 and "all of it" in done.stdout, done.stdout
    models = ["--from-model", "a.pt2", "--from-model", "b.pt2"]
    ranked = json.loads(cli("coverage", *models, "--backend", "onnxruntime", "--json", cwd=tmp_path).stdout)["blockers"]
    assert [(each["op"], each["models"], each["share"]) for each in ranked] == [
        ("aten.linalg_matrix_exp", ["b.pt2"], 0.25)
    ]
