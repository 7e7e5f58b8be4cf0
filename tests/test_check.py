import os

import pytest
import torch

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
