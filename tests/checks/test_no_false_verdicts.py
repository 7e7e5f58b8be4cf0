import ctypes

import pytest
import torch
from helpers import each_result, one_case, results_of

import opwright
from opwright import OpInfo, call
from opwright.catalog._undeclared import _FIRST_OUTPUT, _NOT_UNIQUE, _OF_THE_DTYPE, _UNINITIALISED
from opwright.core.settings import Chunk
from opwright.core.setup import Setup
from opwright.sources.operators.source import Operators
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import RunCases

CASE = "dtype=float32,x=3"


def sigmoid(x):
    return 1 / (1 + torch.exp(-x))


def declared(fn, **fields):
    return OpInfo(fn, lambda draw: call(draw.tensor("x", dtypes=[torch.float32])), name="mine", **fields)


def test_an_output_on_the_meta_device_fails():
    result = one_case("sigmoid", CASE, impl=lambda x: sigmoid(x).to("meta"))
    assert (result.status, result.message) == ("fail", "an output is on another device: expected cpu, got meta")


def by_assertion(x):
    assert x.dtype == torch.float32
    return sigmoid(x)


def by_weights(x):
    return sigmoid(x[..., None] @ torch.ones(1))


def by_refusal(x):
    if x.element_size() > 4:
        raise NotImplementedError
    return sigmoid(x)


def broken_in_float64(x):
    return sigmoid(x) if x.element_size() == 4 else [][0]


@pytest.mark.parametrize("reference", [by_assertion, by_weights, by_refusal])
def test_a_reference_with_no_float64_kernel_is_used_in_the_test_dtype_and_the_result_says_so(reference):
    result = one_case(declared(torch.sigmoid, reference=reference), CASE)
    assert (result.status, result.judging.narrow_truth) == ("pass", True)
    assert not one_case(declared(torch.sigmoid, reference=sigmoid), CASE).judging.narrow_truth


def test_any_other_error_in_float64_is_not_passed_over():
    context = load_context(Setup(Operators()))
    context.source.ops = {"mine": declared(torch.sigmoid, reference=broken_in_float64)}
    (result,) = handle(context, RunCases(Chunk("mine", "values", (CASE,))))
    assert result.code == "broken_declaration" and "in float64, the reference raised IndexError" in result.message
    assert one_case(declared(broken_in_float64), CASE).status == "inconclusive"


def test_an_operator_with_no_float64_kernel_and_no_reference_does_not_pass_by_agreeing_with_itself():
    assert one_case(declared(by_assertion), CASE).status == "skipped"


class OffByAHundredth(opwright.Backend):
    def compile(self, fn, inputs):
        return opwright.Compiled(lambda *tensors: [out * 1.01 for out in fn(*tensors)])


class Roots(torch.nn.Module):
    def forward(self, x):
        return x.sqrt(), x.rsqrt(), torch._weight_norm(x, x[:, :1])


def test_a_name_that_only_contains_that_of_a_lenient_operator_is_judged_in_full():
    ops = {op.name: op for op in opwright.from_model(Roots(), torch.rand(3, 4) + 1)}
    for name in ("aten.sqrt", "aten.rsqrt", "aten._weight_norm"):
        assert [each.status for each in results_of(ops[name], backend=f"{__file__}:OffByAHundredth")] == ["fail"]


def test_every_lenient_name_is_a_real_operator():
    in_python = {
        "masked_median",
        "multi_head_attention_forward",
        "svd_lowrank",
        "pca_lowrank",
        "lu",
        "unique",
        "max_unpool1d",
    }
    names = _UNINITIALISED | _FIRST_OUTPUT | _OF_THE_DTYPE | _NOT_UNIQUE
    assert {name for name in names if not hasattr(torch.ops.aten, name)} <= in_python


def test_a_kernel_that_takes_a_pointer_is_told_that_it_needs_a_fake_kernel():
    def clone(x, **_):
        source = x.resolve_conj().resolve_neg().contiguous()
        result = torch.empty_like(source)
        ctypes.memmove(result.data_ptr(), source.data_ptr(), source.nbytes)
        return result

    found = [each for each in results_of("clone", "fake", impl=clone) if not each.inputs.empty]
    assert {each.status for each in found} == {"unsupported"} and "register_fake" in found[0].cause


def racy_sum(x, *args, **kwargs):
    """Each thread's share overwrites the others'."""
    share = x.flatten()[: x.numel() // torch.get_num_threads()]
    return share.double().cumsum(0)[-1].to(x.dtype)


@pytest.mark.parametrize("size", [1025, 70001])
def test_a_long_case_also_runs_on_two_threads(size):
    op = OpInfo(torch.sum, lambda draw: call(draw.tensor("x")), name="total")
    assert one_case(op, f"dtype=float32,x={size}", impl=racy_sum).cause == "wrong values on two threads"
    assert one_case(op, "dtype=float32,x=67", impl=racy_sum).status == "pass"
    assert torch.get_num_threads() == 1


class CompiledForItsThreads(opwright.Backend):
    def compile(self, fn, inputs):
        threads = torch.get_num_threads()
        return opwright.Compiled(lambda *tensors: [out * threads for out in fn(*tensors)])


def test_a_compiler_compiles_a_long_case_again_for_two_threads():
    backend = f"{__file__}:CompiledForItsThreads"
    assert one_case("exp", "dtype=float32,x=70001", backend=backend).cause == "wrong values on two threads"


def shown(result):
    return {line.split()[0]: line for line in result.explanation.details}


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return sigmoid(x)

    @staticmethod
    def backward(ctx, grad):
        return grad


def test_a_gradient_failure_prints_its_cotangent():
    lines = shown(one_case("sigmoid", CASE, "grad", impl=WrongBackward.apply))
    assert lines["cotangent_0"].partition("= ")[2] == lines["actual"].partition("  ")[2].strip()


class FrozenScale(opwright.Backend):
    capabilities = frozenset({"dynamic"})

    def compile_dynamic(self, fn, inputs):
        captured = inputs[0].numel()
        return opwright.Compiled(lambda x: [out * (x.numel() / captured) for out in fn(x)])


def test_a_dynamic_failure_prints_the_call_that_was_wrong():
    lines = shown(one_case("exp", f"{CASE},via=forward", "dynamic", backend=f"{__file__}:FrozenScale"))
    assert "float32[7]" in lines["x"] and "float32[3]" in lines["first_x"]


def test_a_call_that_should_have_raised_is_printed_as_it_was_made():
    def softmax(x, dim, dtype=None):
        return torch.softmax(x, min(dim, x.ndim - 1), dtype=dtype) * 1

    failure = next(each for each in each_result("softmax", "errors", impl=softmax) if each.status == "fail")
    assert int(shown(failure)["call"].split(", ")[1].rstrip(")")) >= 2
