"""A candidate on inputs that are only reserved, with a sample of each launch's programs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opwright.checks._gross import GrossBound
from opwright.checks._models import subject_of
from opwright.checks._trial import Trial
from opwright.checks._whole_run import watched_outputs
from opwright.core.call import Call
from opwright.core.cause import AT_FULL_SIZE
from opwright.core.verdict import PASS, Verdict
from opwright.execution.kernel_watch import KernelWatch
from opwright.gpu.sampling import PagedAllocation, Sampling
from opwright.graph.nodes import tensors_in
from opwright.subjects.reserving import KeepingInTorch, Reserving, coordinates, from_bits, tiled
from opwright.subjects.slots import with_leaves

_UNCOVERED = AT_FULL_SIZE.of(fault="its grid does not cover the output")
#: A slab repeats each of its values, and so each that rounding sends the other way at a step.
_BY_CHANCE = 0.02


@contextmanager
def reserving(sampling: Sampling, **options: int) -> Iterator[None]:
    with Reserving(sampling, **options), KeepingInTorch(sampling):
        yield


def tiled_call(sampling: Sampling, call: Call, slab: Mapping[int, Any], device: str) -> Call:
    """`call` has the whole inputs on the meta device. They are filled with the slab's, over and over."""
    leaves = {}
    for k, like in enumerate(call.leaves()):
        if isinstance(like, torch.Tensor) and like.shape == slab[k].shape and like.is_contiguous():
            leaves[k] = slab[k].to(device, copy=True)
        elif isinstance(like, torch.Tensor):
            like = torch.empty_like(like, dtype=slab[k].dtype)
            leaves[k] = sampling.reserve(like, device, tiled(like, slab[k]))
    return with_leaves(call, leaves)


def reserved_call(sampling: Sampling, call: Call, shapes: Mapping[int, Sequence[int]], device: str) -> Call:
    """With its tensors repeated to fill these shapes."""
    tiles = call.leaves()
    likes = {k: torch.empty(shape, dtype=tiles[k].dtype, device="meta") for k, shape in shapes.items()}
    return with_leaves(call, {k: sampling.reserve(like, device, tiled(like, tiles[k])) for k, like in likes.items()})


def run_sampled(trial: Trial, sampling: Sampling, candidate: Any, call: Call, seconds: float) -> list[torch.Tensor]:
    """Its outputs, and then its inputs. Raises `EarlyVerdict` and `Unjudged`."""
    executor, use = trial.executor, subject_of(trial).space.task.kernel_use
    watch = KernelWatch(use, trial.backend.device, executor.configuration, seconds, sampling)
    executor.watches.append(watch)
    with reserving(sampling):
        return [*watched_outputs(trial, watch, candidate, call), *tensors_in(call.leaves())]


@dataclass(frozen=True)
class Written:
    """A tensor that kernels have written to, and that fills its storage."""

    tensor: torch.Tensor
    allocation: PagedAllocation

    @staticmethod
    def of(sampling: Sampling, tensor: torch.Tensor) -> "Written | None":
        allocation = sampling.changed(tensor)
        is_whole = allocation is not None and tensor.numel() * tensor.itemsize == allocation.size
        return Written(tensor, allocation) if allocation and is_whole and tensor.itemsize <= 8 else None

    def coverage(self, position: int, expected: torch.Tensor | None) -> Verdict:
        """`expected` is the slab's. Elements that are to keep the value which they were made with need no program."""
        allocation, count = self.allocation, self.tensor.numel()
        if not allocation.most_written:
            return PASS
        most, contents = allocation.most_written // self.tensor.itemsize, allocation.contents
        if contents.is_empty:
            is_short = most < count and not allocation.is_stored(allocation.size - 1)
        else:
            is_known = contents.constant is not None and expected is not None
            is_short = is_known and most < 0.9 * count * float((expected.double() != contents.constant).double().mean())  # type: ignore[union-attr]
        detail = f"its programs write at most {most:,} of the {count:,} elements of output {position}"
        return Verdict("fail", _UNCOVERED, detail) if is_short else PASS

    def values(self, bound: GrossBound) -> tuple[Verdict, int]:
        """And how many were known. The bound is the slab's."""
        elements, bits = self.allocation.written_elements(self.tensor.itemsize)
        if not len(elements):
            return PASS, 0
        places, slab = coordinates(self.tensor, elements), bound.truth
        flat = np.ravel_multi_index(places, slab.shape, "wrap") if slab.ndim else np.zeros_like(elements)
        in_slab, answer = torch.from_numpy(flat), from_bits(bits, self.tensor.dtype)
        truth, wrong = slab.flatten()[in_slab], bound.wrong_elements(answer, in_slab)
        known = int(truth.double().isfinite().sum())
        if not wrong.any():
            return PASS, known
        first = int(wrong.byte().argmax())
        detail = f"{int(wrong.sum()):,} of the {len(wrong):,} elements that were computed are wrong. At "
        detail += (
            f"{[int(each[first]) for each in places]} it gives {answer[first].item():.6g} for {truth[first].item():.6g}"
        )
        return bound.verdict(answer[wrong], in_slab[wrong], _BY_CHANCE * len(wrong), detail), known


def fits_slab(answer: torch.Tensor, slab: torch.Tensor) -> bool:
    return answer.dtype == slab.dtype and answer.ndim == slab.ndim and 0 < slab.numel() <= math.prod(answer.shape)
