import pytest
import torch
import torch.nn.functional as F
from helpers import results_of, statuses

SOME = {"where": "x=3|2x3|4x4,x.values=normal|positive", "depth": "standard", "dtypes": ["float32"]}


@pytest.mark.parametrize(
    "impl",
    [
        F.softmax,
        lambda x, dim, dtype=None: x.softmax(dim, dtype=dtype),
        lambda x, dim, dtype=None: torch.softmax(x.contiguous().double(), dim).to(dtype or x.dtype),
        lambda x, dim, dtype=None: torch.ops.aten._softmax(x.to(dtype or x.dtype), dim, False),
    ],
)
def test_an_impl_that_only_calls_the_operator_is_a_fallback(impl):
    results = results_of("softmax", impl=impl, **SOME)
    assert {(result.status, result.native) for result in results} == {("fallback", False)}


def test_an_impl_that_computes_is_native():
    def softmax(x, dim, dtype=None):
        weights = x.to(dtype or x.dtype).exp()
        return weights / weights.sum(dim, keepdim=True)

    assert {(result.status, result.native) for result in results_of("softmax", impl=softmax, **SOME)} == {
        ("pass", True)
    }


def test_an_impl_that_hands_over_only_some_cases_falls_back_on_those():
    def tanh(x):
        return torch.tanh(x) if x.ndim > 1 else x.sinh() / x.cosh()

    results = results_of("tanh", impl=tanh, **SOME)
    assert set(statuses(results)) == {"pass", "fallback"}
    assert all((result.status == "pass") == (result.inputs.size == 3) for result in results)
