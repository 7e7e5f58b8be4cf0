"""Where Triton has put barriers, as its LLVM IR shows. Most are its own, around shared memory and atomics."""

import re
from collections import defaultdict
from typing import NamedTuple

from opwright.gpu.triton.llvm import Site, lines_with_sites

_BARRIER = r"llvm\.nvvm\.barrier|(?<![\w.])(bar|barrier)\.(cta\.|cluster\.)?(sync|red|wait)"
#: These bring the threads of a warp together.
_WARP_BARRIER = rf"{_BARRIER}|bar\.warp|shfl\.|redux\.|vote\.|mma\.|ldmatrix|stmatrix"
_ACCESS = re.compile(
    r"\b(ld|st|atom|red)\.\S*(global|gpu|sys)|\bcp\.async\.c[ag]|\b(load|store|atomicrmw|cmpxchg) .*addrspace\(1\) %"
)


class _Event(NamedTuple):
    site: Site
    is_barrier: bool


class Barriers:
    def __init__(self, text: str, *, within_warp: bool) -> None:
        barrier = re.compile(_WARP_BARRIER if within_warp else _BARRIER)
        self._events: defaultdict[str, list[_Event]] = defaultdict(list)
        self._successors: defaultdict[str, list[str]] = defaultdict(list)
        function = block = ""
        for line, site in lines_with_sites(text):
            if line.startswith("define "):
                function = block = line
            elif label := re.match(r'([\w."$-]+):', line):
                block = function + label[1]
            elif line.startswith("  "):
                self._successors[block] += [function + each for each in re.findall(r'label %([\w."$-]+)', line)]
                if (is_barrier := bool(barrier.search(line))) or _ACCESS.search(line):
                    self._events[block].append(_Event(site, is_barrier))
        by_site: defaultdict[Site, list[bool]] = defaultdict(list)
        for event in (event for events in self._events.values() for event in events):
            by_site[event.site].append(event.is_barrier)
        #: The sites with a barrier, and those of them whose barrier follows their own access.
        self.sites = {site for site, kinds in by_site.items() if any(kinds)}
        self.trailing = {site for site, kinds in by_site.items() if kinds[-1] and not all(kinds)}

    def can_be_passed(self, first: Site, second: Site) -> bool:
        """Whether some path leads from an access at one site to one at the other, and meets no barrier."""
        pending = [
            (block, position + 1)
            for block, events in self._events.items()
            for position, event in enumerate(events)
            if event == (first, False)
        ]
        seen = set(pending)
        while pending:
            block, start = pending.pop()
            events = self._events.get(block, [])[start:]
            stop = next((each for each in events if each.is_barrier or each.site == second), None)
            if stop and not stop.is_barrier:
                return True
            following = set() if stop else {(each, 0) for each in self._successors[block]} - seen
            seen |= following
            pending += following
        return False
