"""A kernel reads memory that nothing wrote, or leaves some of an output so."""

import numpy as np
import torch

from opwright.gpu.access import Access
from opwright.gpu.checkers.base import Checker
from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.memory import typed

UNWRITTEN_READ = Kind("unwritten_read", "{kernel} reads memory that nothing wrote through {argument} at {place}")
UNWRITTEN_OUTPUT = Kind("unwritten_output", "an output is partly unwritten{writer}")


class Unwritten(Checker):
    def __init__(self, *, may_be_read: bool) -> None:
        self._may_be_read = may_be_read

    def before(self, access: Access) -> None:
        unwritten = None if self._may_be_read else access.region.allocation.unwritten
        if access.uses_old_values and unwritten is not None and (fresh := access.marked(unwritten)).any():
            raise access.fault(UNWRITTEN_READ, int(fresh.argmax()), "it came from `empty` and has not been written")

    def after(self, access: Access) -> None:
        if (unwritten := access.region.allocation.unwritten) is not None:
            typed(unwritten, f"u{access.size}")[access.index] = 0


def check_output(output: torch.Tensor, position: int, unwritten: np.ndarray, writer: str) -> None:
    """`unwritten` marks the bytes of its storage. `writer` is the kernel that wrote there last, if that is known."""
    elements = torch.from_numpy(unwritten[:: output.itemsize].copy())
    missing = elements.as_strided(output.shape, output.stride(), output.storage_offset()).nonzero()
    if len(missing):
        first = missing[0].tolist()
        offset = sum(index * stride for index, stride in zip(first, output.stride(), strict=True))
        detail = f"no program writes {len(missing):,} of the {output.numel():,} elements of output {position}"
        detail += f", the first at offset {offset}, which is index {first}"
        raise KernelFault(UNWRITTEN_OUTPUT, detail, writer=writer and f" by {writer}")
