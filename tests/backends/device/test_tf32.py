import pytest
import torch
import torch.nn.functional as F
from helpers import results_of, statuses
from judge.answers import tf32

import opwright
from opwright.backends.eager import Eager


class WithDefaultTf32(Eager):
    """The CPU, declaring the arithmetic that CUDA has with torch's default flags."""

    def __init__(self):
        super().__init__("cpu")
        self.arithmetic = opwright.Arithmetic(tf32=frozenset({"conv", "rnn"}))


class AllInTf32(WithDefaultTf32):
    def __init__(self):
        super().__init__()
        self.arithmetic = opwright.Arithmetic(tf32=True)


def outcomes(op, check, impl, backend, depth="standard"):
    backend = backend if backend == "cpu" else f"{__file__}:{backend}"
    results = results_of(op, check, impl=impl, backend=backend, dtypes=["float32"], depth=depth)
    return {each.case: each.status for each in results}


class SlightlyWrongTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.tanh(x) * 1

    @staticmethod
    def backward(ctx, grad):
        return grad * 1.005 / ctx.saved_tensors[0].cosh() ** 2


@pytest.mark.parametrize(
    ("op", "check", "impl", "backend"),
    [
        ("tanh", "grad", SlightlyWrongTanh.apply, "WithDefaultTf32"),
        ("tanh", "grad", SlightlyWrongTanh.apply, "AllInTf32"),
        ("mm", "values", lambda a, b: torch.mm(a, b) * 1.005, "WithDefaultTf32"),
    ],
)
def test_half_a_percent_is_caught_as_on_the_cpu(op, check, impl, backend):
    on_cpu = outcomes(op, check, impl, "cpu", "quick")
    assert outcomes(op, check, impl, backend, "quick") == on_cpu
    assert list(on_cpu.values()).count("fail") > len(on_cpu) / 2


def test_a_product_whose_own_flag_is_on_may_round_to_tf32():
    def conv1d(x, weight, *args, **kwargs):
        return F.conv1d(tf32(x.resolve_neg()), tf32(weight.resolve_neg()), *args, **kwargs)

    def found(backend):
        where = "x.values=normal|positive,weight.values=normal|positive"
        return statuses(
            results_of("conv1d", impl=conv1d, backend=backend, dtypes=["float32"], depth="standard", where=where)
        )

    assert found("cpu")["fail"] and found(f"{__file__}:WithDefaultTf32").keys() <= {"pass", "inconclusive"}
