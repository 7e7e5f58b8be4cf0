"""Reductions, scans and `map_elementwise`, which apply a region of scalars to whole blocks."""

from collections.abc import Callable, Sequence

import numpy as np

from opwright.gpu.triton.arithmetic import function_for
from opwright.gpu.triton.ir import Block, Module, Operation
from opwright.gpu.triton.values import whole

#: Applies the operation's region to operands of one shape.
Combine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

_NAMES = "addf mulf maxnumf minnumf maximumf minimumf addi muli maxsi minsi maxui minui andi ori xori"
_COMMUTATIVE = frozenset(f"arith.{name}" for name in _NAMES.split())


def lone_function(module: Module, block: Block, arguments: Sequence[str]) -> Callable[..., np.ndarray] | None:
    """For a region that only applies one commutative operation to its two arguments, as most do."""
    if len(block.needed) != 2 or len(arguments) != 2:
        return None
    op, end = block.needed
    if op.operands != list(arguments) or end.operands != op.results:
        return None
    block.has_run = True
    if op.name == "tt.call":
        callee = module.functions[op.symbol]
        return lone_function(module, callee.regions[0][0], callee.arguments)
    return function_for(op) if op.name in _COMMUTATIVE else None


def whole_operands(op: Operation, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [whole(each, op.types[0].shape, max(map(len, operands))) for each in operands]


def reduce_by_halves(op: Operation, function: Callable[..., np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    x, before = whole(x, op.types[0].shape), (slice(None),) * (axis := int(op.attribute("axis")) + 1)
    while half := x.shape[axis] // 2:
        x = function(x[(*before, slice(half))], x[(*before, slice(half, None))])
    return [x.squeeze(axis)]


def reduce(op: Operation, combine: Combine, *operands: np.ndarray) -> list[np.ndarray]:
    """A tree over neighbours. Every extent of a block is a power of two."""
    parts = [np.moveaxis(each, int(op.attribute("axis")) + 1, -1) for each in whole_operands(op, operands)]
    while parts[0].shape[-1] > 1:
        parts = combine([*(each[..., ::2] for each in parts), *(each[..., 1::2] for each in parts)])
    return [each[..., 0] for each in parts]


def scan(op: Operation, combine: Combine, *operands: np.ndarray) -> list[np.ndarray]:
    axis, direction = int(op.attribute("axis")) + 1, -1 if op.attribute("reverse") == "true" else 1
    parts, shift = [np.moveaxis(each, axis, -1)[..., ::direction] for each in whole_operands(op, operands)], 1
    while shift < parts[0].shape[-1]:
        ends = combine([*(each[..., :-shift] for each in parts), *(each[..., shift:] for each in parts)])
        parts = [np.concatenate([each[..., :shift], end], -1) for each, end in zip(parts, ends, strict=True)]
        shift *= 2
    return [np.moveaxis(each[..., ::direction], -1, axis) for each in parts]


def map_elements(op: Operation, combine: Combine, *operands: np.ndarray) -> list[np.ndarray]:
    """The region takes and gives `pack` elements of each block at a time."""
    pack, blocks = int(op.attribute("pack") or 1), whole_operands(op, operands)
    results = combine([each.reshape(-1, pack)[:, k] for each in blocks for k in range(pack)])
    return [np.stack(results[k : k + pack], -1).reshape(blocks[0].shape) for k in range(0, len(results), pack)]
