"""Global memory for a launch whose float32 tensors have been widened to float64. Its accesses were checked before."""

from collections.abc import Iterator, Sequence

import numpy as np

from opwright.gpu.atomics import apply_atomic
from opwright.gpu.cuda.running.lanes import Lanes, chosen, widened
from opwright.gpu.cuda.running.spaces import Reference
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.memory import FIRST_RANGE, RANGE_BITS, AddressSpace, typed


class WideGlobal:
    def __init__(self, lanes: Lanes, arrays: Sequence[tuple[np.ndarray, bool]]) -> None:
        """For each region: its bytes, and whether they hold a float64 for each float32."""
        self._lanes, self._arrays = lanes, arrays

    def _parts(self, reference: Reference, pointers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each region that is touched: its elements, the threads that touch it, and the index of each."""
        pointers, running = self._lanes.whole(pointers), self._lanes.whole(self._lanes.mask)
        numbers, size = pointers >> RANGE_BITS, reference.dtype.itemsize
        used = numbers[running]
        for number in [int(used[0])] if used.min() == used.max() else np.unique(used).tolist():
            if not 0 <= number - FIRST_RANGE < len(self._arrays):
                raise CannotSimulate("an address that was read from memory has no meaning in float64")
            data, is_wide = self._arrays[number - FIRST_RANGE]
            if is_wide and size != 4:
                raise CannotSimulate(
                    f"the bits that are moved at {reference.place} would mean something else in float64"
                )
            mask = running & (numbers == number)
            elements = typed(data, np.dtype(np.float64) if is_wide else reference.dtype)
            yield elements, mask, (pointers[mask] - AddressSpace.origin(number)) // size

    def load(self, reference: Reference, base: np.ndarray, offset: int) -> list[np.ndarray]:
        results = [np.zeros((1, 1, 1, 1), reference.dtype)] * reference.count
        for elements, mask, index in self._parts(reference, base + offset):
            for k in range(reference.count):
                values = np.zeros(mask.shape, elements.dtype)
                values[mask] = elements[index + k]
                results[k] = chosen(mask, values, results[k])
        return results

    def _as(self, values: np.ndarray, mask: np.ndarray, dtype: np.dtype) -> np.ndarray:
        picked = self._lanes.whole(values)[mask]
        if picked.itemsize == dtype.itemsize:
            return picked.view(dtype)
        return widened(picked, None) if picked.itemsize < dtype.itemsize else picked.astype(np.float32).view(dtype)

    def store(self, reference: Reference, pointers: np.ndarray, values: list[np.ndarray]) -> None:
        for elements, mask, index in self._parts(reference, pointers):
            for k, each in enumerate(values):
                elements[index + k] = self._as(each, mask, elements.dtype)

    def update(self, reference: Reference, kind: str, pointers: np.ndarray, given: list[np.ndarray]) -> np.ndarray:
        result = np.zeros((1, 1, 1, 1), reference.dtype)
        for elements, mask, index in self._parts(reference, pointers):
            if elements.itemsize > reference.dtype.itemsize and reference.dtype.kind != "f":
                raise CannotSimulate(f"the atomic at {reference.place} works on the bits of a float32")
            old = np.zeros(mask.shape, elements.dtype)
            old[mask] = apply_atomic(
                kind, True, [self._as(each, mask, elements.dtype) for each in given], elements, index
            )
            result = chosen(mask, old, result)
        return result
