"""What a launch finds on its GPU."""

from collections.abc import Callable
from dataclasses import dataclass

from opwright.gpu.access import Place


@dataclass(frozen=True)
class Hardware:
    multiprocessors: int
    #: Without it, Triton turns tensor descriptors into plain pointers, which need no alignment.
    has_tma: bool
    #: In one program.
    threads: int
    #: The most programs that are under way at once.
    capacity: int
    #: The bytes that each instruction of a compiled access moves, or 0 if that is not known.
    vector_width: Callable[[Place], int]
