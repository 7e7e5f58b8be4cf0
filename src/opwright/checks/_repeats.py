"""Answers that have passed already. Most configurations of an autotuned kernel give the very same bits."""

import hashlib
from collections.abc import Callable, Hashable, Sequence

import torch

from opwright.core.verdict import Verdict
from opwright.inputs.sample import Sample

#: Only those of the latest sample are kept.
_passes: list[tuple[Sample, dict[Hashable, Verdict]]] = []


def _digest(tensor: torch.Tensor) -> Hashable:
    data = (
        tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)
    )
    return tensor.shape, tensor.dtype, hashlib.sha256(data.numpy().data).digest()


def judged_once(
    sample: Sample, question: Hashable, answer: Sequence[torch.Tensor], judge: Callable[[], Verdict]
) -> Verdict:
    if not _passes or _passes[0][0] is not sample:
        _passes[:] = [(sample, {})]
    passes, key = _passes[0][1], (question, *map(_digest, answer))
    verdict = passes.get(key) or judge()
    if verdict.status == "pass":
        passes[key] = verdict
    return verdict
