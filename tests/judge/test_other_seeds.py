"""Right answers that only some data take near a bound, each beside a wrong one on the same case."""

import runpy

import pytest
import torch
from helpers import ROOT, one_case

EQUAL_TERMS = "dtype=float32,x=70001,x.values=positive,x.layout=expanded"


def running_sum(dtype):
    return lambda x: torch.tensor(x.to(dtype).numpy().cumsum()[-1]).to(x.dtype)


def test_a_running_sum_of_equal_terms_is_not_accused():
    results = [one_case("sum", EQUAL_TERMS, impl=running_sum(torch.float32), seed=seed) for seed in range(8)]
    assert {result.code for result in results if result.status != "pass"} == {"running_sum"}


def test_a_cosine_carries_the_error_of_its_sums():
    case = "dtype=float32,x=70001,x.values=negative,x.layout=neg,y=0d,y.values=negative,y.layout=offset,dim=0"
    assert one_case("cosine_similarity", case, seed=1).status != "fail"


def test_a_running_sum_of_equal_terms_in_half_precision_is():
    assert one_case("sum", EQUAL_TERMS, impl=running_sum(torch.float16)).status == "fail"


def test_a_factorisation_is_held_to_the_norm_of_a_matrix_with_a_large_mean():
    case = "dtype=float32,n=64,batch=(2,2),spectrum=any,a.values=offset,a.layout=transposed,triangle=L"

    def slightly_off(a, *args, **kwargs):
        values, vectors = torch.linalg.eigh(a, *args, **kwargs)
        return values, vectors * (1 + 1e-4)

    assert one_case("linalg.eigh", case, seed=1).status == "pass"
    assert one_case("linalg.eigh", case, seed=1, impl=slightly_off).status == "fail"


def test_no_second_derivative_is_owed_where_the_function_jumps():
    case = (
        "dtype=float32,y_is=mixed,y.dtype=int64,x=64,x.values=zeros,x.layout=offset,"
        "y=larger,y.values=positive,y.layout=transposed,via=reverse-over-reverse"
    )
    assert one_case("atan2", case, "second_grad", seed=1).status != "fail"


def test_a_second_derivative_that_overflows_where_the_function_is_smooth_fails():
    case = "dtype=float32,x=2x3x4,x.values=spread,x.layout=sliced,via=forward-over-forward"
    assert one_case("mish", case, "second_grad", seed=1).status == "fail"


@pytest.mark.parametrize(
    ("check", "case"),
    [
        ("grad", "dtype=bfloat16,x=2x17x3x3,x.values=spread,x.layout=neg,dim=3,to=float32"),
        ("second_grad", "dtype=float32,x=2x2x2x2,x.layout=channels_last,dim=3,via=forward-over-forward"),
        (
            "second_grad",
            "dtype=float32,x=2x3x4x5,x.values=points,x.layout=channels_last,dim=3,via=forward-over-forward",
        ),
    ],
)
def test_a_derivative_may_round_the_terms_that_it_cancels(check, case):
    softmax = runpy.run_path(str(ROOT / "examples" / "my_softmax.py"))["softmax"]

    def leaks_a_gradient(x, dim, dtype=None):
        square = x.square()
        return softmax(x, dim, dtype) + (square - square.detach()) * 1e-4

    assert [
        seed for seed in range(10) if one_case("softmax", case, check, impl=softmax, seed=seed).status == "fail"
    ] == []
    assert one_case("softmax", case, check, impl=leaks_a_gradient).status == "fail"
