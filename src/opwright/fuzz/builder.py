"""Growing a program while running it. A call is kept only if it runs, has one right answer and gives useful values."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

import torch

from opwright._torch import TorchDispatchMode, argument_names
from opwright.core.call import Call
from opwright.graph.nodes import Graph, Origin, tensors_in
from opwright.graph.recording import record
from opwright.inputs.choices import Rejected
from opwright.inputs.dtypes import BOOL, REAL
from opwright.inputs.layouts import Shape, conform, lay_out, layouts_for

Tensor = torch.Tensor
DTYPES = REAL + BOOL
LAYOUTS = ("contiguous", "transposed", "stepped", "sliced", "permuted", "channels_last", "expanded")
MOST_ELEMENTS = 12_000
#: Larger values would soon overflow float16 or swamp what they are added to.
_LARGEST = 1e4
#: Most are no multiple of a vector's width.
_EXTENTS = (1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 8, 9, 16, 17, 19, 33, 34, 67)
_INPUT_DTYPES = (*[torch.float32] * 30, *[torch.int64] * 2, *DTYPES)
_UNTRACEABLE = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
# A graph gives each tensor one shape, and what a resize adds is uninitialised.
_UNTRACEABLE.add(torch.Tag.inplace_view)


class _Traceable(TorchDispatchMode):
    """Rejects a call that draws random numbers, or that a compiler could not capture without its values."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_traceable = _UNTRACEABLE.isdisjoint(func.tags)
        # The tags of indexing and of attention apply only to masks and to dropout.
        if func is torch.ops.aten.index.Tensor:
            is_traceable = all(each.dtype not in (torch.bool, torch.uint8) for each in tensors_in(args[1]))
        elif "dropout_p" in (names := () if is_traceable else argument_names(func)):
            is_traceable = not dict(zip(names, args, strict=False), **(kwargs or {})).get("dropout_p")
        if not is_traceable:
            raise Rejected
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class _Leaf:
    tensor: Tensor
    #: Its values from before any write.
    values: Tensor
    layout: str
    is_constant: bool


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any]
    call: Call
    outputs: list[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        return [leaf for leaf in self.call.leaves() if isinstance(leaf, Tensor)]


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _overlaps_itself(tensor: Tensor) -> bool:
    span = 1
    for stride, extent in sorted(pair for pair in zip(tensor.stride(), tensor.shape, strict=True) if pair[1] > 1):
        if stride < span:
            return True
        span += stride * (extent - 1)
    return False


def _require_useful(tensor: Tensor, *, must_vary: bool) -> None:
    if tensor.dtype not in DTYPES or tensor.layout != torch.strided or not 0 < tensor.numel() <= MOST_ELEMENTS:
        raise Rejected
    low, high = (float(each) for each in tensor.aminmax())
    if not (low >= -_LARGEST and high <= _LARGEST) or (must_vary and low == high and tensor.numel() > 1):
        raise Rejected


class Builder:
    """The program so far. Every method may raise `Rejected`, and `attempt` then takes back what was begun."""

    def __init__(self, rng: Random) -> None:
        self.rng, self._noise = rng, torch.Generator().manual_seed(rng.getrandbits(62))
        #: The tensors that later calls may use, oldest first.
        self.values: list[Tensor] = []
        self.steps: list[Step] = []
        self._leaves: list[_Leaf] = []
        #: Those that are returned even if a later call uses them, and those that nothing may write to.
        self._returned: list[Tensor] = []
        self._read_only: list[Tensor] = []

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A write cannot be taken back, so it must be the last thing that an attempt does."""
        lists: list[list[Any]] = [self.values, self.steps, self._leaves, self._returned, self._read_only]
        lengths = list(map(len, lists))
        try:
            yield
        except Rejected:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

    # Inputs

    def extent(self, low: int = 1, high: int = 67) -> int:
        return self.rng.choice([each for each in _EXTENTS if low <= each <= high])

    def shape(self) -> Shape:
        rank = self.rng.choice((1, 2, 2, 2, 3, 3, 4))
        while True:
            # Equal extents let a wrong axis or a transpose pass every check of shapes.
            options = [self.extent() for _ in range(self.rng.randint(rank // 2 + 1, rank * 2))]
            shape = tuple(self.rng.choice(options) for _ in range(rank))
            if 4 <= math.prod(shape) <= MOST_ELEMENTS // (1 if self.chance(0.2) else 8):
                return shape

    def given(self, values: Tensor, layout: str, *, is_constant: bool = False) -> Tensor:
        """An input or a constant with these values. It is for one call, and no other will pick it."""
        if not values.isfinite().all():
            raise Rejected
        values = conform(values, layout)
        self._leaves.append(leaf := _Leaf(lay_out(values, layout), values, layout, is_constant))
        if is_constant or layout == "expanded":
            self._read_only.append(leaf.tensor)
        return leaf.tensor

    def random(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        values = torch.randn(tuple(shape), generator=self._noise)
        if dtype.is_floating_point:
            return values.to(dtype)
        return values > 0 if dtype == torch.bool else (values * 6 if dtype.is_signed else values.abs() * 6).to(dtype)

    def input(self, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
        shape, dtype = self.shape() if shape is None else tuple(shape), dtype or self.rng.choice(_INPUT_DTYPES)
        layouts = [each for each in layouts_for(shape, dtype) if each in LAYOUTS]
        layout = self.rng.choice(layouts) if self.chance(0.4) else "contiguous"
        self.values.append(self.given(self.random(shape, dtype), layout))
        return self.values[-1]

    # Picking

    def pick(self, wanted: Callable[[Tensor], object] = lambda _: True) -> Tensor:
        """Mostly the latest value, so that calls form chains."""
        options = list(filter(wanted, self.values))
        options = [each for each in options if each.numel() > 1 or self.chance(0.3)] or options
        if not options:
            raise Rejected
        return options[-1] if self.chance(0.7) else self.rng.choice(options)

    def alike(self, shape: Sequence[int], dtype: torch.dtype, reuse: float = 0.6) -> Tensor:
        """A value of this shape and dtype that the program has, or else a new input."""
        options = [each for each in self.values if each.shape == tuple(shape) and each.dtype == dtype]
        return self.rng.choice(options) if options and self.chance(reuse) else self.input(shape, dtype)

    def is_writable(self, tensor: Tensor) -> bool:
        return not any(tensor is each for each in self._read_only)

    def also_return(self, tensor: Tensor) -> None:
        self._returned.append(tensor)

    # Calls

    def apply(self, function: Callable[..., Any], call: Call, usable: int | None = None) -> list[Tensor]:
        """Make a call that writes to no value. Only its first `usable` outputs have one right answer."""
        step = self._run(function, call)
        outputs = step.outputs[:usable]
        if not outputs or len(outputs) > 6:
            raise Rejected
        for output in outputs:
            _require_useful(output, must_vary=bool(step.inputs) and not self.chance(0.1))
            bases = [each for each in step.inputs if storage_of(each) == storage_of(output)]
            if _overlaps_itself(output) or not all(map(self.is_writable, bases)):
                self._read_only.append(output)
        self.steps.append(Step(function, call, outputs))
        self.values += outputs
        return outputs

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        return self.apply(function, Call(args, kwargs))[0]

    def write(self, function: Callable[..., Any], call: Call) -> None:
        """Make a call that writes to its first argument. Reading the same memory through another would be undefined."""
        target, *others = Step(function, call, []).inputs
        if not self.is_writable(target) or any(storage_of(each) == storage_of(target) for each in others):
            raise Rejected
        self._run(function, call)
        self.steps.append(Step(function, call, []))
        base = next(each for each in (*self.values, target) if storage_of(each) == storage_of(target))
        self.values.append(base)
        # A write to an input shows without being returned.
        if not any(base is leaf.tensor for leaf in self._leaves) or self.chance(0.3):
            self.also_return(base)

    def _run(self, function: Callable[..., Any], call: Call) -> Step:
        try:
            with _Traceable():
                return Step(function, call, tensors_in(call.apply(function)))
        except Exception as error:
            raise Rejected from error

    def graph(self) -> Graph:
        """Run it all once more on the inputs as they were at first, and record that."""
        read = {id(each) for step in self.steps for each in step.inputs}
        unread = [each for step in self.steps for each in step.outputs if id(each) not in read]
        results = {id(each): each for each in (*unread, *self._returned)}
        leaves = [leaf for leaf in self._leaves if id(leaf.tensor) in read]
        # What is constant, or a single yes or no, would hide whatever went wrong before it.
        shown = [*results.values(), *(leaf.tensor for leaf in leaves if not torch.equal(leaf.tensor, leaf.values))]
        if not any(each.min() < each.max() or (each.numel() == 1 and each.dtype != torch.bool) for each in shown):
            raise Rejected
        again = {id(leaf.tensor): lay_out(leaf.values, leaf.layout) for leaf in leaves}

        def run(*_: Tensor) -> list[Tensor]:
            for step in self.steps:
                call = step.call.map(lambda leaf: again[id(leaf)] if isinstance(leaf, Tensor) else leaf)
                again.update(zip(map(id, step.outputs), tensors_in(call.apply(step.function)), strict=False))
            return [again[key] for key in results if key in again]

        try:
            return record(run, [again[id(leaf.tensor)] for leaf in leaves if not leaf.is_constant], Origin)[0]
        except Exception as error:
            raise Rejected from error
