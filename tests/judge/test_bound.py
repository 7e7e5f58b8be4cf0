"""The error bound: its traps, its doubts, and a backend's declared arithmetic."""

import math

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from judge.answers import normal, status, tf32, verdict

from opwright import bitwise, close, exact, normwise, pointwise, rounded
from opwright.judge.bound import relative

NAN, INF = math.nan, math.inf
CLONE = (torch.clone, np.copy)


@pytest.mark.parametrize(
    ("truth", "answer", "cause"),
    [
        (1.0, NAN, "NaN where there should be none"),
        (NAN, 1.0, "a NaN is lost"),
        (1.0, INF, "infinite where it should be finite"),
        (INF, 3e38, "an infinity is lost"),
        (INF, -INF, "an infinity is lost"),
    ],
)
@pytest.mark.parametrize("judge", [close, normwise, exact])
def test_nan_and_infinity_must_be_in_place(judge, truth, answer, cause):
    found = verdict(judge, torch.tensor([2.0, answer]), *CLONE, torch.tensor([2.0, truth]))
    assert (found.status, str(found.cause), found.mismatch.index) == ("fail", cause, (1,))


def test_being_closer_to_the_truth_than_float64_eager_is_no_failure():
    x = torch.tensor([1.0, -9.0, -10.0, -12.0])
    accurate = torch.from_numpy(x.double().numpy() * scipy.special.ndtr(x.double().numpy())).float()
    assert F.gelu(x.double())[-1] == 0 != accurate[-1]
    assert status(pointwise, accurate, F.gelu, None, x) == "pass"


def test_the_truth_overflows_as_the_test_dtype_does():
    x = torch.tensor([1.0, 12.0], dtype=torch.float16)
    assert status(pointwise, torch.tensor([math.e, INF]).half(), torch.exp, np.exp, x) == "pass"
    assert status(pointwise, torch.tensor([INF, INF]).half(), torch.exp, np.exp, x) == "fail"


def test_a_small_element_cannot_hide_beside_a_large_one():
    x = torch.tensor([3.0, 1e-6])
    found = verdict(pointwise, x.exp() - 1, torch.expm1, np.expm1, x)
    assert found.failed and found.mismatch.index == (1,)
    assert status(normwise, x.exp() - 1, torch.expm1, np.expm1, x) == "pass"


def test_a_fault_too_subtle_for_bfloat16_shows_in_float32():
    def judged(dtype):
        x = normal(4, 200, dtype=dtype)
        return status(close, x.var(-1, correction=0), lambda x: x.var(-1), lambda x: x.var(-1, ddof=1), x)

    assert (judged(torch.bfloat16), judged(torch.float32)) == ("pass", "fail")


def test_a_large_error_in_eager_is_a_finding_and_widens_no_bound():
    def eager(x):
        return x.sin() + 0.01

    x = normal(20)
    assert status(pointwise, eager(x), eager, np.sin, x, own=True) == "fail"
    assert status(pointwise, x.sin(), eager, np.sin, x) == "pass"
    assert status(pointwise, x.sin() + 0.05, eager, np.sin, x) == "fail"
    shared = verdict(pointwise, eager(x), eager, np.sin, x)
    assert shared.status == "inconclusive" and "eager CPU is itself wrong" in str(shared.cause)


def test_a_kernel_may_lose_as_much_as_eagers_ordinary_formula():
    x = torch.linspace(-6, -3, 50)

    def formula(x):
        return x * (1 + (x / math.sqrt(2)).erf()) / 2

    assert not verdict(pointwise, formula(x), F.gelu, lambda x: x * scipy.special.ndtr(x), x).failed


def test_float64_allows_for_the_references_own_error_and_no_more():
    x = normal(20, dtype=torch.float64) / 3
    assert status(pointwise, x.exp() * (1 + 1e-14), torch.exp, np.exp, x) == "pass"
    assert status(pointwise, x.exp() * (1 + 1e-11), torch.exp, np.exp, x) == "fail"


def test_only_rounded_ignores_conditioning():
    x = torch.tensor([1.0, 1000.0])
    off = x.sin() + torch.tensor([0, 1e-4])
    assert (status(pointwise, off, torch.sin, np.sin, x), status(rounded, off, torch.sin, np.sin, x)) == (
        "pass",
        "fail",
    )


def test_a_case_that_would_accept_anything_is_inconclusive():
    x = torch.tensor([1e8, 1.0, -1e8])
    assert status(close, torch.tensor(0.0), torch.sum, np.sum, x) == "inconclusive"
    assert status(close, torch.tensor(1.0), torch.sum, np.sum, x) == "pass"
    assert status(close, torch.tensor(1e5), torch.sum, np.sum, x) == "fail"


def test_integers_are_exact_under_any_judge():
    x = torch.tensor([2**53 + 1])
    assert status(close, x - 1, *CLONE, x) == status(exact, x - 1, *CLONE, x) == "fail"


def test_integers_wrap_around():
    x = torch.tensor([100], dtype=torch.int8)
    assert status(exact, torch.tensor([-56], dtype=torch.int8), lambda x: x + x, lambda x: x + x, x) == "pass"


@pytest.mark.parametrize("inner", [3, 64, 1025])
def test_tf32_products_pass_only_where_declared(inner):
    x, y = normal(9, inner), normal(inner, 9, seed=1)
    judged = (torch.matmul, np.matmul, x, y)
    assert status(close, tf32(x) @ tf32(y), *judged) == "fail"
    assert status(close, tf32(x) @ tf32(y), *judged, tf32=True) == "pass"
    assert status(close, x[:, 1:] @ y[1:], *judged, tf32=True) == "fail"


def test_tf32_excuses_neither_elementwise_operators_nor_float64():
    x, y = normal(9, 9), normal(9, 9, seed=1)
    assert status(pointwise, tf32(x) * tf32(y), torch.mul, np.multiply, x, y, tf32=True) == "fail"
    assert (
        status(close, (tf32(x) @ tf32(y)).double(), torch.matmul, np.matmul, x.double(), y.double(), tf32=True)
        == "fail"
    )


@pytest.mark.parametrize(("judge", "eager", "numpy"), [(exact, *CLONE), (pointwise, torch.sqrt, np.sqrt)])
def test_subnormals_may_be_flushed_only_where_declared(judge, eager, numpy):
    x = torch.tensor([1.0, 1e-40, 1e-30])
    flushed = eager(torch.tensor([1.0, 0.0, 1e-30]))
    assert status(judge, flushed, eager, numpy, x) == "fail"
    assert status(judge, flushed, eager, numpy, x, flush_to_zero=True) == "pass"
    assert status(judge, eager(torch.tensor([1.0, 0.0, 0.0])), eager, numpy, x, flush_to_zero=True) == "fail"


def test_the_sign_of_zero_counts_only_for_bitwise_on_a_backend_that_keeps_it():
    x = torch.tensor([0.0, 1.0])
    judged = (0 - x, torch.neg, np.negative, x)
    assert str(verdict(bitwise, *judged).cause) == "wrong sign of zero"
    assert status(bitwise, *judged, signed_zeros=False) == status(exact, *judged) == "pass"


VECTORS = st.lists(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1, max_size=80).map(torch.tensor)
DTYPES = st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64])


@given(st.lists(st.floats(width=32), max_size=20), DTYPES)
def test_the_rounded_truth_always_passes(values, dtype):
    x = torch.tensor(values).to(dtype)
    with np.errstate(all="ignore"):
        answer = torch.from_numpy(np.exp(x.double().numpy())).to(dtype)
    assert status(pointwise, answer, torch.exp, np.exp, x) == "pass"


@given(VECTORS, st.randoms(use_true_random=False))
def test_no_order_of_summation_fails(x, random):
    terms = list(x.numpy())
    random.shuffle(terms)
    assert not verdict(close, torch.tensor(sum(terms, np.float32(0))), torch.sum, np.sum, x).failed


@given(VECTORS, st.sampled_from([0.0, 0.5, -1.0, 2.0]))
def test_a_zeroed_or_rescaled_answer_never_passes(x, factor):
    truth = x.double().sum()
    if truth.abs() > 1e-30:
        assert status(close, (truth * factor).float(), torch.sum, np.sum, x) != "pass"


@given(VECTORS, st.data())
def test_one_wrong_element_is_found_wherever_it_is(x, data):
    where = data.draw(st.integers(0, len(x) - 1))
    answer = x.tanh()
    answer[where] += 1e-3
    found = verdict(pointwise, answer, torch.tanh, np.tanh, x)
    assert found.failed and found.mismatch.index == (where,)


def test_a_special_function_owes_the_digits_of_its_tail():
    def cancelling(x):
        return (1 + torch.erf(x / math.sqrt(2))) / 2

    x, truth = torch.tensor([-11.0, 0.5], dtype=torch.float64), np.vectorize(lambda each: math.erfc(-each / 2**0.5) / 2)
    assert status(pointwise, cancelling(x), cancelling, truth, x, own=True) == "pass"
    assert status(relative, cancelling(x), cancelling, truth, x, own=True) == "fail"
    assert status(relative, torch.erfc(-x / math.sqrt(2)) / 2, cancelling, truth, x) == "pass"


@pytest.mark.parametrize(("off_by", "expected"), [(1e-4, "pass"), (1e-2, "fail")])
def test_a_norm_may_round_its_mean_and_no_more(off_by, expected):
    def norm(x):
        return F.layer_norm(x, [2])

    x = torch.tensor([3000.75, 2999.5])
    answer = (x.double() - x.double().mean() + off_by) / (x.double().var(correction=0) + 1e-5).sqrt()
    assert status(close, answer.float(), norm, None, x) == expected
