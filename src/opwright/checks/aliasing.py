"""`aliasing`: no input is written to, and no memory is shared, unless the operator says so."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from opwright._torch import is_builtin, may_return_alias, shares_memory, whole_storage
from opwright.checks._baseline import needing_eager
from opwright.checks._check import ORDINARY, Check
from opwright.checks._schemas import SchemaViolation, SchemaWatch
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, Mismatch, Verdict, first_problem
from opwright.execution.executor import Outcome
from opwright.execution.program import Program, arguments, flatten, returning
from opwright.inputs.choices import Scope
from opwright.judge.arrays import same, to_array
from opwright.judge.mismatch import wrong_elements

_INPUT_MODIFIED = Cause("input_modified", "the input {name} is modified")
_WRITE_BESIDE_INPUT = Cause("write_beside_input", "memory beside the input {name} is modified")
_SCHEMA_BROKEN = Cause("schema_broken", "{op} writes to or returns an argument, and its schema does not say so")


def _sharing(cause: Cause, first: str, second: str, actual: bool) -> Verdict:
    probe = f"{first}.untyped_storage().data_ptr() == {second}.untyped_storage().data_ptr()"
    return Verdict("fail", cause, f"{first} and {second}", Mismatch(probe, actual, not actual))


def _writes(
    trial: Trial, names: Sequence[str], before: Sequence[torch.Tensor], after: Sequence[torch.Tensor]
) -> Iterator[Verdict]:
    for name, old, new in zip(names, before, after, strict=True):
        if name in trial.recipe.mutated:
            continue
        if old.shape != new.shape:
            yield Verdict(
                "fail",
                Cause("input_resized", "an input is resized"),
                name,
                Mismatch(f"list({name}.shape)", list(new.shape), list(old.shape)),
            )
        views = [(_INPUT_MODIFIED.of(name=name), name, old, trial.backend.fetch(new))]
        if trial.backend.strided:
            memory = whole_storage(old)
            probe = f"{name}.as_strided([{len(memory)}], [1], 0)"
            views.append((_WRITE_BESIDE_INPUT.of(name=name), probe, memory, trial.backend.fetch(whole_storage(new))))
        for cause, probe, expected, actual in views:
            wrong = ~same(to_array(actual), to_array(expected))
            if wrong.any():
                yield wrong_elements(probe, to_array(actual), to_array(expected), wrong, cause=cause)


def _shares(trial: Trial, outcome: Outcome) -> Iterator[Verdict]:
    count = len(trial.baseline.outputs) - len(trial.recipe.mutated)
    if len(outcome.raw) != len(trial.baseline.outputs):
        return
    eager_inputs = trial.sample.fresh()
    with needing_eager("make this call"), trial.executor.running_oracle(trial.op):
        eager = flatten(trial.recipe.bind(eager_inputs).apply(trial.baseline.function))
    may_view = trial.op.view or may_return_alias(trial.op.fn)
    for k, (i, name) in itertools.product(range(count), enumerate(trial.recipe.names)):
        shares, eager_shares = (
            shares_memory(outcome.raw[k], outcome.placed[i]),
            shares_memory(eager[k], eager_inputs[i]),
        )
        allowed = eager_shares and (may_view or name in trial.recipe.mutated or not trial.baseline.is_under_test)
        if shares and not allowed:
            yield _sharing(
                Cause("output_aliases_input", "an output shares memory with an input"), f"out[{k}]", name, True
            )
        if eager_shares and may_view and not shares and trial.executor.impl is None and eager[k] is not eager_inputs[i]:
            yield _sharing(Cause("view_is_copy", "a view is a copy"), f"out[{k}]", name, False)
    for j, k in itertools.combinations(range(count), 2):
        allowed = shares_memory(eager[j], eager[k]) and not (
            trial.baseline.is_under_test and not is_builtin(trial.subject) and not may_view
        )
        if shares_memory(outcome.raw[j], outcome.raw[k]) and not allowed:
            yield _sharing(Cause("outputs_alias", "two outputs share memory"), f"out[{j}]", f"out[{k}]", True)


def _reuse(trial: Trial) -> Iterator[Verdict]:
    """A kernel that hands out one buffer twice overwrites its earlier answer."""
    copies = ", ".join(f"{name}.clone()" for name in trial.recipe.names)
    twice = trial.program.wrapped("twice", (), [f"return [f({copies})[0], f({copies})[0]]"])
    if trial.baseline.outputs and shares_memory(*trial.run(twice, trial.sample.fresh(contiguous=True)).raw):
        yield _sharing(Cause("buffer_reused", "two calls return the same memory"), "out[0]", "out[1]", True)


def _violation_alone(trial: Trial, violation: SchemaViolation) -> Verdict:
    """Make the offending inner call by itself, so that the report and the script show just that."""
    tensors: dict[str, torch.Tensor] = {}

    class Name(str):
        __repr__ = str.__str__

    def name(leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        tensors[f"a{len(tensors)}"] = trial.backend.fetch(leaf)
        return Name(f"a{len(tensors) - 1}")

    expression = f"torch.ops.{violation.op}({', '.join(arguments(violation.call.map(name), None))})"
    like = violation.call.map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf).apply(violation.op)
    program = Program(tuple(tensors), tuple(returning(expression, like)), {"op": trial.subject})
    outcome = trial.run(program, [tensor.clone() for tensor in tensors.values()])
    sharing = (
        _sharing(_SCHEMA_BROKEN, f"out[{k}]", name, True)
        for (k, out), (name, placed) in itertools.product(
            enumerate(outcome.raw), zip(tensors, outcome.placed, strict=True)
        )
        if shares_memory(out, placed)
    )
    verdict = first_problem(
        itertools.chain(_writes(trial, list(tensors), list(tensors.values()), outcome.placed), sharing)
    )
    if not verdict.failed:
        return PASS
    return replace(verdict, cause=_SCHEMA_BROKEN.of(op=str(violation.op)))


def _schemas(trial: Trial) -> Iterator[Verdict]:
    watch = SchemaWatch(declared_written=bool(trial.recipe.mutated))
    program = trial.program.wrapped("watched", (), ["with watch:", f"    return f({', '.join(trial.recipe.names)})"])
    trial.run(replace(program, names={**program.names, "watch": watch}), trial.sample.fresh(contiguous=True))
    if watch.violation is not None:
        yield _violation_alone(trial, watch.violation)


def run(trial: Trial) -> Verdict:
    outcome = trial.run(trial.program, trial.sample.fresh())
    capabilities = trial.backend.capabilities
    faults = [_writes(trial, trial.recipe.names, trial.sample.fresh(), outcome.placed)]
    if "views" in capabilities:
        faults += [_shares(trial, outcome), _reuse(trial)]
    if "dispatch" in capabilities and trial.backend.device == "cpu":
        faults.append(_schemas(trial))
    return first_problem(itertools.chain(*faults))


SPEC = CheckSpec("aliasing", order=40, uses_transforms=True, form_only=True)
CHECK = Check(SPEC, run, budget=(6, 30, 1000), scope=Scope(values=ORDINARY, max_size=1100), needs=("mutation",))
