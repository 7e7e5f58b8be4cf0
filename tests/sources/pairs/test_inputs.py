"""Faults that only structured inputs reach, each beside a right candidate that unstructured ones would accuse."""

import pytest
import torch
from sources.pairs.tasks import Task, surprises

import opwright

PACKED = """
    def Model(x, cu):
        return torch.stack([x[a:b].sum(0) for a, b in zip(cu[:-1].tolist(), cu[1:].tolist())])
    def ModelNew(x, cu):
        sums = F.pad(x.double().cumsum(0), (1, 0))
        return ({})
"""
OFFSETS = "torch.randn(40), torch.tensor([0, 8, 24, 40])"
LENGTHS = """
    def Model(x, n):
        return torch.stack([row[:k].sum() for row, k in zip(x, n.tolist())])
    def ModelNew(x, n):
        return (x * (torch.arange(x.shape[1]) < n[:, None]){}).sum(1)
"""
DECLARED = """
    def Model(x, order):
        return x[order]
    def ModelNew(x, order):
        return {}
    def draw_inputs(draw):
        n = draw.extent("n", 1, 64)
        return [draw.tensor("x", (n,)), draw.index("order", (n,), below=n, unique_along=0)]
"""
QUANTIZED = """
    def Model(x):
        top = x.abs().amax(1, keepdim=True)
        return (x / top.clamp(min=1e-30)).sign().to(torch.int8), top
    def ModelNew(x):
        top = x.abs().amax(1, keepdim=True)
        return {1}.sign().to(torch.int8), {0}
"""
ORDER = "torch.randn(3), torch.tensor([2, 0, 1])"
TASKS = {
    "packed": Task("right", "", PACKED.format("sums[cu].diff().float()"), OFFSETS),
    "empty_sequence": Task("wrong", "", PACKED.format("sums[cu].diff().float() * cu.diff() / cu.diff()"), OFFSETS),
    "aligned": Task("wrong", "", PACKED.format("sums[cu // 8 * 8].diff().float()"), OFFSETS),
    "weighted": Task(
        "right",
        "NaN in elements that the reference never reads",
        LENGTHS.format(""),
        "torch.randn(3, 9), torch.tensor([2, 9, 5])",
    ),
    "leaks": Task(
        "wrong", "", LENGTHS.format(".float().clamp(min=1e-8)"), "torch.randn(3, 9), torch.tensor([2, 9, 5])"
    ),
    "zero_row": Task("wrong", "", "Model = F.normalize\ndef ModelNew(x): return x / x.norm(dim=1, keepdim=True)"),
    "any_code": Task("right", "", QUANTIZED.format("top", "(x / top).nan_to_num(-1)")),
    "wrong_scale": Task("wrong", "", QUANTIZED.format("top * top / top", "(x / top).nan_to_num(-1)")),
    "masked_row": Task(
        "wrong",
        "",
        "def Model(x, m): return (x * m).sum(1) / m.sum(1).clamp(min=1)\n"
        "def ModelNew(x, m): return (x * m).sum(1) / m.sum(1)",
        "torch.randn(4, 50), torch.rand(4, 50) < 0.5",
    ),
    "underflow": Task("wrong", "", "def Model(x): return x.amax(1)\ndef ModelNew(x): return x.amax(1).clamp(min=-150)"),
    "signs": Task(
        "wrong",
        "",
        "def Model(x): return x // 7\ndef ModelNew(x): return x.div(7, rounding_mode='trunc')",
        "torch.randint(1000, (50,))",
    ),
    "declared": Task("right", "", DECLARED.format("x.new_empty(len(x)).index_copy(0, order.argsort(), x)"), ORDER),
    "declared_fault": Task("wrong", "", DECLARED.format("x[order % 8]"), ORDER),
}
FUNCTION = """
    def Model(x): return {forward}
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return Model(x)
        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return {backward}
    ModelNew = Own.apply
"""
TOP = "x.amax(-1, keepdim=True)"
GRADIENTS = {
    "sign_of_zero": Task("wrong", "gradient", FUNCTION.format(forward="x.abs()", backward="torch.where(x > 0, g, -g)")),
    "first_of_tied": Task(
        "right",
        "tie for a maximum",
        FUNCTION.format(forward=TOP, backward="torch.zeros_like(x).scatter(-1, x.argmax(-1, keepdim=True), g)"),
    ),
    "all_of_tied": Task("wrong", "gradient", FUNCTION.format(forward=TOP, backward=f"g * (x == {TOP})")),
    "autograds_choice": Task("right", "", "Model = torch.relu\ndef ModelNew(x): return x.clamp(min=0)"),
}
RANKS = {
    "forward": Task("right", "every rank", "def Model(x): return x.softmax(-1)\ndef ModelNew(x): return x.softmax(1)"),
    "backward": Task(
        "wrong", "gradient", FUNCTION.format(forward="x.mean(-1)", backward="g[..., None].expand_as(x) / x.shape[1]")
    ),
}


@pytest.mark.slow
def test_structure_is_kept_and_varied(tmp_path):
    assert surprises(tmp_path, TASKS) == ""


def test_a_written_backward_is_held_to_kinks(tmp_path):
    assert surprises(tmp_path, GRADIENTS, "--backward", "--vary", "values") == ""


def test_another_rank_binds_only_the_gradient(tmp_path):
    assert surprises(tmp_path, RANKS, "--backward", "--vary", "sizes") == ""


def test_python_takes_a_function_that_draws_the_inputs():
    def draw_inputs(draw):
        return [draw.tensor("x", (2, 4 * draw.extent("quarter", 1, 64)))]

    with pytest.raises(AssertionError, match="wrong values"):
        opwright.verify(lambda x: x.sum(1), lambda x: x[:, :32].sum(1), draw_inputs, depth="quick")
    with pytest.raises(opwright.UsageError, match="draw_inputs: drawing its inputs raised"):
        opwright.verify(torch.neg, torch.neg, lambda draw: 1 / 0)
