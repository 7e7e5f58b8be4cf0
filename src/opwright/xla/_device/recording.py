"""Calls on the device are recorded, and run as one program when `sync` is called or a value is read."""

import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from opwright.xla import _metrics as metrics
from opwright.xla._crossing import default_device
from opwright.xla._device.geometry import Geometry, read, written
from opwright.xla._device.memory import Call, Function, Memory, Read, Value, View, Write, memory_of
from opwright.xla._nodes import base_name
from opwright.xla._notices import MOST_COMPILES, announce_recompiles
from opwright.xla._table import LOWERINGS, Out, jax_dtype

#: Seeds the random operators on the device. `torch.manual_seed` reaches it.
GENERATOR = torch.Generator()
_MOST_PROGRAMS = 256
#: A loop that never syncs must not record for ever.
_MOST_CALLS = 50_000
_LOCK = threading.RLock()
_PENDING: "weakref.WeakSet[Memory]" = weakref.WeakSet()

#: Where a step's array comes from: an input by its number, a result by its step and position, or nowhere.
_Source = int | tuple[int, int] | None


class _Step(NamedTuple):
    function: Function
    reads: tuple[tuple[_Source, Geometry | View], ...]
    writes: tuple[tuple[_Source, int, Geometry], ...]
    number_count: int


class _Key(NamedTuple):
    """All that a program depends on."""

    steps: tuple[_Step, ...]
    inputs: tuple[tuple[tuple[int, ...], Any], ...]
    outputs: tuple[_Source, ...]
    #: The inputs that no tensor holds any more, whose buffers the results may take.
    spare: tuple[int, ...]
    device: Any


def _accessed(block: Any, access: Geometry | View) -> Any:
    if isinstance(access, Geometry):
        return read(block, access)
    shape, dtype = access.geometry.shape, jax_dtype(access.geometry.dtype)
    with jax.named_scope(f"aten.{base_name(access.op)}"):
        return LOWERINGS[access.op](Out(shape, dtype), _accessed(block, access.base), *access.args)


def _views_in(access: Geometry | View) -> Iterator[str]:
    while isinstance(access, View):
        yield f"xla::{base_name(access.op)}"
        access = access.base


class _Program:
    def __init__(self, key: _Key) -> None:
        self.faults = [fault for step in key.steps for fault in step.function.faults]
        self.counts = sum((step.function.counts for step in key.steps), Counter[str]())
        self.counts.update(name for step in key.steps for _, access in step.reads for name in _views_in(access))

        def function(seeds: Any, numbers: Any, *inputs: Any) -> tuple[list[Any], Any]:
            arrays: dict[_Source, Any] = {None: None, **dict(enumerate(inputs))}
            flags, used = [jnp.zeros(0, bool)], 0
            for position, step in enumerate(key.steps):
                operands = [_accessed(arrays[source], access) for source, access in step.reads]
                operands += [numbers[used + k] for k in range(step.number_count)]
                used += step.number_count
                results, own = step.function.apply(
                    seeds[position] if step.function.is_random else np.zeros(2, np.uint32), *operands
                )
                if step.function.faults:
                    flags.append(own)
                for k, ((source, size, geometry), result) in enumerate(zip(step.writes, results, strict=True)):
                    arrays[position, k] = written(arrays[source], size, geometry, result)
            return [arrays[source] for source in key.outputs], jnp.concatenate(flags)

        forms = [((len(key.steps), 2), np.uint32), ((sum(step.number_count for step in key.steps),), np.float64)]
        examples = [jax.ShapeDtypeStruct(*form) for form in (*forms, *key.inputs)]
        # JAX warns of a donation that no result fits.
        wanted = Counter((each.shape, each.dtype) for each in jax.jit(function).eval_shape(*examples)[0])
        self.donated = []
        for index in key.spare:
            if wanted[key.inputs[index]] > 0:
                wanted[key.inputs[index]] -= 1
                self.donated.append(index + 2)
        self.lowered = jax.jit(function, donate_argnums=self.donated, keep_unused=True).lower(*examples)
        self.compiled = self.lowered.compile()


class _Programs:
    def __init__(self) -> None:
        self.by_key: dict[_Key, _Program] = {}
        self.recorded = self._misses = 0
        self._has_warned = False

    def get(self, key: _Key) -> _Program:
        if found := self.by_key.get(key):
            metrics.count_event("cache hits")
            self._misses = 0
            return found
        alike = next((each for each in reversed(self.by_key) if len(each.steps) == len(key.steps)), None)
        # A single call is as often a copy to the host as a step of a loop.
        self._misses += alike is not None and len(key.steps) > 1
        if alike and self._misses == MOST_COMPILES and not self._has_warned:
            self._has_warned = True
            announce_recompiles("a step", _difference(alike, key))
        if len(self.by_key) >= _MOST_PROGRAMS:
            del self.by_key[next(iter(self.by_key))]
        with metrics.timed("compiles"):
            found = self.by_key[key] = _Program(key)
        return found


_PROGRAMS = _Programs()


def _shapes_in(step: _Step) -> list[list[int]]:
    read_from = (access.geometry if isinstance(access, View) else access for _, access in step.reads)
    return [list(each.shape) for each in (*read_from, *(geometry for *_, geometry in step.writes))]


def _difference(old: _Key, new: _Key) -> str:
    for before, after in zip(old.steps, new.steps, strict=True):
        if before != after:
            name = next(iter(after.function.counts), "a copy")
            shapes = _shapes_in(before), _shapes_in(after)
            if shapes[0] != shapes[1]:
                return f"the shapes in {name} went from {shapes[0]} to {shapes[1]}"
            return f"{name} got another Python number, or a slice at another place"
    return "other tensors were still in use at its end"


def record(
    function: Function,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    numbers: Sequence[float] = (),
    generator: torch.Generator = GENERATOR,
) -> None:
    """`outputs` will hold the function's results. Any of them may also be an input."""
    with _LOCK:
        reads = [Read((memory := memory_of(each)).value, memory.access(Geometry.of(each))) for each in inputs]
        targets = [(memory_of(each), Geometry.of(each)) for each in outputs]
        if len({memory for memory, _ in targets}) < len(targets):
            raise NotImplementedError("opwright_xla cannot write two results of one call to the same storage")
        writes = [
            Write(None if place.fills(memory.size) else memory.value, memory.size, place) for memory, place in targets
        ]
        seed = torch.randint(2**32, (2,), generator=generator, device="cpu").tolist() if function.is_random else (0, 0)
        call = Call(function, reads, writes, numbers, seed)
        for index, (memory, place) in enumerate(targets):
            if 0 not in place.shape:
                memory.hold(Value(call=call, index=index))
                _PENDING.add(memory)
        _PROGRAMS.recorded += 1
        if _PROGRAMS.recorded >= _MOST_CALLS:
            sync()


def _needed(values: Sequence[Value]) -> list[Call]:
    calls: set[Call] = set()
    waiting = [value.call for value in values]
    while waiting:
        if (call := waiting.pop()) is not None and call not in calls:
            calls.add(call)
            waiting += [each[0].call for each in (*call.reads, *call.writes) if each[0] is not None]
    return sorted(calls, key=lambda call: call.serial)


def _key_of(calls: Sequence[Call], results: Sequence[Value]) -> tuple[_Key, list[Value]]:
    positions = {call: position for position, call in enumerate(calls)}
    inputs: dict[Value, int] = {}

    def source(value: Value | None) -> _Source:
        if value is None:
            return None
        if value.error is not None:
            raise RuntimeError("a tensor on the XLA device has no value, because its program failed") from value.error
        return inputs.setdefault(value, len(inputs)) if value.call is None else (positions[value.call], value.index)

    steps = tuple(
        _Step(
            call.function,
            tuple((source(value), access) for value, access in call.reads),
            tuple((source(value), size, geometry) for value, size, geometry in call.writes),
            len(call.numbers),
        )
        for call in calls
    )
    forms = tuple((value.array.shape, value.array.dtype) for value in inputs)
    spare = tuple(index for value, index in inputs.items() if not value.is_held)
    return _Key(steps, forms, tuple(map(source, results)), spare, default_device()), list(inputs)


def sync() -> None:
    """Run every call on the device whose result is still in use, as one program. A step that repeats compiles once.

    It does not wait for the program, unless a call in that can fail, as one with an index can.
    """
    with _LOCK:
        results = [memory.value for memory in list(_PENDING) if memory.value and memory.value.call]
        results.sort(key=lambda value: (value.call.serial if value.call else 0, value.index))
        _PENDING.clear()
        _PROGRAMS.recorded = 0
        if not results:
            return
        try:
            program, arrays, flags = _run(results)
        except BaseException as error:
            for value in results:
                value.call, value.error = None, RuntimeError(repr(error))
            raise
        for value, array in zip(results, arrays, strict=True):
            value.array, value.call = array, None
    for index in np.flatnonzero(flags) if program.faults else ():
        kind, message = program.faults[index]
        raise kind(message)


def _run(results: Sequence[Value]) -> tuple[_Program, list[Any], Any]:
    calls = _needed(results)
    key, inputs = _key_of(calls, results)
    with jax.enable_x64(True):
        program = _PROGRAMS.get(key)
        metrics.list_program(program.lowered)
        seeds = np.array([call.seed for call in calls], np.uint32)
        numbers = np.array([number for call in calls for number in call.numbers], np.float64)
        with metrics.timed("executions"):
            arrays, flags = program.compiled(seeds, numbers, *(value.array for value in inputs))
    metrics.count_ops(program.counts)
    metrics.count_event("reused buffers", len(program.donated))
    return program, arrays, flags


def forget_recorded_programs() -> None:
    with _LOCK:
        _PROGRAMS.by_key.clear()
