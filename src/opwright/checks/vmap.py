"""`vmap`: a batched call equals a loop over the batch, and is not itself a loop."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from opwright._torch import VMAP_FALLBACK_SWITCH, enable_vmap_fallback
from opwright.checks._agreement import agree
from opwright.checks._check import ORDINARY, Check
from opwright.checks._derivatives import Differentiable, differentiable_inputs
from opwright.checks._judge_derivative import DerivativeJudge, lacking_derivative
from opwright.checks._torch_errors import (
    op_without_batching_rule,
)
from opwright.checks._transforms import under_transform
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, differs, not_applicable
from opwright.execution.executor import Tensors
from opwright.execution.program import Program, tuple_of
from opwright.inputs.choices import Scope
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import make_sample

_BATCH = 3
_NO_BATCHING_RULE = Cause("no_batching_rule", "{op} has no batching rule, so vmap loops over the batch")


def ways(recipe: Recipe) -> list[str]:
    if not recipe.tensors:
        return []
    # Tensors built from one another are valid only together, and an unbatched one cannot take batched writes.
    entangled = recipe.mutated or any(spec.uses for spec in recipe.tensors)
    alone = [] if entangled or len(recipe.tensors) == 1 else [spec.name for spec in recipe.tensors]
    ends = ("first",) if any(spec.only_contiguous for spec in recipe.tensors) else ("first", "last")
    batched = [f"{name}@{end}" for name in ("all", *alone) for end in ends]
    if differentiable_inputs(recipe) and not recipe.mutated:
        return [*batched, "grad"]
    return batched


def _members(trial: Trial, batched: Sequence[str]) -> list[Trial]:
    """The case itself, then the same case with other data in the batched tensors."""
    shared = {name: value for name, value in trial.sample.values.items() if name not in batched}
    samples = [make_sample(trial.recipe, trial.sample.seed + 7919 * i, shared) for i in range(1, _BATCH)]
    return [trial, *(Trial(sample, trial.executor) for sample in samples)]


def _vmapped(program: Program, dims: Sequence[int | None], *setup: str) -> Program:
    call = f"torch.vmap({program.entry}, in_dims={tuple_of(list(map(str, dims)))})({', '.join(program.inputs)})"
    return replace(program.wrapped("batched", (), [*setup, f"return {call}"]), requires_grad=frozenset())


def _functional_vjp(gradient: Differentiable) -> Program:
    """The same gradient through torch.func, which is how it composes with vmap."""
    lower = gradient.lower
    assert lower is not None
    cotangents = gradient.program.inputs[len(lower.values) :]
    body = [
        f"def varying({', '.join(lower.wrt)}):",
        f"    out = {lower.program.entry}({', '.join(lower.program.inputs)})",
        f"    return {tuple_of([f'out[{k}]' for k in lower.varying])}",
        f"return torch.func.vjp(varying, {', '.join(lower.wrt)})[1]({tuple_of(cotangents)})",
    ]
    return lower.program.wrapped("vjp", cotangents, body)


def _one_member(verdict: Verdict, i: int) -> Verdict:
    if verdict.mismatch is None:
        return verdict
    mismatch = replace(verdict.mismatch, helpers=f"{verdict.mismatch.helpers}out = [t[{i}] for t in out]\n")
    # The loop is several runs, so the script quotes its answer.
    return replace(verdict, mismatch=mismatch.with_literal_expectation())


def _slow_fallback(trial: Trial, program: Program, dims: Sequence[int | None], tensors: Tensors) -> Verdict:
    try:
        trial.run(_vmapped(program, dims, f"{VMAP_FALLBACK_SWITCH}(False)"), tensors)
    except EarlyVerdict as raised:
        if op := op_without_batching_rule(raised.verdict.error):
            return Verdict("fallback", _NO_BATCHING_RULE.of(op=op), error=raised.verdict.error)
    finally:
        enable_vmap_fallback()
    return PASS


def _compare(trial: Trial) -> Verdict:
    which, _, end = trial.recipe.via.partition("@")
    batched = trial.recipe.names if which in ("all", "grad") else (which,)
    members = _members(trial, batched)
    if which == "grad":
        try:
            gradients = [Differentiable.of(member).derivative("reverse") for member in members]
            looped = [trial.run(each.program, each.fresh()).outputs for each in gradients]
        except EarlyVerdict:
            return not_applicable("it has no gradient without vmap either, which `grad` reports")
        program, inputs = _functional_vjp(gradients[0]), [each.values for each in gradients]
        judges = [DerivativeJudge(each).verdict for each in gradients]
        batched = program.inputs
    else:
        looped = [member.run_plain(contiguous=True) for member in members]
        program, inputs = trial.program, [tuple(member.sample.fresh(contiguous=True)) for member in members]
        judges = [member.verdict for member in members]
    if len({tuple(t.shape for t in (*given, *outputs)) for given, outputs in zip(inputs, looped, strict=True)}) > 1:
        return not_applicable("the shapes depend on the data, so the calls cannot be batched")
    dims = [None if name not in batched else -1 if end == "last" else 0 for name in program.inputs]

    def stacked() -> list[torch.Tensor]:
        columns = zip(*inputs, strict=True)
        return [
            column[0].clone() if dim is None else torch.stack(column, dim)
            for column, dim in zip(columns, dims, strict=True)
        ]

    outputs = trial.run(_vmapped(program, dims), stacked()).outputs
    for k, out in enumerate(outputs):
        if out.shape[:1] != (_BATCH,):
            return differs(
                Cause("output_not_batched", "an output is not batched under vmap"),
                f"list(out[{k}].shape[:1])",
                list(out.shape[:1]),
                [_BATCH],
            )
    verdict = PASS
    for i, member in enumerate(members):
        verdict = agree(member, looped[i], [out[i] for out in outputs], "under vmap", judge=judges[i])
        if verdict.failed:
            cotangents = program.other_inputs(inputs[i])
            return replace(_one_member(verdict, i), sample=member.sample, other_inputs=cotangents)
    slow = _slow_fallback(trial, program, dims, stacked())
    return verdict if slow is PASS else slow


def run(trial: Trial) -> Verdict:
    if trial.judge.random or trial.baseline.returns_number:
        return not_applicable("it is random or returns a Python number, so two calls cannot be compared")
    try:
        return _compare(trial)
    except EarlyVerdict as raised:
        return under_transform(trial, lacking_derivative(raised.verdict), traced=False)


SPEC = CheckSpec("vmap", order=110, cost=8, uses_transforms=True)
CHECK = Check(
    SPEC,
    run,
    budget=(4, 24, 500),
    scope=Scope(values=ORDINARY, layouts=("contiguous",), max_size=300),
    ways=ways,
    varied=("dtypes", "coinciding"),
    varied_budget=(0, 6, 150),
    needs=("eager",),
)
