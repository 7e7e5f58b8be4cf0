import copy
import runpy

import pytest
import torch
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import opwright

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def attention(q, k):
    return {"scores": (q @ k.T).softmax(-1), "best": (q @ k.T).argmax(-1)}


@settings(max_examples=25)
@given(st.integers(2, 9), st.integers(2, 300), st.sampled_from(DTYPES), st.integers(0, 99))
def test_another_order_and_wider_intermediates_pass(rows, length, dtype, seed):
    q, k = normal(rows, length, dtype=dtype, seed=seed) / length**0.5, normal(7, length, dtype=dtype, seed=seed + 1)
    opwright.assert_close(attention(q.flip(1), k.flip(1)), attention, q, k)
    wide = attention(q.double(), k.double())
    opwright.assert_close({**wide, "scores": wide["scores"].to(dtype)}, attention, q, k)


def test_a_running_sum_of_equal_terms_passes():
    x = torch.zeros(2, 20_000).index_fill(1, torch.tensor([0]), 1.0)
    terms = (x - 1).exp()
    opwright.assert_close(terms / torch.from_numpy(terms.numpy().cumsum(1)[:, -1:]), torch.softmax, x, 1)


def test_the_tail_of_gelu_passes_and_its_approximation_does_not():
    x = torch.linspace(-9, 3, 999)
    opwright.assert_close(x * 0.5 * (1 + torch.erf(x * 0.5**0.5)), functional.gelu, x)
    with pytest.raises(AssertionError, match="wrong values"):
        opwright.assert_close(functional.gelu(x, approximate="tanh"), functional.gelu, x)


def test_a_dtype_that_the_cpu_lacks_is_judged():
    x = normal(2, 3, 4, 4, 4, dtype=torch.float16)
    opwright.assert_close(functional.avg_pool3d(x.float(), 2).half(), functional.avg_pool3d, x, 2)
    with pytest.raises(AssertionError, match="wrong values"):
        opwright.assert_close(functional.max_pool3d(x, 2), functional.avg_pool3d, x, 2)


def test_agreeing_with_a_constant_raises():
    with pytest.raises(AssertionError, match="proves nothing"):
        opwright.assert_close(torch.zeros(9), lambda x: x * 0, normal(9))


def test_the_callers_module_and_inputs_are_left_alone():
    module, x = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.BatchNorm1d(4)), normal(9, 4)
    opwright.assert_close(functional.batch_norm(x.relu(), None, None, training=True), module, x)
    assert torch.equal(x, normal(9, 4)) and not module[1].running_mean.any()


def test_a_result_in_place_of_the_reference_is_refused():
    with pytest.raises(opwright.UsageError, match="not its result"):
        opwright.assert_close(normal(3), normal(3))


def test_allclose_passes_the_readmes_example():
    task = runpy.run_path(str(ROOT / "examples" / "verify" / "layer_norm.py"))
    x = normal(16, 256)
    assert torch.allclose(task["Model"](256)(x), task["ModelNew"](256)(x), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_verify_varies_python_scalars():
    def scaled(x, factor):
        return x * factor

    opwright.verify(scaled, lambda x, factor: factor * x, [normal(4, 5), 2.0], depth="quick")
    with pytest.raises(AssertionError, match="wrong values"):
        opwright.verify(scaled, lambda x, factor: x + x, (normal(4, 5), 2.0), depth="quick")


def test_assert_close_wants_the_dtype_of_plain_eager():
    """`linear` of a strided input with a wider bias gives another dtype while it is recorded."""
    linear = functional.linear
    inputs = torch.randn(2, 3, 4).transpose(0, 1), torch.randn(5, 4), torch.randn(5).double()
    opwright.assert_close(linear(*inputs), linear, *inputs)
    with pytest.raises(AssertionError, match="wrong values"):
        opwright.assert_close(linear(*inputs) * 1.01, linear, *inputs)


def test_modules_that_come_built_are_compared_as_they_are():
    reference = torch.nn.Linear(5, 3)
    candidate = copy.deepcopy(reference)
    opwright.verify(reference, candidate, normal(4, 5), depth="quick", vary="none")
    candidate.weight.data[0] = 0
    with pytest.raises(AssertionError, match="do not share weight"):
        opwright.verify(reference, candidate, normal(4, 5), depth="quick", vary="none")


def test_assert_close_compares_keys_and_proves_each_output():
    x = normal(4, 5)
    with pytest.raises(AssertionError, match=r"at result\['a'\] expected a tensor, got nothing"):
        opwright.assert_close({"b": x.exp()}, lambda x: {"a": x.exp()}, x)
    with pytest.raises(AssertionError, match=r"no case could have failed in result\[1\]"):
        opwright.assert_close((x.exp(), x > 99), lambda x: (x.exp(), x > 99), x)
    with pytest.raises(opwright.UsageError, match="is sparse"):
        opwright.assert_close(x, torch.neg, x.to_sparse())
