import pytest
import torch
from execution import hostile
from helpers import cli, one_case, results_of, run_script

from opwright import OpInfo, call
from opwright.core.settings import Chunk
from opwright.core.setup import Setup
from opwright.execution.process_state import read_state
from opwright.sources.operators.source import Operators
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import RunCases

CASES = [
    ("values", "dtype=float32,x=67,x.values=extreme"),
    ("values", "dtype=bfloat16,x=2x3"),
    ("grad", "dtype=float32,x=3"),
    ("grad", "dtype=float64,x=2x3"),
]


def run_in(context, impl):
    context.source.impl = impl
    return [next(handle(context, RunCases(Chunk("sigmoid", check, (case,))))) for check, case in CASES]


@pytest.mark.parametrize("name", hostile.LEAKS)
def test_a_hostile_kernel_is_named_and_changes_no_verdict_of_a_right_one(name):
    context = load_context(Setup(Operators()))
    before = run_in(context, hostile.right)
    leaked = run_in(context, hostile.leaking(name))
    assert all(each.status == "fail" and hostile.LEAKS[name][0] in each.message for each in leaked), leaked
    assert read_state() == context.state
    assert run_in(context, hostile.right) == before and "pass" in {each.status for each in before}


def test_warnings_turned_into_errors_do_not_reach_the_next_kernel():
    context = load_context(Setup(Operators()))
    before = run_in(context, hostile.warning)
    run_in(context, hostile.raising_on_warnings)
    assert run_in(context, hostile.warning) == before


def test_a_kernel_that_restores_the_state_is_not_accused():
    assert one_case("sigmoid", "dtype=float32,x=3", impl=hostile.restores_what_it_changes).status == "pass"


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return hostile.right(x)

    @staticmethod
    def backward(ctx, grad):
        return grad * 5


def test_turning_grad_mode_off_does_not_hide_a_wrong_backward():
    def sigmoid(x):
        result = WrongBackward.apply(x)
        torch.set_grad_enabled(False)
        return result

    found = [each for each in results_of("sigmoid", "grad", impl=sigmoid) if not each.inputs.empty]
    assert {each.cause for each in found} == {"wrong values in the gradient of x"}
    assert all("grad mode" in each.message for each in found)


def test_a_declared_operator_that_leaks_is_named_too():
    op = OpInfo(hostile.leaking("dtype"), lambda draw: call(draw.tensor("x")))
    assert one_case(op, "dtype=float32,x=3").code == "state_leak"


ON_IMPORT = """
import os, torch
torch.set_grad_enabled(False)
torch.set_default_dtype(torch.float64)
os.chdir("/")
"""
KERNEL = """
import torch

class Wrong(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 1 / (1 + torch.exp(-x)))
    backward = staticmethod(lambda ctx, grad: grad * 5)

def sigmoid(x):
    return Wrong.apply(x)

def leaks(x):
    torch.set_flush_denormal(True)
    return sigmoid(x)
"""


def test_the_state_is_set_after_each_of_the_users_files_is_imported(tmp_path):
    (tmp_path / "plugin.py").write_text(ON_IMPORT)
    (tmp_path / "kernel.py").write_text(KERNEL + ON_IMPORT)
    flags = ["--import", "plugin.py", "--impl", "kernel.py:sigmoid", "--check", "values,grad", "--no-shrink"]
    run = cli("run", "sigmoid", *flags, "--case", "dtype=float32,x=3", cwd=tmp_path)
    assert {(each["check"], each["status"]) for each in run.results} == {("values", "pass"), ("grad", "fail")}


@pytest.mark.slow
def test_a_leak_has_a_script(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    run = cli("run", "sigmoid", "--impl", "kernel.py:leaks", "--case", "dtype=float32,x=3", cwd=tmp_path)
    script = run.folder / run.results[0]["repro"]
    assert run_script(script).returncode == 1
    (tmp_path / "kernel.py").write_text(KERNEL + "leaks = sigmoid")
    assert run_script(script).returncode == 0
