"""Reading a kernel's LLVM IR, whose instructions say where in the source they come from."""

import re
from collections.abc import Iterator
from functools import lru_cache

#: A line and a column. A kernel that came from Triton's cache may name another file with the same text.
Site = tuple[int, int]

_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)(?:, column: (\d+))?", re.MULTILINE)
_VECTOR = re.compile(r"\b(?:ld|st|atom|red)\.\S*global\S*?(?:\.v(\d))?\.(?:bf|[bfsu])(\d+)(x2)? ")
_COPY = re.compile(r"\bcp\.async\.c[ag]\S* [^;]*\], (\w+)")


def lines_with_sites(text: str) -> Iterator[tuple[str, Site]]:
    sites = {number: (int(line), int(column or 0)) for number, line, column in _LOCATION.findall(text)}
    # Inline assembly has its white space escaped.
    for line in re.sub(r"\\0[9A]", " ", text).splitlines():
        yield line, sites.get(line.rpartition("!dbg !")[2].partition(",")[0], (0, 0))


@lru_cache(64)
def vector_widths(text: str) -> dict[Site, int]:
    """The most bytes that one instruction moves, for each access to global memory."""
    widths: dict[Site, int] = {}
    for line, site in lines_with_sites(text):
        if found := _VECTOR.search(line):
            widths[site] = max(widths.get(site, 0), int(found[1] or 1) * int(found[2]) // (4 if found[3] else 8))
        elif found := _COPY.search(line):
            widths[site] = max(widths.get(site, 0), int(found[1], 0))
    return widths
