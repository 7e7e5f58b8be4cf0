"""Atomics, and the order that they give to programs."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.checked_memory import CheckedMemory, Mask
from opwright.gpu.triton.ir import Module, Operation
from opwright.gpu.triton.values import unsigned
from opwright.gpu.waiting import Scheduler

_UPDATES: dict[str, Any] = {"add": np.add, "fadd": np.add, "and": np.bitwise_and, "or": np.bitwise_or}
_UPDATES |= {"xor": np.bitwise_xor, "max": np.maximum, "min": np.minimum}
_ATOMICS = frozenset({"tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load"})
_POLLING_PTX = re.compile(r"\batom\.|\bld\.\S*(acquire|relaxed|volatile)")
_FENCE = re.compile(r"membar\.(gl|sys)|fence\.\S*(gpu|sys)")


def is_volatile(op: Operation) -> bool:
    return op.name == "tt.load" and op.attribute("isVolatile") == "true"


class Traits(NamedTuple):
    #: A program acts on what an atomic returns, as with a lock. Such programs run one at a time.
    communicates: bool
    #: Beside a fence, a relaxed atomic orders programs too.
    has_fence: bool
    has_open_loop: bool


@lru_cache(256)
def traits_of(module: Module) -> Traits:
    assembly = "\n".join(op.first_string for op in module.operations if op.name == "tt.elementwise_inline_asm")
    names = {op.name for op in module.operations}
    uses_atomic = any(op.is_used and (op.name in _ATOMICS or is_volatile(op)) for op in module.operations)
    communicates = uses_atomic or "tt.atomic_poll" in names or bool(_POLLING_PTX.search(assembly))
    return Traits(communicates, bool(_FENCE.search(assembly)), "scf.while" in names)


def _apply(kind: str, needs_old: bool, operands: list[np.ndarray], memory: np.ndarray, index: np.ndarray) -> Any:
    if kind in ("umax", "umin"):
        return _apply(kind[1:], needs_old, [unsigned(operands[0])], unsigned(memory), index).view(memory.dtype)
    old = memory[index]
    if (needs_old or kind in ("inc", "dec")) and len(index) > 1 and len(np.unique(index)) < len(index):
        # Elements with one address each see what the one before left.
        for k in range(len(index)):
            old[k] = _apply(kind, False, [each[k : k + 1] for each in operands], memory, index[k : k + 1])[0]
    elif kind == "cas":
        memory[index] = np.where(unsigned(old) == unsigned(operands[0]), operands[1], old)
    elif kind in ("exch", "write"):
        memory[index] = operands[0]
    elif kind == "inc":
        memory[index] = np.where(unsigned(old) >= unsigned(operands[0]), 0, old + 1)
    elif kind == "dec":
        memory[index] = np.where((old == 0) | (unsigned(old) > unsigned(operands[0])), operands[0], old - 1)
    else:
        _UPDATES[kind].at(memory, index, operands[0])
    return old


class Atomics:
    def __init__(self, memory: CheckedMemory, scheduler: Scheduler | None, traits: Traits) -> None:
        """There is a `scheduler` if programs run one at a time."""
        self._memory, self._scheduler, self._traits = memory, scheduler, traits

    def make(
        self, place: Place, kind: str, words: Collection[str], pointers: np.ndarray, mask: Mask, *operands: np.ndarray
    ) -> np.ndarray:
        """`words` have its semantics and its scope. The operand of a `read` only gives the type."""
        order, scheduler = self._memory.order, self._scheduler
        orders = scheduler is not None and "cta" not in words
        addresses = (pointers.ravel() if mask is None else pointers[mask]).tolist() if orders else []
        is_both = self._traits.has_fence or "acq_rel" in words
        if addresses and kind != "write" and (is_both or "acquire" in words or "volatile" in words):
            order.acquire(addresses)
        if kind == "read":
            # A look-back scan polls a word that a plain store fills. That orders nothing else, but is no fault itself.
            may_race = self._traits.has_open_loop and "volatile" in words
            return self._memory.load(place, pointers, mask, operands[0], may_race=may_race)

        def apply(given: list[np.ndarray], memory: np.ndarray, index: np.ndarray) -> np.ndarray:
            before = unsigned(memory)[index] if scheduler else None
            old = _apply(kind, scheduler is not None, given, memory, index)
            if scheduler and (unsigned(memory)[index] != before).any():
                scheduler.changes += 1
            return old

        reads = kind != "write" and (kind != "exch" or scheduler is not None)
        result = self._memory.update(place, pointers, mask, list(operands), apply, reads=reads)
        if addresses and (is_both or "release" in words):
            order.release(addresses)
        return result
