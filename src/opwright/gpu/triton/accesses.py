"""The operations of Triton's IR that touch memory: loads, stores, atomics and tensor descriptors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.triton import block_pointers
from opwright.gpu.triton.arithmetic import element_dtype, unsigned
from opwright.gpu.triton.block_pointers import BlockPointer
from opwright.gpu.triton.ir import Module, Operation

#: Which programs of the group are running, or None if all are.
Active = np.ndarray | None

_UPDATES: dict[str, Any] = {"add": np.add, "fadd": np.add, "and": np.bitwise_and, "or": np.bitwise_or}
_UPDATES |= {"xor": np.bitwise_xor, "max": np.maximum, "min": np.minimum, "umax": np.maximum, "umin": np.minimum}
_ATOMICS = frozenset({"tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load"})


def _is_volatile(op: Operation) -> bool:
    return op.name == "tt.load" and op.attribute("isVolatile") == "true"


def programs_communicate(module: Module) -> bool:
    """Whether a program acts on what an atomic returns, as with a lock. Such programs run one after another."""
    return any((op.name in _ATOMICS or _is_volatile(op)) and op.is_used for op in module.operations)


class Descriptor(NamedTuple):
    base: np.ndarray
    shape: Sequence[np.ndarray]
    strides: Sequence[np.ndarray]
    block: tuple[int, ...]
    padding: np.ndarray


def _apply_update(kind: str, needs_old: bool, operands: list[np.ndarray], memory: np.ndarray, index: np.ndarray) -> Any:
    if kind.startswith("u"):
        return _apply_update(kind[1:], needs_old, [unsigned(operands[0])], unsigned(memory), index).view(memory.dtype)
    old = memory[index]
    if needs_old and len(np.unique(index)) < len(index):
        # Elements with one address each see what the one before left.
        for k in range(len(index)):
            old[k] = _apply_update(kind, False, [each[k : k + 1] for each in operands], memory, index[k : k + 1])[0]
    elif kind == "cas":
        memory[index] = np.where(unsigned(old) == unsigned(operands[0]), operands[1], old)
    elif kind == "exch":
        memory[index] = operands[0]
    else:
        _UPDATES[kind].at(memory, index, operands[0])
    return old


class MemoryOperations:
    """Each handler takes an operation, the running programs and its operands."""

    def __init__(self, memory: CheckedMemory, *, in_order: bool) -> None:
        self._memory, self._in_order = memory, in_order
        self.handlers: dict[str, Callable[..., Any]] = {
            "tt.load": self._load,
            "tt.store": self._store,
            "tt.atomic_load": lambda op, active, pointers, mask=None: self._atomic(op, active, "read", pointers, mask),
            "tt.atomic_store": lambda op, active, *operands: self._exchange(op, active, "write", *operands),
            "tt.atomic_rmw": lambda op, active, *operands: self._exchange(op, active, op.words[0], *operands),
            "tt.atomic_cas": lambda op, active, pointers, *rest: self._atomic(op, active, "cas", pointers, None, *rest),
            "tt.make_tensor_ptr": block_pointers.make,
            "tt.advance": block_pointers.advance,
            "tt.make_tensor_descriptor": _make_descriptor,
            "tt.descriptor_load": self._load_block,
            "tt.descriptor_store": self._store_block,
            "tt.descriptor_reduce": self._update_block,
        }

    def _masked(self, pointers: np.ndarray, mask: Any, active: Active, programs: int) -> tuple[np.ndarray, Any]:
        if active is not None:
            running = active.reshape(-1, *[1] * (pointers.ndim - 1))
            mask = running if mask is None else mask & running
        shape = (max(programs, len(pointers), 1 if mask is None else len(mask)), *pointers.shape[1:])
        return np.broadcast_to(pointers, shape), None if mask is None or mask.all() else np.broadcast_to(mask, shape)

    def _load(self, op: Operation, active: Active, pointers: Any, mask: Any = None, other: Any = None) -> Any:
        if isinstance(pointers, BlockPointer):
            (pointers, mask), other = block_pointers.elements(op, pointers), block_pointers.padding(op)
        if self._in_order and _is_volatile(op):
            return self._atomic(op, active, "read", pointers, mask)
        # With no `other`, NVIDIA's GPUs give zero.
        other = np.zeros(1, element_dtype(op.types[0].element)) if other is None else other
        return self._memory.load(op.place, *self._masked(pointers, mask, active, len(other)), other, is_used=op.is_used)

    def _store(self, op: Operation, active: Active, pointers: Any, values: np.ndarray, mask: Any = None) -> None:
        if isinstance(pointers, BlockPointer):
            pointers, mask = block_pointers.elements(op, pointers)
        self._memory.store(op.place, *self._masked(pointers, mask, active, len(self._memory.order.segments)), values)

    def _exchange(self, op: Operation, active: Active, kind: str, pointers: Any, values: Any, mask: Any = None) -> Any:
        return self._atomic(op, active, kind, pointers, mask, values)

    def _atomic(self, op: Operation, active: Active, kind: str, pointers: Any, mask: Any, *operands: Any) -> np.ndarray:
        order = self._memory.order
        pointers, mask = self._masked(pointers, mask, active, len(order.segments))
        addresses = (pointers.ravel() if mask is None else pointers[mask]).tolist() if self._in_order else []
        if addresses and (_is_volatile(op) or {"acquire", "acq_rel"} & {*op.words}):
            order.acquire(addresses)
        if kind == "read":
            result = self._memory.load(op.place, pointers, mask, np.zeros(1, element_dtype(op.types[0].element)))
        else:
            apply = partial(_apply_update, "exch" if kind == "write" else kind, self._in_order)
            reads = kind != "write" and (kind != "exch" or self._in_order)
            result = self._memory.update(op.place, pointers, mask, list(operands), apply, reads=reads)
        if addresses and {"release", "acq_rel"} & {*op.words}:
            order.release(addresses)
        return result

    def _load_block(self, op: Operation, active: Active, descriptor: Descriptor, *starts: np.ndarray) -> np.ndarray:
        return self._load(op, active, *_block_pointers(descriptor, starts), descriptor.padding)

    def _store_block(self, op: Operation, active: Active, descriptor: Descriptor, *operands: np.ndarray) -> None:
        pointers, mask = _block_pointers(descriptor, operands[:-1])
        self._store(op, active, pointers, operands[-1], mask)

    def _update_block(self, op: Operation, active: Active, descriptor: Descriptor, *operands: np.ndarray) -> None:
        self._atomic(op, active, op.words[0], *_block_pointers(descriptor, operands[:-1]), operands[-1])


def _make_descriptor(op: Operation, active: Active, base: np.ndarray, *extents: np.ndarray) -> Descriptor:
    rank, kind = len(extents) // 2, op.types[-1]
    padding = np.full(1, np.nan if op.attribute("padding") in ("nan", "2") else 0, element_dtype(kind.element))
    return Descriptor(base, extents[:rank], extents[rank:], kind.shape, padding)


def _block_pointers(descriptor: Descriptor, starts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """What lies outside the descriptor's own shape is masked."""
    scalar = (-1, *[1] * len(starts))
    pointers, mask = descriptor.base.reshape(scalar), np.True_
    for steps, start, size, stride in zip(
        np.indices(descriptor.block, sparse=True), starts, descriptor.shape, descriptor.strides, strict=True
    ):
        index = start.reshape(scalar) + steps
        pointers = pointers + index * stride.reshape(scalar) * descriptor.padding.itemsize
        mask = mask & (index >= 0) & (index < size.reshape(scalar))
    return pointers, np.asarray(mask)
