"""Extents that only the kernel ties: two inputs have one shape in the example, and it counts on that.

The reference may let a value's head be longer than a key's. A kernel that never looks at the difference leaves its
memory when one is the shorter. One that does look, and is then wrong, has a fault.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

from opwright.checks._models import subject_of
from opwright.checks._trial import Trial
from opwright.core.cause import MEMORY_FAULTS
from opwright.core.verdict import Verdict
from opwright.inputs.choices import Rejected
from opwright.judge.mismatch import has_values
from opwright.subjects.space import InputSpace
from opwright.subjects.subject import Subject

Judge = Callable[[Trial], Verdict]

_is_tied: WeakKeyDictionary[Subject, dict[tuple[str, str], bool]] = WeakKeyDictionary()


def _twins(space: InputSpace) -> Iterator[tuple[str, str]]:
    """A square tensor is left out, since to confuse its two extents is a fault."""
    places = {
        name: {
            (shape, slot.dim)
            for slot in extent.slots
            if slot.kind == "tensor" and (shape := space.probe.shape(slot.position, {})).count(extent.size) == 1
        }
        for name, extent in space.form.extents.items()
    }
    return ((first, second) for first, second in itertools.combinations(places, 2) if places[first] & places[second])


def _counts_on_equality(trial: Trial, twins: tuple[str, str], judge: Judge) -> bool:
    size = subject_of(trial).space.form.extents[twins[0]].size
    dtype = {name: label for name, label in trial.recipe.case.params.items() if name == "dtype"}
    for name, other in itertools.product(twins, (size // 2 or 2, 2 * size)):
        with suppress(Rejected):
            verdict = judge(trial.of_case({**dtype, name: str(other)}))
            if (
                verdict.status == "error"
                or verdict.cause.code in MEMORY_FAULTS
                or (verdict.failed and not has_values(verdict))
            ):
                return True
    return False


def with_twins_tied(trial: Trial, judge: Judge) -> tuple[Mapping[str, str], list[str]] | None:
    """For a failing case that has such extents apart: its parameters with them equal, and limits that say so."""
    subject, params = subject_of(trial), dict(trial.recipe.case.params)
    if subject.axis(trial.recipe) not in ("sizes", "empty") or subject.space.task.declared:
        return None
    if not subject.space.task.kernel_use.has_kernel:
        return None
    known, limits, has_tried = _is_tied.setdefault(subject, {}), [], False
    for twins in _twins(subject.space):
        labels = [params.get(name) for name in twins]
        if labels[0] == labels[1]:
            continue
        if twins not in known:
            known[twins], has_tried = _counts_on_equality(trial, twins, judge), True
        if known[twins]:
            params |= dict.fromkeys(twins, max(filter(None, labels), key=int))
            limits.append(f"it counts on {twins[0]} and {twins[1]} being equal, and does not check that")
    if has_tried and not limits:
        judge(trial)  # A script quotes the latest run.
    return (params, limits) if limits else None
