"""The entries of private operators catch planted faults, and pass right kernels that are written another way."""

from functools import partial

import pytest
import torch
from helpers import each_result, failures, results_of, statuses, verdict_of
from torch.optim.adamw import adamw

aten = torch.ops.aten
#: Eager is right on these, so a mismatch can only be the candidate's.
DENSE = "x.layout=contiguous|offset,y.layout=contiguous|offset"
ALIKE = "apart=omitted,param.layout!=stepped|sliced"


def assert_passes(op, impl, where):
    results = results_of(op, impl=impl, where=where)
    assert not failures(results) and statuses(results)["pass"] >= 5


def assert_caught(op, impl, where):
    results = each_result(op, impl=impl, where=where)
    assert any(result.status == "fail" and "wrong values" in result.message for result in results)


def int_mm_in_int64(x, y):
    return (x.long() @ y.long()).int()


def int_mm_with_saturating_pairs(x, y):
    """As with an instruction that multiplies unsigned by signed bytes, and adds neighbours in 16 bits."""
    shift = 128 if x.dtype == torch.int8 else 0
    products = (x.long() + shift)[:, None, :] * y.long().T
    pairs = torch.nn.functional.pad(products, (0, len(y) % 2)).unflatten(-1, ((len(y) + 1) // 2, 2)).sum(-1)
    return (pairs.clamp(-(2**15), 2**15 - 1).sum(-1) - shift * y.long().sum(0)).int()


def int_mm_without_tail(x, y):
    whole = len(y) if len(y) < 16 else len(y) // 16 * 16
    return int_mm_in_int64(x[:, :whole], y[:whole])


def int_mm_of_signed_bytes(x, y):
    return int_mm_in_int64(x.to(torch.int8), y)


def test_a_right_int8_product_passes():
    assert_passes("_int_mm", int_mm_in_int64, DENSE)


@pytest.mark.parametrize("impl", [int_mm_with_saturating_pairs, int_mm_without_tail, int_mm_of_signed_bytes])
def test_a_wrong_int8_product_is_caught(impl):
    assert_caught("_int_mm", impl, DENSE)


def test_an_int4_product_that_swaps_the_nibbles_is_caught():
    def swapped(x, packed, group_size, grids):
        return aten._weight_int4pack_mm_for_cpu(x, packed << 4 | packed >> 4, group_size, grids)

    assert_caught("_weight_int4pack_mm_for_cpu", swapped, "as_stored=True")


def adamw_of_torch_optim(*lists, grad_scale=None, found_inf=None, **options):
    """The unfused optimizer in float64, which counts the step itself."""
    if found_inf:
        return
    *written, steps = lists
    wide = [[tensor.to(torch.float64, copy=True) for tensor in tensors] for tensors in written]
    for grad in wide[1] if grad_scale is not None else ():
        grad /= grad_scale
    adamw(*wide, [step.double() - 1 for step in steps], foreach=False, **options)
    for tensors, results in zip(written, wide, strict=True):
        for tensor, result in zip(tensors, results, strict=True):
            tensor.copy_(result)


def adamw_with(*lists, fault, **options):
    aten._fused_adamw_(*lists, **options | fault)


def adamw_with_one_step_count(*lists, **options):
    *others, steps = lists
    aten._fused_adamw_(*others, steps[:1] * len(steps), **options)


def adamw_without_tail(*lists, **options):
    tails = [param.flatten()[param.numel() // 16 * 16 :].clone() for param in lists[0]]
    aten._fused_adamw_(*lists, **options)
    for param, tail in zip(lists[0], tails, strict=True):
        if param.numel() > 16:
            param.copy_(torch.cat([param.flatten()[: param.numel() - len(tail)], tail]).view(param.shape))


def test_the_unfused_optimizer_passes_for_the_fused_one():
    assert_passes("_fused_adamw_", adamw_of_torch_optim, ALIKE)


@pytest.mark.parametrize(
    "impl",
    [
        aten._fused_adam_.default,
        adamw_with_one_step_count,
        adamw_without_tail,
        partial(adamw_with, fault={"maximize": False}),
        partial(adamw_with, fault={"grad_scale": None}),
        partial(adamw_with, fault={"found_inf": None}),
        partial(adamw_with, fault={"eps": 1e-8}),
    ],
    ids=["coupled decay", "one step count", "tail", "maximize", "grad_scale", "found_inf", "eps"],
)
def test_a_wrong_fused_optimizer_is_caught(impl):
    assert_caught("_fused_adamw_", impl, ALIKE)


@pytest.mark.parametrize(
    ("dtype", "error", "status"), [("float16", 4e-5, "pass"), ("float16", 0.1, "fail"), ("float32", 1e-3, "fail")]
)
def test_the_logsumexp_of_attention_owes_the_digits_of_its_inputs(dtype, error, status):
    def shifted(*args, **options):
        out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(*args, **options)
        return out, logsumexp + error

    case = f"dtype={dtype},batch=2,heads=1,sharing=1,long=keys,length=31,queries=2,features=1"
    assert verdict_of("_scaled_dot_product_flash_attention_for_cpu", case, impl=shifted)[0] == status


def test_fake_quantization_must_round_ties_to_even():
    def half_up(x, scale, zero_point, low, high):
        levels = (x.double() / scale + 0.5).floor() + zero_point
        return ((levels.clamp(low, high) - zero_point) * scale).to(x.dtype), (low <= levels) & (levels <= high)

    case = "dtype=float32,x=67,x.values=points,levels=int8,scale=1.0,zero_point=-1"
    name = "fake_quantize_per_tensor_affine_cachemask"
    assert [verdict_of(name, case, impl=impl)[0] for impl in (None, half_up)] == ["pass", "fail"]
