"""What a GPU would refuse at a launch, by Triton's later stages and its own checks of resources.

Tile sizes, warps, and integers that are 1 or multiples of 16 give one kernel hundreds of variants, and each takes up to
seconds to compile. So one stands for the others that have the same instructions, and of those only the shared memory
is worked out, if it might not fit. So it is for a kernel that has only everyday instructions and would take long.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
import triton
from triton.runtime import _allocation

from opwright.gpu.triton.frontend import Specialization
from opwright.gpu.triton.ir import Module, Operation, Type
from opwright.gpu.triton.values import dtype_of

#: The metadata of the first variant that was compiled.
_representatives: dict[tuple[Any, ...], Any] = {}
#: What one multiprocessor holds at once.
_MOST_PROGRAMS, _MOST_THREADS = 32, 2048
#: With more warps, a thread has too few registers for some instructions.
_FEW_WARPS = 8
_PRODUCTS = frozenset({"tt.dot", "tt.dot_scaled"})
#: Operations with these prefixes are lowered in ways that ptxas or the GPU may refuse.
_PARTICULAR = ("tt.load", "tt.store", "tt.atomic", "tt.d", "tt.make_tensor", "tt.fp_to", "tt.e", "tt.g", "tt.hist")
#: Among those, what ptxas is known to refuse on some GPUs or in some combinations.
_RARE = re.compile(r"inline_asm|descriptor|dot_scaled|f8E|cacheModifier.*evictionPolicy")
#: So many instructions for each thread take about half a second to compile.
_LONG = 3000


class _Needs(NamedTuple):
    instructions: frozenset[str]
    #: Generous bounds on the bytes of shared memory: for each stage of a pipeline, and besides.
    per_stage: int
    besides: int
    #: The most stages that a loop asks for itself.
    stages: int
    #: About how many instructions its threads have together, once its blocks are unrolled.
    size: int


def _bytes(kind: Type) -> int:
    return math.prod(kind.shape) * dtype_of(kind._replace(is_pointer=False)).itemsize


def _size(op: Operation) -> int:
    elements = max((math.prod(kind.shape) for kind in op.types), default=1)
    if op.name != "tt.dot":
        return elements
    has_tensor_cores = op.types[0].element != "f32" or "tf32" in op.attribute("inputPrecision")
    return math.prod(op.types[-1].shape) * op.types[0].shape[-1] // (16 if has_tensor_cores else 1)


def _without_names_and_shapes(op: Operation) -> str:
    text = re.sub(r"%[\w.$#-]+|\d+x", "", op.name + op.text)
    return re.sub(r'"(\d+)"', lambda found: op.strings[int(found[1])], text)


def _inlined(module: Module, op: Operation, *, in_loop: bool = False) -> Iterator[tuple[Operation, bool]]:
    yield op, in_loop
    inner = module.functions[op.symbol] if op.name == "tt.call" else op
    for each in (each for region in inner.regions for block in region for each in block.needed):
        yield from _inlined(module, each, in_loop=in_loop or op.name in ("scf.for", "scf.while"))


@lru_cache(256)
def _needs(module: Module) -> _Needs:
    ops = list(_inlined(module, module.kernel))
    particular = (op for op, _ in ops if op.name.startswith(_PARTICULAR) and op.name != "tt.expand_dims")
    instructions = frozenset(map(_without_names_and_shapes, particular))
    loops = [op for op, _ in ops if op.name == "scf.for"]
    stages = max((int(op.attribute("num_stages") or 0) for op in loops), default=0)
    unrolled = max((int(op.attribute("loop_unroll_factor") or 1) for op in loops), default=1)
    moved = sum(_bytes(op.types[-1]) for op, _ in ops if op.name.startswith("tt.descriptor"))
    operands = sum(_bytes(kind) for op, _ in ops if op.name in _PRODUCTS for kind in op.types[:-1])
    loaded = sum(_bytes(op.types[0]) for op, in_loop in ops if in_loop and op.name == "tt.load")
    largest = max((_bytes(kind) for op, _ in ops for kind in op.types if not kind.is_pointer), default=0)
    return _Needs(
        instructions,
        unrolled * (moved + (loaded if operands or stages else 0)),
        operands + 2 * largest,
        stages,
        sum(_size(op) for op, _ in ops),
    )


def _require_shared_memory(kernel: Specialization) -> None:
    needs = _needs(kernel.module)
    properties: Any = torch.cuda.get_device_properties()
    limit = properties.shared_memory_per_block_optin
    most = max(kernel.options.num_stages, needs.stages, 1) * needs.per_stage + needs.besides
    if most > limit and (shared := kernel.laid_out().shared) > limit:
        raise triton.OutOfResources(shared, limit, "shared memory")


def _is_long_and_ordinary(kernel: Specialization) -> bool:
    needs, options = _needs(kernel.module), kernel.options
    is_ordinary = options.num_ctas == 1 and options.maxnreg is None and not any(map(_RARE.search, needs.instructions))
    return is_ordinary and needs.size > _LONG * 32 * options.num_warps


def _is_limited_by_shared_memory_alone(kernel: Specialization) -> bool:
    """A B200 keeps products in a tensor memory, and specialized warps add threads of their own."""
    module = kernel.module
    uses_tensor_memory = kernel.target.arch >= 100 and any(op.name in _PRODUCTS for op in module.operations)
    return kernel.options.num_warps <= _FEW_WARPS and not uses_tensor_memory and "warp_specialize" not in module.text


def loadable_metadata(kernel: Specialization) -> Any:
    """Raises what Triton would. It gives None, or metadata whose needs this variant has at least."""
    options = {name: value for name, value in vars(kernel.options).items() if name not in ("num_warps", "num_stages")}
    known = _representatives.get(family := (kernel.kernel, _needs(kernel.module).instructions, repr(options)))
    if _is_limited_by_shared_memory_alone(kernel) and (known or _is_long_and_ordinary(kernel)):
        _require_shared_memory(kernel)
        return known
    binary = kernel.binary()
    # Asking for the launcher loads the kernel. If that has failed before, what is given raises the same error.
    if isinstance(binary.run, partial):
        binary.run()
    if not known:
        _representatives[family] = binary.metadata._replace(shared=0)
    return binary.metadata


def resident_programs(kernel: Specialization, multiprocessors: int, shared: int = 0) -> int:
    """The most that are under way at once. Registers may well allow fewer."""
    properties: Any = torch.cuda.get_device_properties()
    by_memory = properties.shared_memory_per_multiprocessor // max(shared, 1)
    return multiprocessors * max(1, min(_MOST_PROGRAMS, _MOST_THREADS // (32 * kernel.options.num_warps), by_memory))


def allocate_scratch(metadata: Any, programs: int) -> None:
    """Descriptors that a kernel makes need memory from the allocator of `triton.set_allocator`."""
    if metadata.global_scratch_size:
        size = programs * metadata.num_ctas * metadata.global_scratch_size
        _allocation._allocator.get()(size, metadata.global_scratch_align, torch.cuda.current_stream().cuda_stream)
