"""Judging the result of one call that has been made already, in the caller's own process."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opwright.core.call import Call
from opwright.core.errors import UsageError
from opwright.core.verdict import Verdict
from opwright.judge.base import same_structure
from opwright.judge.chain import Effort
from opwright.judge.comparison import Answer, Reference, compare, record_reference, with_uncompared
from opwright.subjects.structure import flatten, outline
from opwright.subjects.task import require_dense, tensors_of


def _on_cpu(leaf: Any) -> Any:
    return leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf


class _OnCopies:
    """Calls a reference on the CPU, on copies of itself and of its arguments."""

    def __init__(self, reference: Callable[..., Any], call: Call) -> None:
        self._reference, self._call = reference, call.map(_on_cpu)
        self.inputs = tensors_of(self._call)
        #: Of the first call's result.
        self.outline: dict[str, str] = {}
        self.labels: list[str] = []

    def prepared(self, *, is_wide: bool = False) -> Callable[..., list[torch.Tensor]]:
        model = self._reference
        if isinstance(model, torch.nn.Module):
            model = copy.deepcopy(model).cpu()
            model = model.double() if is_wide else model

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = iter(tensors)
            call = self._call.map(lambda leaf: next(given).clone() if isinstance(leaf, torch.Tensor) else leaf)
            results = flatten(result := call.apply(model))
            if not self.outline:
                self.outline, self.labels = outline(result), [path and f"result{path}" for path in results]
            return [each.detach() for each in results.values()]

        return function

    def on_others(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        has_wide, had_wide = (any(each.dtype == torch.float64 for each in some) for some in (tensors, self.inputs))
        return self.prepared(is_wide=has_wide and not had_wide)(*tensors)


def judge_call(actual: Any, function: Callable[..., Any], call: Call) -> Verdict:
    require_dense(call)
    copies = _OnCopies(function, call)
    reference = Reference(
        copies.prepared(), lambda: copies.inputs, copies.on_others, lambda _: copies.labels, proof="each"
    )
    # The caller's random numbers go on as if this had not been called.
    with torch.random.fork_rng(devices=[]):
        recorded = record_reference(reference)
        if not recorded.eager:
            raise UsageError("the reference returns no tensor or number")
        values = list(map(_on_cpu, flatten(actual).values()))
        answer = Answer(values, same_structure=lambda: same_structure("", outline(actual), copies.outline))
        return with_uncompared(compare(recorded, answer, Effort(np.random.default_rng(0))), copies.outline)
