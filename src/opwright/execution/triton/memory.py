"""The memory of one launch. Each access is checked against the tensor that its pointer came from.

Every tensor argument has an address range of its own, far from all others. So however far a pointer has been moved, its
address still says which argument it came from.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

import numpy as np
import torch

from opwright.core.cause import Cause
from opwright.execution.guards import Allocations
from opwright.execution.kernel_faults import GAP_READ, OUT_OF_BOUNDS, RACE, UNWRITTEN_READ, CannotSimulate, KernelFault
from opwright.execution.triton.arithmetic import unsigned
from opwright.execution.triton.ir import Operation
from opwright.execution.triton.races import Accesses, Conflict, Order

#: Each range has 2**44 bytes, with its storage in the middle. Real addresses are all below the first.
_RANGE_BITS, _FIRST_RANGE = 44, 1 << 12
_MIDDLE = 1 << (_RANGE_BITS - 1)


@dataclass
class Buffer:
    storage: torch.UntypedStorage
    #: Its bytes, or a copy of them if it is on a GPU. And those that nothing has written, if there may be any.
    data: np.ndarray
    unwritten: np.ndarray | None
    #: By the size of an element.
    accesses: dict[int, Accesses] = field(default_factory=dict)
    #: Says which kernel stored to it last, through which argument and where.
    writer: str = ""


def _typed(data: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)


@dataclass
class Argument:
    name: str
    tensor: torch.Tensor
    buffer: Buffer

    @cached_property
    def span(self) -> tuple[int, int]:
        """The bytes of the storage from its first element to the end of its last."""
        tensor = self.tensor
        start = int(tensor.storage_offset())
        length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return start * tensor.itemsize, (start + (length if tensor.numel() else 0)) * tensor.itemsize

    @cached_property
    def gaps(self) -> np.ndarray | None:
        """The bytes of the storage that are not the tensor's, if it has any between its elements."""
        tensor = self.tensor
        if tensor.is_contiguous():
            return None
        gaps = np.ones(len(self.buffer.data), np.uint8)
        strides = [stride * tensor.itemsize for stride in tensor.stride()]
        np.lib.stride_tricks.as_strided(gaps[self.span[0] :], (*tensor.shape, tensor.itemsize), (*strides, 1))[...] = 0
        return gaps if gaps[slice(*self.span)].any() else None


@dataclass
class _Access:
    """The elements of one load, store or atomic that go to one argument."""

    op: Operation
    verb: str
    argument: Argument
    dtype: np.dtype
    #: In bytes from the start of the storage.
    offsets: np.ndarray
    #: Picks these elements from a block.
    picked: Callable[[np.ndarray], np.ndarray]
    find_segments: Callable[[], np.ndarray]

    @cached_property
    def index(self) -> np.ndarray:
        return self.offsets >> (self.dtype.itemsize.bit_length() - 1)

    def bits(self, data: np.ndarray) -> np.ndarray:
        return _typed(data, f"u{self.dtype.itemsize}")


class Memory:
    def __init__(self, kernel: str, allocations: Allocations) -> None:
        self._kernel, self._allocations = kernel, allocations
        self._arguments: list[Argument] = []
        self.buffers: dict[int, Buffer] = {}
        self.begin((1, 1, 1))

    def begin(self, grid: tuple[int, ...]) -> None:
        self._grid, self.order = grid, Order(int(np.prod(grid)))

    @property
    def most_elements(self) -> int:
        return max((argument.tensor.numel() for argument in self._arguments), default=0)

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        if id(storage) not in self.buffers:
            data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).cpu().numpy()
            self.buffers[id(storage)] = Buffer(storage, data, self._allocations.unwritten_bytes(storage, data))
        self._arguments.append(argument := Argument(name, tensor, self.buffers[id(storage)]))
        return ((_FIRST_RANGE + len(self._arguments) - 1) << _RANGE_BITS) + _MIDDLE + argument.span[0]

    def _from_real(self, op: Operation, addresses: np.ndarray) -> np.ndarray:
        """A kernel may be given `data_ptr()`s as integers. Those can only be checked against whole allocations."""
        while (real := addresses[(addresses > 0) & (addresses < _FIRST_RANGE << _RANGE_BITS >> 4)]).size:
            storage = self._allocations.containing(int(real[0]))
            if storage is None:
                raise CannotSimulate(f"the address used at {op.place} comes from no tensor that is known")
            whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            inside = (addresses >= storage.data_ptr()) & (addresses < storage.data_ptr() + storage.nbytes())
            inside |= addresses == real[0]
            shift = self.pointer_to("a tensor that was passed by address", whole) - storage.data_ptr()
            addresses = np.where(inside, addresses + shift, addresses)
        return addresses

    def _accesses(
        self, op: Operation, verb: str, dtype: np.dtype, pointers: np.ndarray, mask: np.ndarray | None
    ) -> Iterator[tuple[_Access, np.ndarray | None]]:
        """`pointers` and `mask` have one shape. It yields each argument's part, with its own mask."""
        addresses = pointers.ravel() if mask is None else pointers[mask]
        if not addresses.size:
            return
        first, last = int(addresses.min()) >> _RANGE_BITS, int(addresses.max()) >> _RANGE_BITS
        if first < _FIRST_RANGE:
            pointers = self._from_real(op, pointers if mask is None else np.where(mask, pointers, 0))
            addresses, last = pointers.ravel() if mask is None else pointers[mask], -1
        for number in [first] if first == last else np.unique(addresses >> _RANGE_BITS).tolist():
            own = mask if first == last else (pointers >> _RANGE_BITS == number) & (True if mask is None else mask)
            access = self._access(op, verb, dtype, number, pointers, own, addresses if first == last else None)
            self._check_bounds(access, number)
            yield access, own

    def _access(
        self,
        op: Operation,
        verb: str,
        dtype: np.dtype,
        number: int,
        pointers: np.ndarray,
        mask: np.ndarray | None,
        addresses: np.ndarray | None,
    ) -> _Access:
        segments, shape = self.order.segments, pointers.shape

        def picked(block: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(block, shape)
            return whole.ravel() if mask is None else whole[mask]

        def find_segments() -> np.ndarray:
            if shape[0] == len(segments):
                return picked(segments.reshape(-1, *[1] * (len(shape) - 1)))
            # All programs read the same elements, and two of them can stand for all.
            return np.stack([picked(segments[0]), picked(segments[-1])])

        offsets = (picked(pointers) if addresses is None else addresses) - ((number << _RANGE_BITS) + _MIDDLE)
        nearest = min(max(number - _FIRST_RANGE, 0), len(self._arguments) - 1)
        return _Access(op, verb, self._arguments[nearest], dtype, offsets, picked, find_segments)

    def _check_bounds(self, access: _Access, number: int) -> None:
        argument, offsets, size = access.argument, access.offsets, access.dtype.itemsize
        if not 0 <= number - _FIRST_RANGE < len(self._arguments):
            cause = OUT_OF_BOUNDS.of(
                kernel=self._kernel, verb=access.verb, argument="every argument", place=access.op.place
            )
            raise KernelFault(cause, f"{self._program(access, 0)} uses a wild address, in `{access.op.place.source}`")
        (start, end), tensor = argument.span, argument.tensor
        has = f"{argument.name} has shape {list(tensor.shape)} and strides {list(tensor.stride())}"
        if offsets.min() < start or offsets.max() + size > end:
            self._fail(OUT_OF_BOUNDS, access, int(((offsets < start) | (offsets + size > end)).argmax()), has)
        if size != tensor.itemsize and (misaligned := offsets % size != 0).any():
            self._fail(OUT_OF_BOUNDS, access, int(misaligned.argmax()), f"that is not aligned to {size} bytes")
        if argument.gaps is not None and (between := access.bits(argument.gaps)[access.index] != 0).any():
            cause = GAP_READ if access.verb == "reads" else OUT_OF_BOUNDS
            self._fail(cause, access, int(between.argmax()), f"that is between its elements. {has}")

    def _name_of(self, segment: int) -> str:
        number = self.order.program_of(segment)
        return f"program {tuple(map(int, np.unravel_index(number, self._grid, order='F')))}"

    def _program(self, access: _Access, position: int) -> str:
        return self._name_of(int(np.atleast_2d(access.find_segments())[0, position]))

    def _fail(self, cause: Cause, access: _Access, position: int, remark: str) -> NoReturn:
        argument, place = access.argument, access.op.place
        offset = (int(access.offsets[position]) - argument.span[0]) // argument.tensor.itemsize
        raise KernelFault(
            cause.of(kernel=self._kernel, verb=access.verb, argument=argument.name, place=place),
            f"{self._program(access, position)} {access.verb} offset {offset} in `{place.source}`, and {remark}",
        )

    def _tracked(self, access: _Access) -> Accesses:
        buffer, size = access.argument.buffer, access.dtype.itemsize
        if size not in buffer.accesses:
            buffer.accesses[size] = Accesses(len(buffer.data) // size, self.order)
        return buffer.accesses[size]

    def _check_race(self, access: _Access, conflict: Conflict | None) -> None:
        if conflict:
            other = f"{self._name_of(conflict.other_segment)} {conflict.other_verb} it too, with no order between them"
            self._fail(RACE, access, conflict.position, other)

    def _check_read(self, access: _Access) -> None:
        unwritten = access.argument.buffer.unwritten
        if unwritten is not None and (fresh := access.bits(unwritten)[access.index] != 0).any():
            self._fail(UNWRITTEN_READ, access, int(fresh.argmax()), "it came from `empty` and has not been written")
        self._check_race(access, self._tracked(access).read(access.index, access.find_segments))

    def _mark_written(self, access: _Access) -> None:
        buffer = access.argument.buffer
        buffer.writer = f"{self._kernel} through {access.argument.name} at {access.op.place}"
        if buffer.unwritten is not None:
            access.bits(buffer.unwritten)[access.index] = 0

    def load(self, op: Operation, pointers: np.ndarray, mask: np.ndarray | None, other: np.ndarray) -> np.ndarray:
        result = np.array(np.broadcast_to(other, pointers.shape), order="C")
        for access, own in self._accesses(op, "reads", other.dtype, pointers, mask):
            self._check_read(access)
            values = _typed(access.argument.buffer.data, other.dtype)[access.index]
            if own is None:
                return values.reshape(pointers.shape)
            result[own] = values
        return result

    def store(self, op: Operation, pointers: np.ndarray, mask: np.ndarray | None, values: np.ndarray) -> None:
        for access, _ in self._accesses(op, "writes", values.dtype, pointers, mask):
            bits, new = access.bits(access.argument.buffer.data), unsigned(access.picked(values))
            changes = bits[access.index] != new
            bits[access.index] = new
            self._mark_written(access)
            lost = bits[access.index] != new
            self._check_race(access, self._tracked(access).write(access.index, access.find_segments(), changes, lost))

    def update(
        self,
        op: Operation,
        pointers: np.ndarray,
        mask: np.ndarray | None,
        operands: list[np.ndarray],
        apply: Callable[..., np.ndarray],
        *,
        reads: bool,
    ) -> np.ndarray:
        """An atomic. `apply(memory, index, *operands)` carries it out and gives the old values."""
        result = np.zeros(pointers.shape, operands[0].dtype)
        for access, own in self._accesses(op, "updates", result.dtype, pointers, mask):
            if not reads:
                self._mark_written(access)
            self._check_read(access)
            old = apply(_typed(access.argument.buffer.data, result.dtype), access.index, *map(access.picked, operands))
            result[np.ones(result.shape, bool) if own is None else own] = old
            self._mark_written(access)
        return result
