"""A worker can die far from the code that is to blame."""

from pathlib import Path

import pytest
from helpers import cli

KERNELS = Path(__file__).with_name("kernels.py")
CORRUPTING = """
import os, torch, opwright

damaged = []

def reference(x):
    if (damaged or os.environ.get("ALWAYS")) and x.dtype == torch.float64 and x.numel() == 16:
        os.abort()
    return torch.tanh(x)

def inputs(draw):
    if damaged and os.environ.get("IN_PLANNING"):
        os.abort()
    return opwright.call(draw.tensor("x", [draw.choice("length", [3, 16, 5])], dtypes=[torch.float32], domain=MODERATE))

MODERATE = opwright.Domain(finite=True, moderate=True)
op = opwright.OpInfo(torch.tanh, inputs, reference=reference)

class Corrupting(opwright.Backend):
    def compile(self, fn, inputs):
        def run(*tensors):
            if os.environ.get("IN_BATCHES", "") in ("", str(len(tensors) > 1)):
                damaged.append(os.environ.get("IN_PLANNING") or True)
            return fn(*tensors)
        return opwright.Compiled(run, opwright.Evidence(True))
"""


def corrupted(folder, *flags, query="tanh[x.values=normal,x.layout=contiguous]", **variables):
    (folder / "mine.py").write_text(CORRUPTING)
    words = [query, "--catalog", "mine.py", "--backend", "mine.py:Corrupting", "--no-shrink", "-j", "1", *flags]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return cli("run", *words, cwd=folder)


def codes(run):
    return {(result["size"], result["status"], result["code"]) for result in run.results if result["status"] != "pass"}


@pytest.mark.parametrize(("flags", "variables"), [(["--no-batch"], {}), ([], {}), ([], {"IN_BATCHES": "True"})])
def test_a_death_in_an_oracle_that_is_sound_alone_is_charged_to_the_backend(tmp_path, flags, variables):
    run = corrupted(tmp_path, "--check", "values", *flags, **variables)
    assert run.code == 1 and codes(run) == {(16, "crash", "delayed_crash")}, run.stdout


def test_an_oracle_that_dies_alone_is_not_charged_to_the_backend(tmp_path):
    run = corrupted(tmp_path, "--check", "values", ALWAYS="1")
    assert run.code == 0 and codes(run) == {(16, "skipped", "oracle_lost")}


def test_a_death_while_planning_is_charged_to_the_cases_before_it(tmp_path):
    run = corrupted(tmp_path, "--check", "values,layout", "--no-batch", query="tanh[length=3]", IN_PLANNING="1")
    assert run.code == 1 and codes(run) == {(0, "crash", "delayed_crash")}


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("dies_and_leaves_a_child", "killed by SIGSEGV"),
        ("waits_for_a_crashed_child", "a process that it forked crashed"),
        ("gets_a_real_time_signal", "killed by signal"),
    ],
)
def test_a_crash_is_never_taken_for_a_timeout(tmp_path, kernel, words):
    flags = ["--impl", f"{KERNELS}:{kernel}", "--timeout", "2", "--no-shrink"]
    (result,) = cli("run", "tanh", "--case", "dtype=float32,x=67", *flags, cwd=tmp_path).results
    assert result["status"] == "crash" and words in result["message"]
