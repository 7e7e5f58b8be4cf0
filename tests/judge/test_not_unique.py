"""The judges for answers that are not unique."""

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st
from judge.answers import normal, status, verdict

from opwright import distribution, properties, selection

TOP2 = (lambda x: tuple(x.topk(2)), lambda x: np.sort(x)[:-3:-1], torch.tensor([5.0, 1.0, 7.0, 5.0]))


@pytest.mark.parametrize(
    ("values", "indices", "cause"),
    [
        ([7, 5], [2, 0], ""),
        ([7, 5], [2, 3], ""),
        ([7, 1], [2, 1], "wrong values selected"),
        ([5, 7], [0, 2], "wrong values selected"),
        ([7, 5], [2, 1], "an index does not point at its value"),
        ([7, 5], [2, -1], "an index is out of range"),
        ([7, 5], [2, 4], "an index is out of range"),
    ],
)
def test_a_selection_may_break_ties_either_way_and_nothing_else(values, indices, cause):
    found = verdict(selection(of="x", along="dim"), (torch.tensor(values).float(), torch.tensor(indices)), *TOP2)
    assert (found.status, str(found.cause)) == ("fail" if cause else "pass", cause)


def test_an_unordered_selection_may_come_in_any_order():
    answer = (torch.tensor([5.0, 7.0]), torch.tensor([3, 2]))
    assert status(selection(of="x", along="dim", ordered=False), answer, *TOP2) == "pass"


@given(st.lists(st.sampled_from([-1.0, 0.0, 2.0, np.inf, np.nan]), min_size=1, max_size=30), st.integers(0, 99))
def test_every_order_of_ties_is_a_right_sort(values, seed):
    x = torch.tensor(values)
    order = torch.from_numpy(np.lexsort((np.random.default_rng(seed).random(len(x)), x.numpy())))
    assert status(selection(of="x", along="dim"), (x[order], order), lambda x: tuple(x.sort()), np.sort, x) == "pass"


def qr_claims(out, x):
    q, r = out
    return {"Q R = x": (q @ r, x), "Q is orthogonal": (q.mT @ q, torch.eye(len(q))), "R is triangular": (r, r.triu())}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda q, r: (-q, -r), ""),
        (lambda q, r: (q, r * 1.001), "it is not true that Q R = x"),
        (lambda q, r: (q * 2, r / 2), "it is not true that Q is orthogonal"),
        (lambda q, r: (q.flip(1), r.flip(0)), "it is not true that R is triangular"),
        (lambda q, r: (q, r * torch.nan), "it is not true that Q R = x"),
    ],
)
def test_properties_name_the_claim_that_is_broken(spoil, cause):
    x = normal(5, 5)
    found = verdict(properties(qr_claims), spoil(*torch.linalg.qr(x)), lambda x: tuple(torch.linalg.qr(x)), None, x)
    assert (found.status, str(found.cause)) == ("fail" if cause else "pass", cause)


def gaussian(answer):
    return verdict(distribution(lambda points: scipy.special.ndtr(points)), answer, torch.randn_like, None, answer)


@given(st.integers(0, 2**31), st.sampled_from([torch.bfloat16, torch.float32]))
def test_a_right_sampler_passes_whatever_its_seed(seed, dtype):
    assert gaussian(normal(2000, seed=seed, dtype=dtype)).status == "pass"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x * 1.2, "wrong distribution"),
        (lambda x: x + 0.1, "wrong distribution"),
        (lambda x: x.index_fill(0, torch.tensor(7), torch.nan), "an impossible value was drawn"),
        (lambda x: x.repeat_interleave(2), "neighbouring draws are correlated"),
    ],
)
def test_a_wrong_sampler(spoil, cause):
    found = gaussian(spoil(normal(70000)))
    assert (found.status, str(found.cause)) == ("fail", cause)


def test_a_few_draws_prove_nothing():
    assert gaussian(normal(50)).status == "inconclusive"
