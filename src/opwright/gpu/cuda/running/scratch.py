"""A variable in shared memory, which each block has, or in local memory, which each thread has."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opwright.gpu.access import Place
from opwright.gpu.checkers.bounds import MISALIGNED, OUT_OF_BOUNDS
from opwright.gpu.checkers.unwritten import UNWRITTEN_READ
from opwright.gpu.cuda.running.lanes import ALL, Doubt, Lanes, chosen, widened
from opwright.gpu.faults import KernelFault
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.memory import Allocation, Region

_FULL = {size: np.ones(size, np.uint8).view(f"u{size}")[0] for size in (1, 2, 4, 8)}


def needed(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each element of a value that broadcasts, whether a running thread has it."""
    axes = tuple(k for k, size in enumerate(shape) if size == 1 < mask.shape[k])
    return np.broadcast_to(mask.any(axes, keepdims=True) if axes else mask, shape)


class Scratch:
    def __init__(self, name: str, size: int, lanes: Lanes, *, is_shared: bool) -> None:
        self.name, self.size, self.is_shared, self._lanes = name, size, is_shared, lanes
        shape = (lanes.shape[0], 1, 1, 1) if is_shared else lanes.shape
        self.pitch, self._rows = max(16, -(-size // 16) * 16), math.prod(shape)
        #: Where each thread's own copy starts.
        self.starts = np.arange(self._rows).reshape(shape) * self.pitch
        tensor = torch.from_numpy(data := np.zeros(self._rows * self.pitch, np.uint8))
        self._data, self._defined = data, np.zeros_like(data)
        self._defined.reshape(self._rows, -1)[:, size:] = 1
        self._is_complete: bool | None = False
        #: What made the undefined values that were stored in it, if any were.
        self._stored_doubt: Doubt | None = None
        #: Widened floats, by their places among the words, and which words hold one.
        self._wide: tuple[np.ndarray, np.ndarray] | None = None
        self.region = Region(name, tensor.view(torch.int32), Allocation(tensor, GuardedHeap()), self.pitch)

    def inside(self, place: Place, verb: str, offsets: np.ndarray, size: int) -> np.ndarray:
        """The same for the running threads, and something harmless for the others. `size` is of the whole access."""
        lanes = self._lanes
        if offsets.min() >= 0 and offsets.max() <= self.size - size and not np.bitwise_or.reduce(offsets, None) % size:
            return offsets
        is_bad = (offsets < 0) | (offsets > self.size - size) | (offsets % size != 0)
        if not (bad := is_bad & lanes.mask).any():
            return np.where(is_bad, 0, offsets)
        offset = int(lanes.whole(offsets).flat[lanes.whole(bad).argmax()])
        is_inside = 0 <= offset <= self.size - size
        remark = f"that is not aligned to {size} bytes" if is_inside else f"it has {self.size:,} bytes"
        detail = f"{lanes.first_of(bad)} {verb} {size} bytes at byte {offset} in `{place.source}`, and {remark}"
        raise KernelFault(
            MISALIGNED if is_inside else OUT_OF_BOUNDS,
            detail,
            kernel=lanes.kernel,
            verb=verb,
            argument=self.name,
            place=place,
        )

    def _taking(self, offsets: np.ndarray, size: int) -> Callable[[np.ndarray, int], np.ndarray]:
        """A function of an array of elements, and of which element of a vector is wanted."""
        index = offsets >> (size.bit_length() - 1)
        if self.is_shared and len(index) == 1:
            return lambda array, k: array.reshape(self._rows, -1).take(index[0] + k if k else index[0], 1)
        index = index + self.starts // size
        return lambda array, k: array[k:].take(index)

    def load(
        self, place: Place, offsets: np.ndarray, dtype: np.dtype, count: int
    ) -> list[tuple[np.ndarray, Doubt | None]]:
        size, take = dtype.itemsize, self._taking(offsets, dtype.itemsize)
        if self._is_complete is None:
            self._is_complete = bool(self._defined.all())
        results = []
        for k in range(count):
            values, doubt = take(self._data.view(dtype), k), None
            if self._wide and size == 4 and (is_wide := take(self._wide[1], k)).any():
                values = chosen(is_wide, take(self._wide[0], k), values)
            if not self._is_complete and (undefined := take(self._defined.view(f"u{size}"), k) != _FULL[size]).any():
                doubt = (self._stored_doubt or Doubt(ALL, UNWRITTEN_READ, self.name, place))._replace(lanes=undefined)
            results.append((values, doubt))
        return results

    def picked(self, values: np.ndarray) -> np.ndarray:
        lanes = self._lanes
        return lanes.whole(values).ravel() if lanes.mask is ALL else lanes.whole(values)[lanes.whole(lanes.mask)]

    def store(
        self, offsets: np.ndarray, values: list[np.ndarray], doubts: list[Doubt | None], size: int
    ) -> tuple[Any, Any]:
        """Gives the bits of each element before, and those that were stored."""
        index = self.picked((offsets + self.starts) >> (size.bit_length() - 1))
        data, defined, olds, news = self._data.view(f"u{size}"), self._defined.view(f"u{size}"), [], []
        for k, (each, doubt) in enumerate(zip(values, doubts, strict=True)):
            new = self.picked(each)
            if new.itemsize > size or self._wide:
                new = self._store_wide(index + k, new, size)
            # What is written over garbage always changes it.
            olds.append(np.where(defined[k:].take(index) == _FULL[size], data[k:].take(index), ~new.view(data.dtype)))
            news.append(new.view(data.dtype))
            data[k:][index] = news[-1]
            defined[k:][index] = _FULL[size] if doubt is None else np.where(self.picked(doubt.lanes), 0, _FULL[size])
            if doubt is not None:
                self._stored_doubt, self._is_complete = doubt, False
        self._is_complete = self._is_complete or None
        return np.stack(olds, -1).ravel(), np.stack(news, -1).ravel()

    def _store_wide(self, index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        self._wide = self._wide or (np.zeros(len(self._data) // 4), np.zeros(len(self._data) // 4, bool))
        self._wide[1][index * size // 4] = is_wide = values.itemsize > size
        if is_wide:
            self._wide[0][index] = values
        return values.astype(np.float32) if is_wide else values

    def update(
        self, place: Place, offsets: np.ndarray, given: list[np.ndarray], size: int, apply: Callable[..., Any]
    ) -> tuple[np.ndarray, Doubt | None]:
        """An atomic. It gives the old values. An element that was undefined stays so."""
        lanes, doubt = self._lanes, self.load(place, offsets, np.dtype(f"u{size}"), 1)[0][1]
        index, array = self.picked((offsets + self.starts) // size), self._data.view(given[0].dtype)
        if given[0].itemsize > size:
            self._store_wide(index[:0], given[0].ravel()[:0], size)
            assert self._wide is not None
            array, is_wide = self._wide
            array[index] = np.where(is_wide[index], array[index], widened(self._data.view(np.uint32)[index], None))
            is_wide[index] = True
        result = np.zeros(lanes.shape, given[0].dtype)
        result[lanes.whole(lanes.mask)] = apply(list(map(self.picked, given)), array, index)
        return result, doubt
