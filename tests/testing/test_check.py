import fractions
import functools
import os
import re

import pytest
import torch
from helpers import run_script

import opwright

QUICK = {"checks": "values", "depth": "quick", "dtypes": torch.float32}


def test_a_closure_is_checked_in_one_line():
    def scaled(by):
        return lambda x: 1 / (1 + torch.exp(-x * by))

    assert opwright.check(torch.sigmoid, impl=scaled(1), **QUICK) is None
    with pytest.raises(AssertionError, match="FAIL sigmoid, values: wrong values") as failure:
        opwright.check("sigmoid", impl=scaled(1.01), **QUICK)
    assert "repro     python" in str(failure.value)


def test_a_crash_fails_the_check_and_spares_the_caller():
    with pytest.raises(AssertionError, match="SIGABRT"):
        opwright.check("tanh[x=3]", impl=lambda x: os.abort(), **QUICK)


def test_a_function_with_a_reference_and_examples():
    with pytest.raises(AssertionError, match="wrong values"):
        opwright.check(lambda x: x.exp() - 1, reference=torch.expm1, examples=[torch.ones(5)], **QUICK)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"checks": "valus"}, "Did you mean 'values'"), ({"impl": 3}, "not callable"), ({"seed": "1"}, "whole number")],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(opwright.UsageError, match=words):
        opwright.check("tanh", **arguments)


SCRIPT = """
import functools, threading, torch, opwright
import torch.nn.functional as F

lock = threading.Lock()
small = dict(checks="values", dtypes="float32", depth="quick")

def layer(x, weight):
    return F.gelu(F.linear(x, weight))

def locked(x):
    with lock:
        return 1 / (1 + torch.exp(-x))

example = torch.randn(4, 3), torch.randn(2, 3)
opwright.check(layer, examples=[example], backend="compile:aot_eager", **small)
opwright.check("sigmoid", impl=locked, **small)
"""


@pytest.mark.slow
def test_functions_of_a_script_can_be_compiled_and_need_not_be_picklable(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_script(tmp_path / "script.py")
    assert done.returncode == 0, done.stderr


def test_imports_are_loaded_in_the_worker(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text("import torch._dynamo\ntorch._dynamo.register_backend(lambda graph, _: graph, name='plugged')\n")
    assert opwright.check("neg[x=3]", backend="compile:plugged", imports=plugin, **QUICK) is None
    with pytest.raises(opwright.UsageError, match="takes modules, their names or their files"):
        opwright.check("neg", imports=[3])


def scaled_by(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(x):
            return function(x) * factor

        return wrapper

    return decorate


@scaled_by(2)
@scaled_by(3)
def decorated(x):
    return 1 / (1 + torch.exp(-x))


def repro_of(impl):
    with pytest.raises(AssertionError) as failure:
        opwright.check("sigmoid[x=3,x.values=normal]", impl=impl, **QUICK)
    return re.search(r"repro     (.*)", str(failure.value))[1]


@pytest.mark.parametrize(
    "impl",
    [decorated, scaled_by(2)(torch.sigmoid), functools.partial(lambda x, by: torch.sigmoid(x) * by, by=2)],
    ids=["stacked", "around torch", "partial"],
)
def test_a_wrapped_kernel_gets_a_script(impl):
    assert repro_of(impl).startswith("python ")


def test_a_failure_with_no_script_says_why():
    factor = fractions.Fraction(2)
    assert repro_of(lambda x: torch.sigmoid(x) * float(factor)) == (
        "none: the code under test uses a Fraction, which has no literal form"
    )
