import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, cli

import opwright
from opwright.checks import CHECKS, SPECS
from opwright.checks._check import load_check

NEW_CHECK = """
from opwright.checks._check import Check
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, Verdict


def run(trial):
    first, second = trial.run_plain(), trial.run_plain()
    return PASS if first[0].equal(second[0]) else Verdict("fail", Cause("unsteady", "two calls differ"))


SPEC = CheckSpec("steady", cost=3)
CHECK = Check(SPEC, run, budget=(2, 2, 2))
"""


@pytest.fixture
def source(tmp_path):
    """A copy of the package that a test may edit."""
    return shutil.copytree(Path(opwright.__file__).parent, tmp_path / "src" / "opwright")


@pytest.mark.parametrize("name", CHECKS)
def test_the_spec_read_without_torch_is_the_checks_own(name):
    assert load_check(name).spec == SPECS[name]


def test_a_new_check_is_one_file(source, tmp_path):
    (source / "checks" / "steady.py").write_text(NEW_CHECK)
    (tmp_path / "noisy.py").write_text("import torch\ndef neg(x):\n    return torch.rand_like(x) - x\n")
    flags = ["--impl", "noisy.py:neg", "--check", "steady", "--dtype", "float32", "--no-shrink"]
    run = cli("run", "neg", *flags, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(source.parent)})
    assert run.code == 1 and "FAIL neg, steady: two calls differ" in run.stdout
    assert run.results[0]["code"] == "unsteady"


def test_import_linter_catches_a_hidden_cycle_and_private_torch_names(source, tmp_path):
    pytest.importorskip("importlinter")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "lint", tmp_path / "lint")
    with (source / "runner" / "resume.py").open("a") as file:
        file.write("def late():\n    import opwright.runner.run\n")
    private = ["from torch.utils import _pytree", "torch._neg_view(x)", "x._base", "script = 'torch._dynamo.reset()'"]
    (source / "judge" / "sly.py").write_text("\n".join([*private, "torch.ops.aten._softmax"]))
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    env = {**os.environ, "PYTHONPATH": str(source.parent)}
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "No module imports itself by any route BROKEN" in printed
    assert sorted(re.findall(r"sly\.py:(\d)", printed)) == ["1", "2", "3", "4"]


def test_verbose_logs_each_case_compile_and_retry_with_its_time(tmp_path):
    (tmp_path / "wrong.py").write_text("def neg(x):\n    return x * -2\n")
    flags = ["--impl", "wrong.py:neg", "--backend", "compile:eager", "--check", "values", "--dtype", "float32"]
    run = cli("run", "neg[x.values=normal]", *flags, "--depth", "quick", "--no-shrink", "-v", cwd=tmp_path)
    for line in (
        r"parent: starting worker 0 took [\d.]+ s",
        r"worker \d: compiling a batch of \d+ programs took [\d.]+ s",
        r"worker \d: retrying the case alone",
        r"worker \d: neg, values, dtype=float32,x=3: fail in [\d.]+ s",
    ):
        assert re.search(line, run.stderr), run.stderr
    assert "worker" not in run.stdout
