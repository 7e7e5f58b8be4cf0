"""How a Triton kernel uses atomics."""

import re
from functools import lru_cache

from opwright.gpu.atomics import Traits
from opwright.gpu.triton.ir import Module, Operation

_ATOMICS = frozenset({"tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load"})
_POLLING_PTX = re.compile(r"\batom\.|\bld\.\S*(acquire|relaxed|volatile)")
_FENCE = re.compile(r"membar\.(gl|sys)|fence\.\S*(gpu|sys)")


def is_volatile(op: Operation) -> bool:
    return op.name == "tt.load" and op.attribute("isVolatile") == "true"


@lru_cache(256)
def traits_of(module: Module) -> Traits:
    assembly = "\n".join(op.first_string for op in module.operations if op.name == "tt.elementwise_inline_asm")
    names = {op.name for op in module.operations}
    uses_atomic = any(op.is_used and (op.name in _ATOMICS or is_volatile(op)) for op in module.operations)
    communicates = uses_atomic or "tt.atomic_poll" in names or bool(_POLLING_PTX.search(assembly))
    return Traits(communicates, bool(_FENCE.search(assembly)), "scf.while" in names, uses_old_values=communicates)
