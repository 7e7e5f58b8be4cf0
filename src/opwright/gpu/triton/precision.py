"""Where a GPU computes with fewer digits than the simulator does, by the kernel's own choice."""

import re
from functools import lru_cache

from opwright.gpu.access import Place
from opwright.gpu.triton.ir import Module, Operation

#: The bits that each keeps, by NVIDIA's guide to PTX. Those that Triton chooses for `exp`, `sqrt` and `/` are off by at
#: most two units in the last place, which the bound on float32 allows.
_APPROXIMATE = {r"tanh\.approx\S*": 11, r"(sin|cos)\.approx\S*|__nv_fast_(sin|cos|tan)f": 20}


@lru_cache(256)
def tf32_products(module: Module) -> list[Operation]:
    dots = (op for op in module.operations if op.name == "tt.dot" and op.types[0].element == "f32")
    return [op for op in dots if op.attribute("inputPrecision") == "tf32"]


@lru_cache(256)
def approximations(module: Module) -> list[tuple[str, Place, int]]:
    texts = {op.place: op.first_string for op in module.operations if op.name == "tt.elementwise_inline_asm"}
    texts |= {op.place: op.attribute("symbol") for op in module.operations if op.name == "tt.extern_elementwise"}
    matches = (
        (re.search(pattern, text), place, bits)
        for place, text in texts.items()
        for pattern, bits in _APPROXIMATE.items()
    )
    return [(found[0], place, bits) for found, place, bits in matches if found]
