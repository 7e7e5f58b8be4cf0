"""The shapes and lengths on offer at each depth."""

from opwright.core.names import Depth
from opwright.inputs.layouts import Shape

#: One past the vector body for any element size, with a ragged tail.
RAGGED = 67
#: Counting to this overflows float16 and stalls bfloat16.
LONG = 70001
#: Counting to this stalls float32, which stops at 2**24.
LONGEST = 2**24 + 2**22 + 3

_QUICK_LENGTHS = (3, 1, 2, 0, 16, RAGGED, 1025)
_STANDARD_LENGTHS = (*_QUICK_LENGTHS, 7, 8, 17, 31, 32, 64, 129, 256, 1024, 4099, LONG)
_DEEP_LENGTHS = (*_STANDARD_LENGTHS, 4, 5, 9, 15, 33, 63, 65, 127, 128, 255, 257, 511, 513, 2049, 8193, 32769)
LENGTHS: dict[Depth, tuple[int, ...]] = {"quick": _QUICK_LENGTHS, "standard": _STANDARD_LENGTHS, "deep": _DEEP_LENGTHS}

_QUICK_SHAPES: tuple[Shape, ...] = (
    (), (2, 3), (4, 4), (3, RAGGED), (0, 3), (2, 3, 4), (2, 1, 5), (2, 3, 4, 5), (2, 3, 2, 3, 4),
)  # fmt: skip
_STANDARD_SHAPES = (
    *_QUICK_SHAPES, (1, 1), (5, 1), (3, 0), (RAGGED, 3), (33, 35), (2, 1025), (1025, 2), (3, 3, 3), (2, 0, 3),
    (2, 17, RAGGED), (1, 2, 1, 3), (2, 17, 3, 3), (1, 2, 14, 15),
)  # fmt: skip
_DEEP_SHAPES = (
    *_STANDARD_SHAPES, (1, 7), (64, 64), (129, 130), (2, LONG), (LONG, 2), (1, 1, 1), (17, 2, 33), (0, 2, 3, 3),
    (3, 32, 8, 8), (1, 17, 3, 1, 5), (2, 2, 1, 2, 3, 2),
)  # fmt: skip
_MULTI: dict[Depth, tuple[Shape, ...]] = {"quick": _QUICK_SHAPES, "standard": _STANDARD_SHAPES, "deep": _DEEP_SHAPES}
SHAPES = {depth: (*((length,) for length in LENGTHS[depth]), *shapes) for depth, shapes in _MULTI.items()}


def shape_label(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "0d"


def parse_shape(label: str) -> Shape:
    return () if label == "0d" else tuple(int(extent) for extent in label.split("x"))


def broadcast_partners(shape: Shape, *, grow: bool) -> dict[str, Shape]:
    """Shapes that broadcast with `shape`. Without `grow`, only those that broadcast to it."""
    partners = {"same": shape}
    candidates = {
        "0d": (),
        "row": shape[-1:],
        "column": (*shape[:-1], 1)[: len(shape)],
        "leading_one": (1, *shape[1:])[: len(shape)],
    }
    if grow:
        candidates["larger"] = (2, *(3 if extent == 1 else extent for extent in shape))
    for name, candidate in candidates.items():
        if candidate not in partners.values():
            partners[name] = candidate
    return partners
