"""An access leaves the tensor that its pointer came from, is misaligned, or goes to memory that was freed."""

from opwright.gpu.access import Access
from opwright.gpu.checkers.base import Checker
from opwright.gpu.faults import KernelFault, Kind

_OUTSIDE = "{kernel} {verb} out of bounds of {argument} at {place}"
OUT_OF_BOUNDS = Kind("out_of_bounds", _OUTSIDE)
#: A read between the elements of a strided tensor stays inside its memory, and spoils only the answer.
GAP_READ = Kind("gap_read", _OUTSIDE)
#: A GPU stops at such a load or store of a vector, so it spoils no memory.
MISALIGNED = Kind("misaligned", "{kernel} {verb} {argument} at a misaligned address at {place}")
USE_AFTER_FREE = Kind("use_after_free", "{kernel} {verb} memory that was freed through {argument} at {place}")


class Bounds(Checker):
    def before(self, access: Access) -> None:
        region, offsets, size = access.region, access.offsets, access.size
        if access.is_wild:
            detail = f"{access.actor(0)} uses a wild address, in `{access.place.source}`"
            raise KernelFault(OUT_OF_BOUNDS, detail, **access.fields | {"argument": "every argument"})
        if region.is_freed:
            raise access.fault(USE_AFTER_FREE, 0, f"its storage has {region.allocation.size} bytes")
        start, end = region.span
        if access.extremes[0] < start or access.extremes[1] + size > end:
            outside = (offsets < start) | (offsets + size > end)
            raise access.fault(OUT_OF_BOUNDS, int(outside.argmax()), region.description)
        if (size != region.itemsize or access.extremes[0] % size) and (misaligned := offsets % size != 0).any():
            raise access.fault(OUT_OF_BOUNDS, int(misaligned.argmax()), f"that is not aligned to {size} bytes")
        if region.gaps is not None and (between := access.marked(region.gaps)).any():
            kind = GAP_READ if access.kind == "reads" else OUT_OF_BOUNDS
            raise access.fault(kind, int(between.argmax()), f"that is between its elements. {region.description}")
