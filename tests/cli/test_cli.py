import json
import subprocess
import sys

import pytest
from helpers import ROOT, cli

MINE = """
import torch
import torch.nn.functional as F
from opwright import OpInfo

def swish(x):
    return x * torch.sigmoid(x)

OPS = [OpInfo(swish, reference=F.silu, examples=[torch.linspace(-3, 3, 12).view(3, 4)])]
"""


def test_help_imports_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "opwright", "run", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "--backend" in done.stdout
    assert not [line for line in done.stderr.splitlines() if line.split("|")[-1].strip() in ("torch", "numpy")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["matmull"], "Did you mean 'matmul'"),
        (["topk[dimm=0]"], "Did you mean 'dim'"),
        (["--check", "valus"], "Did you mean 'values'"),
        (["--dtype", "flaot32"], "Did you mean 'float32'"),
        (["--depth", "fast"], "quick"),
        (["--timeout", "0"], "positive"),
        (["tanh", "--backend", "inducter"], "Did you mean 'inductor'"),
        (["tanh", "--backend", "cuda:99"], "'cuda:99' is not available"),
        (["tanh", "--impl", "missing.py:f"], "no file missing.py"),
        (["tanh", "--impl", "broken.py:f"], "failed at line 2: ModuleNotFoundError"),
        (["--catalog", "crashing.py"], "SIGABRT"),
        (["tanh", "sigmoid", "--impl", "math:tanh"], "exactly one operator"),
    ],
)
def test_bad_input_is_named_once_and_exits_2(tmp_path, arguments, words):
    (tmp_path / "broken.py").write_text("import torch\nimport not_installed\n")
    (tmp_path / "crashing.py").write_text("import os\nos.abort()\n")
    run = cli("run", *arguments, *["--check", "values"] * ("--check" not in arguments), cwd=tmp_path)
    assert (run.code, run.stdout) == (2, "")
    assert words in run.stderr and len(run.stderr.splitlines()) == 1
    assert not run.folder.exists()


def test_a_selection_that_runs_nothing_is_not_green(tmp_path):
    run = cli("run", "softmax", "--dtype", "int8", "--check", "values", cwd=tmp_path)
    assert run.code == 1 and "holds no case" in run.stdout


def test_the_example_kernel_is_green_and_its_results_are_stored(tmp_path):
    run = cli("run", "F.softmax", "--impl", f"{ROOT}/examples/my_softmax.py:softmax", "--depth", "quick", cwd=tmp_path)
    assert run.code == 0, run.stdout
    assert {"values", "layout", "grad", "vmap", "fake"} <= {r["check"] for r in run.results if r["status"] == "pass"}
    assert {"op", "case", "check", "backend", "dtype", "status", "message", "expected", "native", "repro"} <= set(
        run.results[0]
    )
    info = json.loads((run.folder / "run.json").read_text())
    assert (info["format_version"], info["seed"], info["finished"]) == (1, 0, True) and "torch" in info["versions"]


def test_a_catalog_of_a_function_a_reference_and_examples(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    flags = ("--catalog", "mine.py", "--depth", "quick", "--check", "values,grad")
    assert cli("run", *flags, cwd=tmp_path).code == 0
    (tmp_path / "mine.py").write_text(MINE.replace("sigmoid(x)", "sigmoid(x).detach()"))
    run = cli("run", *flags, cwd=tmp_path)
    assert run.code == 1 and {r["check"] for r in run.results if r["status"] == "fail"} == {"grad"}
    script = (run.folder / next(r["repro"] for r in run.results if r["repro"])).read_text()
    assert "def swish" in script and "opwright" not in script


def test_list(tmp_path):
    entries = json.loads(cli("list", "--json", cwd=tmp_path).stdout)
    assert {"matmul", "masked.mean", "aten.replication_pad3d"} <= {entry["name"] for entry in entries}


def test_the_support_matrix_tells_partial_from_unsupported(tmp_path):
    run = cli("dtypes", "matmul", "--dtype", "float32,bool,float8_e4m3fn", cwd=tmp_path)
    header, row, *rest = run.stdout.splitlines()
    assert dict(zip(header.split(), row.split(), strict=True)) == {
        "operator": "matmul",
        "f32": "yes",
        "bool": "-",
        "e4m3": "part",
    }
    assert "works on" in rest[-1] and "raises" in rest[-1]


def test_a_kernels_neighbour_comes_before_an_installed_package_of_its_name(tmp_path):
    (tmp_path / "hypothesis.py").write_text("def negated(x):\n    return 0 - x\n")
    (tmp_path / "mine.py").write_text("from hypothesis import negated\n")
    words = ["neg[x.values=normal]", "--impl", "mine.py:negated", "--check", "values", "--dtype", "float32"]
    run = cli("run", *words, "--depth", "quick", cwd=tmp_path, alone=True)
    assert run.code == 0, run.stderr


@pytest.mark.parametrize(
    ("error", "backend", "status"),
    [
        ("RuntimeError", "cpu", "error"),
        ("RuntimeError", "export", "error"),
        ("NotImplementedError", "cpu", "unsupported"),
    ],
)
def test_an_impl_refuses_by_its_errors_type_and_not_by_its_words(tmp_path, error, backend, status):
    (tmp_path / "k.py").write_text(
        f"def neg(x):\n    if x.numel() > 3:\n        raise {error}('index bug: unsupported state')\n"
        "    return x * -1\n"
    )
    flags = ["--impl", "k.py:neg", "--check", "values", "--dtype", "float32", "--backend", backend, "--no-shrink"]
    run = cli("run", "neg[x=3|67,x.values=normal|positive]", *flags, cwd=tmp_path)
    assert ({each["status"] for each in run.results}, run.code) == ({"pass", status}, status == "error")


def test_an_impl_whose_every_call_raises_one_error_is_stopped_early(tmp_path):
    (tmp_path / "k.py").write_text("def neg(x):\n    return torhc.neg(x)\n")
    run = cli("run", "neg", "--impl", "k.py:neg", "--no-shrink", "-j", "1", cwd=tmp_path)
    errors = [each for each in run.results if each["status"] == "error"]
    assert run.code == 1 and len(errors) < 50 and "its first 40 calls all raised the same error" in run.stdout
