"""Launches that are too large to make whole: a sample of their programs runs, on memory that is only reserved.

Every address is checked with its own integer width. A value is known only if all that it came from was.
"""

import itertools
import math
import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from opwright._torch import storage_at
from opwright.gpu.faults import CannotSimulate, KernelFault
from opwright.gpu.memory import Allocation, Heap, Index, typed

#: Gives the bits of some elements, by their numbers in a storage.
Fill = Callable[[np.ndarray], np.ndarray]

_PAGE_BITS = 8
_PAGE = 1 << _PAGE_BITS
#: What the sampled programs may touch of one storage, and the largest that is reserved.
_MOST_PAGES, _LARGEST = 1 << 19, 1 << 39
_WHOLE_GRID = 8
_OF_ADDRESSES = ("out_of_bounds", "misaligned")
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def sample_of(grid: Sequence[int]) -> np.ndarray:
    """The first program and the last, the corners of the grid, and the middle and the second along each axis."""
    if math.prod(grid) <= _WHOLE_GRID:
        return np.arange(math.prod(grid))
    places = list(itertools.product(*((0, size - 1) for size in grid)))
    places.append(tuple(size // 2 for size in grid))
    places += [tuple(min(1, size - 1) * (k == axis) for k, size in enumerate(grid)) for axis in range(len(grid))]
    return np.unique(np.ravel_multi_index(tuple(np.array(places).T), tuple(grid), order="F"))


class Contents(NamedTuple):
    """What a storage holds before any kernel has written to it."""

    fill: Fill | None = None
    itemsize: int = 1
    #: It came from `empty`, or from a factory of this one value.
    is_empty: bool = False
    constant: float | None = None


class PagedAllocation(Allocation):
    """Only the pages that are touched exist, side by side in the order of that. It outlasts a launch."""

    is_dense = False

    def __init__(self, storage: torch.UntypedStorage, contents: Contents, sampling: "Sampling") -> None:
        self.storage, self.size, self.contents, self._sampling = storage, storage.nbytes(), contents, sampling
        pages = -(-self.size // _PAGE)
        self._pages, self._count, self._fill = np.zeros(pages, np.int32), 1, contents.fill
        #: The number of the page in each place. The first place holds none.
        self._numbers = [np.zeros(1, np.int64)]
        self.room = (min(pages, _MOST_PAGES) + 1) * _PAGE
        self.data = np.zeros(self.room, np.uint8)
        #: For each byte: whether its value is known, and whether this launch and any launch have stored to it.
        self._known, self._fresh, self._stored = (np.zeros(self.room, bool) for _ in range(3))
        self.unwritten, self.writer, self.may_be_written = None, None, True
        self.holds_integers = self.has_changed = False
        #: The most bytes that all launches together can have written, or None if that is not known.
        self.most_written: int | None = 0

    def placed(self, offsets: np.ndarray) -> np.ndarray:
        numbers = offsets >> _PAGE_BITS
        if not (places := self._pages[numbers]).all():
            self._add_pages(np.unique(numbers[places == 0]))
            places = self._pages[numbers]
        return (places.astype(np.int64) << _PAGE_BITS) | (offsets & (_PAGE - 1))

    def _add_pages(self, numbers: np.ndarray) -> None:
        start, end = self._count, self._count + len(numbers)
        if end * _PAGE > self.room:
            raise CannotSimulate("even a few of its programs touch too much memory")
        self._pages[numbers], self._count = np.arange(start, end), end
        self._numbers.append(numbers)
        if self._fill:
            size = self.contents.itemsize
            elements = (numbers[:, None] * (_PAGE // size) + np.arange(_PAGE // size)).ravel()
            values = self._fill(np.minimum(elements, self.size // size - 1))
            self.data[start * _PAGE : end * _PAGE] = np.ascontiguousarray(values).view(np.uint8)
            self._known[start * _PAGE : end * _PAGE] = True

    def read(self, index: Index, dtype: np.dtype) -> np.ndarray:
        if not typed(self._known, f"u{dtype.itemsize}")[index].all():
            self._sampling.note_unknown(self)
        return super().read(index, dtype)

    def held(self, index: Index, dtype: np.dtype) -> np.ndarray:
        return super().read(index, dtype)

    def write(self, index: Index, values: np.ndarray) -> None:
        super().write(index, values)
        for marks in (self._known, self._fresh, self._stored):
            typed(marks, f"u{values.itemsize}")[index] = np.ones(values.itemsize, bool).view(f"u{values.itemsize}")[0]

    def update(self, index: np.ndarray, dtype: np.dtype, apply: Callable[..., np.ndarray]) -> np.ndarray:
        """The programs that do not run would have changed these too."""
        self._sampling.note_unknown(self)
        self.most_written = None
        return super().update(index, dtype, apply)

    def end_launch(self, *, is_whole: bool, is_known: bool) -> None:
        used = slice(self._count * _PAGE)
        if self.writer or (self.may_be_written and not is_whole):
            self.has_changed = True
            if not (is_whole and is_known):
                self._known[used], self._fill = self._fresh[used] & is_known, None
        self._fresh[used] = False

    @property
    def has_known_values(self) -> bool:
        used = slice(self._count * _PAGE)
        return bool((self._known[used] & self._stored[used]).any())

    def written_elements(self, itemsize: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and the bits of the elements that kernels have stored, where those are known."""
        used, per_page = slice(self._count * _PAGE), _PAGE // itemsize
        places = np.flatnonzero((self._known[used] & self._stored[used])[::itemsize])
        numbers = np.concatenate(self._numbers)
        return numbers[places // per_page] * per_page + places % per_page, typed(self.data, f"u{itemsize}")[places]

    def is_stored(self, offset: int) -> bool:
        return bool(self._stored[self.placed(np.array([offset]))[0]])


@dataclass(eq=False)
class Sampling:
    #: Without it no program runs, and a launch only has its grid noted.
    runs_programs: bool = True
    grids: list[tuple[int, ...]] = field(default_factory=list)
    #: How many programs ran, and how many were launched.
    ran: int = 0
    launched: int = 0
    #: Why an operator could not be run. Host code in C++ turns that into an ordinary exception.
    refusal: CannotSimulate | None = None
    #: A fault that was not believed.
    doubted: KernelFault | None = None
    #: By the storages' ids. One that has no entry is real, and holds what it seems to.
    _contents: dict[int, tuple[torch.UntypedStorage, Contents]] = field(default_factory=dict)
    _allocations: dict[int, PagedAllocation] = field(default_factory=dict)
    _unreal: set[int] = field(default_factory=set)
    _read_unknown: list[PagedAllocation] = field(default_factory=list)

    def anew(self, *, runs_programs: bool) -> "Sampling":
        """For another call, which has the same parameters."""
        return Sampling(runs_programs, _contents=dict(self._contents), _unreal=set(self._unreal))

    def reserve(self, like: torch.Tensor, device: torch.device | str, contents: Contents) -> torch.Tensor:
        """A tensor with the shape, strides and dtype of this one, whose memory is never touched."""
        if (size := like.untyped_storage().nbytes()) > _LARGEST:
            raise CannotSimulate(f"it allocates {size >> 30:,} GiB at once")
        memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        storage = storage_at(np.frombuffer(memory, np.uint8).ctypes.data, torch.empty(0, device=device).device, size)
        # The code under test may keep the tensor.
        weakref.finalize(storage, memory.close).atexit = False
        tensor = torch.empty(0, dtype=like.dtype, device=device)
        self.hold(tensor.set_(storage, like.storage_offset(), like.shape, like.stride()), contents, is_real=False)
        return tensor

    def hold(self, tensor: torch.Tensor, contents: Contents, *, is_real: bool) -> None:
        """PyTorch has given the tensor's storage these contents."""
        storage = tensor.untyped_storage()
        self._allocations.pop(id(storage), None)
        self._contents[id(storage)] = storage, contents
        if not is_real:
            self._unreal.add(id(storage))

    def containing(self, address: int) -> torch.UntypedStorage | None:
        """Among the storages that PyTorch has made on the GPU meanwhile."""
        storages = (storage for storage, _ in self._contents.values() if storage.device.type == "cuda")
        return next((each for each in storages if 0 <= address - each.data_ptr() < each.nbytes()), None)

    def is_real(self, tensor: torch.Tensor) -> bool:
        return id(tensor.untyped_storage()) not in self._unreal and self.changed(tensor) is None

    def changed(self, tensor: torch.Tensor) -> PagedAllocation | None:
        """Its allocation, if a kernel may have written to that."""
        allocation = self._allocations.get(id(tensor.untyped_storage()))
        return allocation if allocation and allocation.has_changed else None

    def fill_of(self, tensor: torch.Tensor) -> Fill | None:
        """For one that is only reserved, and that no kernel has written to."""
        _, contents = self._contents.get(id(tensor.untyped_storage()), (None, Contents()))
        return contents.fill if contents.itemsize == tensor.itemsize and not self.changed(tensor) else None

    def allocation(self, tensor: torch.Tensor, heap: Heap) -> PagedAllocation:
        storage = tensor.untyped_storage()
        if id(storage) not in self._allocations:
            _, contents = self._contents.get(id(storage), (None, Contents()))
            if id(storage) not in self._unreal:
                size = min(tensor.itemsize, 8)
                contents = contents._replace(fill=typed(heap.bytes_of(storage), f"u{size}").take, itemsize=size)
            self._allocations[id(storage)] = PagedAllocation(storage, contents, self)
        allocation = self._allocations[id(storage)]
        allocation.writer, allocation.may_be_written = None, True
        allocation.holds_integers = not tensor.is_floating_point()
        return allocation

    def note_unknown(self, allocation: PagedAllocation) -> None:
        if allocation not in self._read_unknown:
            self._read_unknown.append(allocation)

    @contextmanager
    def launching(self, kernel: str, grid: Sequence[int], allocations: dict[int, Allocation]) -> Iterator[None]:
        """A fault is believed only if made-up values cannot have caused it."""
        self._read_unknown, count = [], len(sample_of(grid))
        is_whole = count == math.prod(grid)
        self.ran, self.launched = self.ran + count, self.launched + math.prod(grid)
        try:
            yield
        except KernelFault as fault:
            is_of_address = fault.kind.code in _OF_ADDRESSES and not any(a.holds_integers for a in self._read_unknown)
            waits_for_others = fault.kind.code in ("deadlock", "never_ends") and not is_whole
            if waits_for_others or (self._read_unknown and not is_of_address):
                self.doubted = fault
                raise CannotSimulate(f"what {kernel} does depends on values that were not computed") from None
            raise
        for each in allocations.values():
            assert isinstance(each, PagedAllocation)
            each.end_launch(is_whole=is_whole, is_known=not self._read_unknown)
