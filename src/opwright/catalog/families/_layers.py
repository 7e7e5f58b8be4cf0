"""What the families of network layers share."""

from collections.abc import Collection

from opwright.inputs.draw import Draw
from opwright.inputs.layouts import Shape
from opwright.inputs.shapes import LONG


def spatial(count: int) -> tuple[str, ...]:
    """The names of a signal's, an image's or a volume's dimensions."""
    return ("depth", "height", "width")[3 - count :]


def extents(draw: Draw, *names: str, empty: Collection[str] = (), small: int = 3, longest: int = LONG) -> Shape:
    """An extent for each name. One of them takes every length and the rest stay `small`, so that cases are cheap.

    Only those named in `empty` may be 0.
    """
    long = draw.choice("long", names)
    length = draw.extent("length", 0 if long in empty else 1, longest)
    return tuple(length if name == long else draw.extent(name, 1, small) for name in names)
