"""The operations of Triton's IR that touch memory: loads, stores, atomics and tensor descriptors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.gpu.atomics import Atomics
from opwright.gpu.checked_memory import CheckedMemory, Mask
from opwright.gpu.triton import descriptors
from opwright.gpu.triton.atomics import is_volatile
from opwright.gpu.triton.descriptors import Window
from opwright.gpu.triton.hardware import Hardware
from opwright.gpu.triton.hints import suits_vectors
from opwright.gpu.triton.ir import Operation
from opwright.gpu.triton.undefined import Doubt, Doubtful, Grade, Uses, in_doubt, on_both, plain
from opwright.gpu.triton.values import Active, by_program, element_dtype, live_lanes, whole
from opwright.gpu.waiting import Scheduler


def _is_from_hint(x: Any) -> bool:
    return type(x) is Doubtful and x.doubt.grade == Grade.FALSE_HINT


class MemoryOperations:
    """Each handler takes an operation, the running programs and its operands."""

    def __init__(
        self, memory: CheckedMemory, atomics: Atomics, uses: Uses, scheduler: Scheduler | None, hardware: Hardware
    ) -> None:
        self._memory, self._atomics, self._uses = memory, atomics, uses
        self._scheduler, self._has_tma, self._vector_width = scheduler, hardware.has_tma, hardware.vector_width
        self.handlers: dict[str, Callable[..., Any]] = {
            "tt.load": self._load,
            "tt.store": self._store,
            "tt.atomic_load": self._atomic_load,
            "tt.atomic_store": lambda op, active, *operands: self._exchange(op, active, "write", *operands),
            "tt.atomic_rmw": lambda op, active, *operands: self._exchange(op, active, op.words[0], *operands),
            "tt.atomic_cas": lambda op, active, pointers, *rest: self._atomic(op, active, "cas", pointers, None, *rest),
            "tt.atomic_poll": self._poll,
            "tt.make_tensor_ptr": lambda op, active, *rest: descriptors.make_block_pointer(
                op, *self._used(op, active, rest)
            ),
            "tt.advance": lambda op, active, *rest: descriptors.advanced(*self._used(op, active, rest)),
            "tt.make_tensor_descriptor": self._make_descriptor,
            **dict.fromkeys(("tt.descriptor_load", "tt.descriptor_gather"), self._load_block),
            **dict.fromkeys(("tt.descriptor_store", "tt.descriptor_scatter"), self._store_block),
            "tt.descriptor_reduce": self._update_block,
        }

    def _trusted(self, op: Operation, block: tuple[int, ...], pointers: Any, live: np.ndarray | None) -> Any:
        """Without their doubt, if that is a false hint which this access does not rely on."""
        if type(pointers) is not Doubtful or not pointers.doubt.is_of_address:
            return pointers
        width, itemsize = self._vector_width(op.place), element_dtype(op.types[0].element).itemsize
        return (
            pointers.value if width and suits_vectors(whole(pointers.value, block), live, itemsize, width) else pointers
        )

    def _used(self, op: Operation, active: Active, scalars: Any) -> list[Any]:
        return self._uses.of_all(scalars, active, op.place)

    def _lanes(
        self, op: Operation, active: Active, block: tuple[int, ...], pointers: Any, mask: Any, programs: int
    ) -> tuple[np.ndarray, Mask]:
        """The pointers and their mask, each with every element."""
        if type(mask) is Doubtful:
            # A hint changes no comparison, only the address that the hardware uses.
            mask = (
                mask.value
                if _is_from_hint(mask)
                else self._uses.of(mask, live_lanes(active, None, len(block)), op.place)
            )
        live = live_lanes(active, mask, len(block))
        pointers = self._trusted(op, block, pointers, live)
        pointers = whole(
            self._uses.of(pointers, live, op.place), block, max(programs, 1 if live is None else len(live))
        )
        return pointers, None if live is None else whole(live, block, len(pointers))

    def _read(self, op: Operation, active: Active, block: tuple[int, ...], pointers: Any, mask: Any, other: Any) -> Any:
        if type(pointers) is Doubtful:
            pointers = self._trusted(op, block, pointers, live_lanes(active, plain(mask), len(block)))
        trusted = plain(pointers) if _is_from_hint(pointers) or not op.is_used else pointers
        lanes = self._lanes(op, active, block, trusted, mask, len(plain(other)))
        result = self._memory.load(op.place, *lanes, plain(other), is_used=op.is_used)
        if _is_from_hint(pointers):
            return in_doubt(result, pointers.lanes if lanes[1] is None else pointers.lanes & lanes[1], pointers.doubt)
        if type(other) is Doubtful and mask is not None:
            return on_both(np.where, plain(mask), result, other)
        return result

    def _load(self, op: Operation, active: Active, pointers: Any, mask: Any = None, other: Any = None) -> Any:
        kind = op.types[0]
        if isinstance(pointers, Window):
            indices, other = (
                descriptors.block_indices(pointers, kind.shape),
                descriptors.padding_of(op.attribute("padding"), kind),
            )
            pointers, mask = descriptors.elements(pointers, indices, descriptors.checked_dimensions(op))
        if self._scheduler and is_volatile(op):
            return self._atomic_load(op, active, pointers, mask)
        if other is not None:
            return self._read(op, active, kind.shape, pointers, mask, other)
        result = self._read(op, active, kind.shape, pointers, mask, np.zeros(1, element_dtype(kind.element)))
        if mask is None or type(result) is Doubtful or not self._uses.wants_to_know_of(op.place):
            return result
        return in_doubt(result, ~plain(mask), Doubt(Grade.ZERO_IN_PRACTICE, "a masked load", op.place))

    def _write(
        self, op: Operation, active: Active, block: tuple[int, ...], pointers: Any, mask: Any, values: Any
    ) -> None:
        pointers, live = self._lanes(op, active, block, pointers, mask, len(self._memory.order.segments))
        self._memory.store(op.place, pointers, live, self._uses.of(values, live, op.place))
        if self._scheduler:
            self._scheduler.changes += 1

    def _store(self, op: Operation, active: Active, pointers: Any, values: Any, mask: Any = None) -> None:
        block = op.types[0].shape
        if isinstance(pointers, Window):
            indices = descriptors.block_indices(pointers, block)
            pointers, mask = descriptors.elements(pointers, indices, descriptors.checked_dimensions(op))
        self._write(op, active, block, pointers, mask, values)

    def _atomic(self, op: Operation, active: Active, kind: str, pointers: Any, mask: Any, *operands: Any) -> np.ndarray:
        pointers, live = self._lanes(op, active, op.types[0].shape, pointers, mask, len(self._memory.order.segments))
        words = ["volatile"] if is_volatile(op) else op.words
        return self._atomics.make(op.place, kind, words, pointers, live, *self._uses.of_all(operands, live, op.place))

    def _atomic_load(self, op: Operation, active: Active, pointers: Any, mask: Any = None) -> np.ndarray:
        return self._atomic(op, active, "read", pointers, mask, np.zeros(1, element_dtype(op.types[0].element)))

    def _exchange(self, op: Operation, active: Active, kind: str, pointers: Any, values: Any, mask: Any = None) -> Any:
        return self._atomic(op, active, kind, pointers, mask, values)

    def _poll(self, op: Operation, active: Active, pointers: Any, expected: Any, timeout: Any = None) -> np.ndarray:
        assert self._scheduler
        seen = self._atomic_load(op, active, pointers) == plain(expected)
        while not seen.all():
            changes = self._scheduler.changes
            self._scheduler.wait(op.place, changes, gives_up=timeout is not None)
            if self._scheduler.changes == changes:
                break
            seen = seen | (self._atomic_load(op, active, pointers, ~seen) == plain(expected))
        return seen

    def _make_descriptor(self, op: Operation, active: Active, *operands: Any) -> Window:
        base, *extents = self._used(op, active, operands)
        window = descriptors.make_descriptor(
            base, extents, descriptors.padding_of(op.attribute("padding"), op.types[-1])
        )
        if self._has_tma:
            descriptors.require_alignment(self._memory.kernel, op, active, window, np.zeros(1))
        return window

    def _block(self, op: Operation, active: Active, window: Window, starts: Any) -> tuple[tuple[int, ...], Any, Any]:
        """The shape, the pointers and the mask. A gather or a scatter starts with the rows that it takes."""
        block, last = op.types[-1].shape, self._uses.of(starts[-1], active, op.place)
        if self._has_tma:
            descriptors.require_alignment(self._memory.kernel, op, active, window, last)
        if op.name in ("tt.descriptor_gather", "tt.descriptor_scatter"):
            rows = self._uses.of(starts[0], live_lanes(active, None, 1), op.place)
            indices = [rows[:, :, None].astype(np.int64), by_program(last, 2) + np.arange(block[1])]
        else:
            indices = descriptors.block_indices(descriptors.advanced(window, *self._used(op, active, starts)), block)
        return block, *descriptors.elements(window, indices, range(len(block)))

    def _load_block(self, op: Operation, active: Active, window: Window, *starts: Any) -> Any:
        block, pointers, mask = self._block(op, active, window, starts)
        return self._read(op, active, block, pointers, mask, by_program(window.padding, len(block)))

    def _store_block(self, op: Operation, active: Active, window: Window, *operands: Any) -> None:
        self._write(op, active, *self._block(op, active, window, operands[:-1]), operands[-1])

    def _update_block(self, op: Operation, active: Active, window: Window, *operands: Any) -> None:
        _, pointers, mask = self._block(op, active, window, operands[:-1])
        is_unsigned = op.words[0] in ("max", "min") and op.types[0].element.startswith("u")
        self._atomic(op, active, f"u{op.words[0]}" if is_unsigned else op.words[0], pointers, mask, operands[-1])
