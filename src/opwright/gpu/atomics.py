"""Atomics, and the order that they give to programs."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.checked_memory import CheckedMemory, Mask
from opwright.gpu.memory import unsigned
from opwright.gpu.waiting import Scheduler

_UPDATES: dict[str, Any] = {"add": np.add, "fadd": np.add, "and": np.bitwise_and, "or": np.bitwise_or}
_UPDATES |= {"xor": np.bitwise_xor, "max": np.maximum, "min": np.minimum}


class Traits(NamedTuple):
    #: A program acts on what an atomic returns, as with a lock. Such programs run one at a time.
    communicates: bool
    #: Beside a fence, a relaxed atomic orders programs too.
    has_fence: bool
    has_open_loop: bool
    #: What some atomic returns is used.
    uses_old_values: bool


def _in_turns(kind: str, operands: list[np.ndarray], memory: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Elements with one address each see what the one before left. The first at every address go together."""
    order = np.argsort(index, kind="stable")
    is_first = np.concatenate([[True], index[order][1:] != index[order][:-1]])
    starts, old = np.flatnonzero(is_first), memory[index]
    lengths = np.diff(starts, append=len(index))
    if kind == "add" and memory.dtype.kind in "iu":
        before = np.cumsum(operands[0][order], dtype=memory.dtype) - operands[0][order]
        old[order] += before - before[starts].repeat(lengths)
        np.add.at(memory, index, operands[0])
        return old
    turn = 0
    while len(starts):
        own = order[starts + turn]
        old[own] = apply_atomic(kind, False, [each[own] for each in operands], memory, index[own])
        turn += 1
        if kind == "cas" and not _may_still_swap(
            operands[0], memory, index, rest := order[_from(starts, lengths, turn)]
        ):
            old[rest] = memory[index[rest]]
            break
        starts, lengths = starts[lengths > turn], lengths[lengths > turn]
    return old


def _from(starts: np.ndarray, lengths: np.ndarray, turn: int) -> np.ndarray:
    """The positions in these runs, from that turn on."""
    left = lengths - turn
    return np.arange(left.sum()) + (starts + turn - (np.cumsum(left) - left)).repeat(left)


def _may_still_swap(expected: np.ndarray, memory: np.ndarray, index: np.ndarray, rest: np.ndarray) -> bool:
    return bool((unsigned(memory[index[rest]]) == unsigned(expected[rest])).any())


def apply_atomic(kind: str, needs_old: bool, operands: list[np.ndarray], memory: np.ndarray, index: np.ndarray) -> Any:
    if kind in ("umax", "umin"):
        return apply_atomic(kind[1:], needs_old, [unsigned(operands[0])], unsigned(memory), index).view(memory.dtype)
    old = memory[index]
    if (needs_old or kind in ("inc", "dec", "cas")) and len(index) > 1 and len(np.unique(index)) < len(index):
        old = _in_turns(kind, operands, memory, index)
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

    def note_store(self) -> None:
        """A program that polls may be waiting for a plain store."""
        if self._scheduler:
            self._scheduler.changes += 1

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
            old = apply_atomic(kind, self._traits.uses_old_values, given, memory, index)
            if scheduler and (unsigned(memory)[index] != before).any():
                scheduler.changes += 1
            return old

        reads = kind != "write" and (kind != "exch" or self._traits.uses_old_values)
        result = self._memory.update(place, pointers, mask, list(operands), apply, reads=reads)
        if addresses and (is_both or "release" in words):
            order.release(addresses)
        return result
