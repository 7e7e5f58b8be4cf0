"""Each rule that spares a right kernel in another style, beside a wrong kernel that still fails on the same case."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import one_case
from judge.answers import normal
from judge.styles.elementwise import digamma
from judge.styles.reductions import cosine_similarity, var
from judge.styles.softmaxes import attention

from opwright.judge.extrapolation import relative_error
from opwright.judge.fused_attention import FusedAttention

ATTENTION = "scaled_dot_product_attention"
CANCELLING_VALUES = (
    "dtype=float16,enable_gqa=False,rank=3,heads=3,long=keys,length=67,queries=2,features=1,varied=value,"
    "query.layout=offset,key.values=zeros,key.layout=expanded,value_features=5,value.values=spread,value.layout=permuted"
)
MASKED = (
    "dtype=float16,masking=causal,enable_gqa=False,rank=4,batch=2,heads=2,long=queries,length=8,keys=3,features=3,"
    "varied=value,query.layout=permuted,key.values=negative,key.layout=neg,value_features=5,value.layout=permuted,"
    "scale=1.0"
)
SATURATED = "dtype=float32,rank=4,batch=1,heads=3,long=queries,length=3,keys=3,features=3,varied=scores,edge=far"


def with_slope_times(factor, kernel, position=0):
    """The same values, and a derivative for one argument that is off by a factor."""

    def wrong(*args, **options):
        x = args[position]
        return kernel(*args[:position], x + (x - x.detach()) * (factor - 1), *args[position + 1 :], **options)

    return wrong


def with_weights_in(dtype):
    def kernel(q, k, v, scale=None, **options):
        if any(value is not False for value in options.values()):
            raise NotImplementedError
        weights = (q.double() @ k.double().mT * (scale or q.shape[-1] ** -0.5)).softmax(-1)
        return (weights.to(dtype).double() @ v.double()).to(q.dtype)

    return kernel


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True, "scale": -0.5}, {"attn_mask": torch.ones(3, 5).tril(-1).bool()}],
    ids=["plain", "causal", "an empty row"],
)
def test_fused_attention_without_errors_is_attention(options):
    inputs = [normal(heads, n, 4, dtype=torch.float64).requires_grad_() for heads, n in ((4, 3), (2, 5), (1, 5))]

    def answers():
        out = F.scaled_dot_product_attention(*inputs, enable_gqa=True, **options)
        return out, *torch.autograd.grad(out, inputs, normal(*out.shape, seed=1, dtype=out.dtype))

    with FusedAttention(torch.float16, None) as mode:
        fused = answers()
    assert mode.was_used
    torch.testing.assert_close(fused, answers())


def test_attention_may_round_its_weights_to_its_own_dtype():
    for kernel in (attention, with_weights_in(torch.float16)):
        assert one_case(ATTENTION, CANCELLING_VALUES, impl=kernel).status == "pass"
    assert one_case(ATTENTION, CANCELLING_VALUES, impl=with_weights_in(torch.float8_e4m3fn)).status == "fail"


@pytest.mark.parametrize(
    ("dtype", "narrower"), [("float16", torch.float8_e5m2), ("float32", torch.float16), ("float64", torch.float32)]
)
def test_attention_may_not_round_its_weights_to_a_narrower_dtype(dtype, narrower):
    case = f"dtype={dtype},rank=3,heads=3,long=queries,length=64,keys=7,features=3,varied=value"
    assert one_case(ATTENTION, case, impl=with_weights_in(getattr(torch, dtype))).status == "pass"
    assert one_case(ATTENTION, case, impl=with_weights_in(narrower)).code == "wrong_values"


@pytest.mark.parametrize(("case", "position"), [(MASKED, 0), (MASKED, 1), (MASKED, 2), (SATURATED, 2)])
def test_attention_may_take_its_gradient_from_what_it_saved(case, position):
    assert one_case(ATTENTION, case, "grad", impl=attention).status == "pass"
    factor = 1.05 if case == MASKED else 2
    assert one_case(ATTENTION, case, "grad", impl=with_slope_times(factor, attention, position)).status == "fail"


@pytest.mark.parametrize("seed", [0, 4])
def test_a_derivative_whose_terms_cancel_in_eagers_formula_too_is_not_accused(seed):
    case = "dtype=float32,x=2x1x5,x.layout=sliced,y=row,dim=1,eps=0.001,via=reverse-over-reverse"

    def curved(x, y, **options):
        return cosine_similarity(x, y, **options) + (x - x.detach()).square().sum(1) / 10

    right, wrong = (
        one_case("cosine_similarity", case, "second_grad", impl=each, seed=seed) for each in (cosine_similarity, curved)
    )
    assert (right.code, wrong.status) == ("cancelling_formula", "fail")


def test_a_kernels_own_cancellation_excuses_nothing():
    def cancelling(x):
        out = x.tanh()
        zero = out - out.detach()
        return out.detach() + (zero * (1e6 + 1) - zero * 1e6)

    assert one_case("tanh", "dtype=float32,x=67", "grad", impl=cancelling).status == "fail"


def test_a_second_derivative_is_not_held_to_a_wrong_first_one():
    case = "dtype=float64,x=8,x.layout=stepped,y=same,y.layout=offset,dim=-1,eps={},via=forward-over-reverse"

    def judged(eps, kernel):
        return one_case("cosine_similarity", case.format(eps), "second_grad", impl=kernel)

    # Eager's gradient is wrong only where a norm is below eps.
    assert judged(2.0, cosine_similarity).code == "eager_wrong_too"
    assert judged(0.001, cosine_similarity).status == "pass"
    assert judged(0.001, with_slope_times(1.001, cosine_similarity)).status == "fail"


@pytest.mark.parametrize(
    ("check", "case"),
    [
        ("grad", "dtype=float64,x=16,x.values=zeros,x.layout=offset"),
        ("forward_grad", "dtype=float64,x=32,x.layout=offset"),
        ("second_grad", "dtype=float64,x=17,x.layout=stepped,via=reverse-over-reverse"),
    ],
)
def test_a_derivative_may_have_more_digits_than_eagers(check, case):
    assert one_case("digamma", case, check, impl=digamma).code == "eager_wrong_too"
    assert one_case("digamma", case, check, impl=with_slope_times(1 + 2e-8, digamma)).status == "fail"


def test_a_derivative_owes_all_the_digits_that_eagers_has():
    assert one_case("sin", "dtype=float64,x=32", "grad", impl=with_slope_times(1 + 1e-11, torch.sin)).status == "fail"


@pytest.mark.parametrize(("off_by", "measured"), [(0, 0), (1e-11, 1e-11), (1e-9, 1e-9), (1e-3, 0)])
def test_only_a_small_error_of_a_slope_is_measured(off_by, measured):
    x = np.linspace(-2, 2, 9)
    found = relative_error(np.exp(x) * (1 + off_by), lambda step: np.exp(x + step))
    assert measured / 2 <= found <= 2 * measured + 1e-14


def test_the_dtype_of_a_0d_tangent_is_pytorchs_choice():
    case = "dtype=float32,x=0d,via=forward-over-forward"

    def judged(kernel):
        return one_case("sin", case, "second_grad", impl=kernel).status

    assert judged(lambda x: (x * 1.0).sin()) == "pass"
    assert judged(lambda x: (x * 1.001).sin()) == "fail"


def test_no_gradient_is_owed_where_no_output_is_finite():
    case = "dtype=float32,x=2x1x5,x.values=zeros,x.layout=stepped,dim={},correction=2,keepdim=True"
    assert one_case("var", case.format(1), "grad", impl=var).code == "no_finite_output"
    assert one_case("var", case.format(2), "grad", impl=var).status == "pass"

    def nan_gradient(x, **options):
        x = x.clone()
        x.register_hook(lambda gradient: gradient * math.nan)
        return var(x, **options)

    def stray_gradient(x, **options):
        x = x.clone()
        x.register_hook(torch.ones_like)
        return var(x, **options)

    assert one_case("var", case.format(2), "grad", impl=nan_gradient).status == "fail"
    assert one_case("var", case.format(1), "grad", impl=stray_gradient).status == "fail"
