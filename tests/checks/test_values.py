import numpy as np
import pytest
import torch
from checks.toys import SIN, caught, one_tensor, passes, sine
from helpers import one_case, results_of, statuses

from opwright import OpInfo


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: sine(x) * 1.0001, "wrong values"),
        (lambda x: sine(x).double(), "wrong dtype"),
        (lambda x: sine(x).flatten(), "wrong shape"),
        (lambda x: sine(x).numpy(), "does not return a tensor"),
    ],
)
def test_a_wrong_answer_fails(kernel, words):
    caught(SIN, "values", words, impl=kernel)


def test_raising_on_a_valid_call_is_an_error():
    result = caught(SIN, "values", "IndexError", status="error", impl=lambda x: sine(x) + 0 * x.flatten()[0])
    assert result.inputs.empty


def test_a_clean_refusal_is_unsupported():
    def float32_only(x):
        if x.dtype != torch.float32:
            raise NotImplementedError("float32 only")
        return sine(x)

    found = {(result.dtype, result.status) for result in results_of(SIN, impl=float32_only)}
    assert found == {("float32", "pass"), ("float64", "unsupported")}


def test_a_kernel_that_only_calls_the_operator_is_a_fallback():
    assert set(statuses(results_of(SIN, impl=lambda x: x.contiguous().sin()))) == {"fallback"}


def test_an_operator_never_passes_by_agreeing_with_itself():
    op = OpInfo(lambda x: x * 3, one_tensor)
    assert set(statuses(results_of(op, where="dtype=float64,x.layout=contiguous"))) == {"skipped"}


def test_a_reference_finds_a_fault_that_every_dtype_shares():
    caught(OpInfo(torch.cos, one_tensor, numpy=np.sin), "values", "wrong values")


def test_an_update_to_an_input_is_judged_too():
    op = OpInfo(lambda x: x.mul_(2).sum(), one_tensor, mutates="x")
    caught(op, "values", "the updated x", impl=lambda x: (x * 2).sum())


@pytest.mark.parametrize(("requires", "words"), [("numpy>=999", "is installed"), ("no-such-package", "not installed")])
def test_an_unmet_requirement_skips_values_and_never_calls_the_reference(requires, words):
    def reference(x):
        raise AssertionError("the reference was called")

    op = OpInfo(torch.sin, one_tensor, numpy=reference, requires=requires)
    results = results_of(op)
    assert results and all(each.status == "skipped" and requires in each.message for each in results)
    assert words in results[0].message
    passes(op, "layout,grad")


def test_a_met_requirement_changes_nothing():
    caught(OpInfo(torch.cos, one_tensor, numpy=np.sin, requires="numpy>=1.0"), "values", "wrong values")


def test_a_pass_records_the_share_of_its_bound_that_it_used():
    case = "dtype=float32,x=67"
    right, drifted = (
        one_case("exp", case, impl=lambda x, by=by: (x.double().exp() * by).float()) for by in (1, 1 + 7e-7)
    )
    assert (
        right.status == drifted.status == "pass"
        and 0 < right.judging.nearness < 0.1 < 0.3 < drifted.judging.nearness < 1
    )
