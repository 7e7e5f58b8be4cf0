"""What a tensor on the device is: an ordinary strided tensor, whose storage holds a JAX array or the promise of one.

Views therefore share their storage, and a write through one is seen by all, as in eager PyTorch.
"""

import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opwright._torch import python_device
from opwright.xla._device.geometry import Geometry

NAME = "opwright_xla"
_SERIALS = itertools.count()
_MOST_VIEWS = 64


@dataclass(frozen=True, eq=False)
class Function:
    """What a recorded call computes. It takes a seed and arrays, and gives arrays and a flag for each fault."""

    apply: Callable[..., tuple[list[Any], Any]]
    counts: Counter[str] = field(default_factory=Counter)
    faults: Sequence[tuple[type[Exception], str]] = ()
    is_random: bool = False


class View(NamedTuple):
    """How a view was made, so that its own lowering can make it inside a program."""

    base: "Geometry | View"
    op: Any
    args: tuple[Any, ...]
    geometry: Geometry


class Value:
    """The contents of a storage at one time: an array, or else one result of a call that has not run."""

    __slots__ = ("array", "call", "error", "index", "owner")

    def __init__(self, array: Any = None, call: "Call | None" = None, index: int = 0) -> None:
        self.array, self.call, self.index = array, call, index
        self.owner: Callable[[], Memory | None] = lambda: None
        #: Why the program that was to compute it did not run.
        self.error: Exception | None = None

    @property
    def is_held(self) -> bool:
        memory = self.owner()
        return memory is not None and memory.value is self


class Read(NamedTuple):
    #: None for memory that was never written.
    value: Value | None
    access: Geometry | View


class Write(NamedTuple):
    #: What the memory held before, unless all of it is written.
    before: Value | None
    size: int
    geometry: Geometry


@dataclass(eq=False, slots=True)
class Call:
    function: Function
    reads: Sequence[Read]
    writes: Sequence[Write]
    #: Python numbers that are inputs of the program, after the tensors.
    numbers: Sequence[float]
    seed: Sequence[int]
    serial: int = field(default_factory=_SERIALS.__next__)


class Memory:
    __slots__ = ("__weakref__", "size", "value", "views")

    def __init__(self, size: int) -> None:
        self.size = size
        self.value: Value | None = None
        self.views: dict[Geometry, View] = {}

    def hold(self, value: Value) -> None:
        self.value, value.owner = value, weakref.ref(self)

    def access(self, geometry: Geometry) -> Geometry | View:
        return self.views.get(geometry, geometry)

    def note_view(self, base: Geometry, op: Any, args: Sequence[Any], geometry: Geometry) -> None:
        if geometry != base and 0 not in geometry.shape and len(self.views) < _MOST_VIEWS:
            frozen = tuple(tuple(each) if isinstance(each, list) else each for each in args)
            self.views.setdefault(geometry, View(self.access(base), op, frozen, geometry))


def memory_of(tensor: Tensor) -> Memory:
    storage: Any = tensor.untyped_storage()
    if not hasattr(storage, "memory"):
        storage.memory = Memory(storage.nbytes())
    return storage.memory


def is_on_device(value: Any) -> bool:
    return isinstance(value, Tensor) and value.device.type == NAME


def new_storage(size: int) -> Any:
    return python_device.bare_storage(torch.device(NAME, 0), size)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of memory a tensor reaches over."""
    return 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def allocate(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    storage = new_storage(span(shape, strides) * dtype.itemsize)
    return python_device.point_at(python_device.bare_tensor(dtype), storage, 0, shape, strides)
