"""Calling a declared operator on a value that the program already has.

The declaration draws its arguments as for any check, with its questions answered so as to suit that value. Where the
two still do not fit, slices, pads and casts go between them.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
import torch.nn.functional as F

from opwright.core.call import Call
from opwright.core.errors import DeclarationError
from opwright.core.names import dtype_label
from opwright.core.opinfo import OpInfo
from opwright.fuzz.builder import DTYPES, LAYOUTS, MOST_ELEMENTS, Builder, Tensor
from opwright.inputs.choices import Axis, Choice, Rejected, Scope
from opwright.inputs.domain import Domain
from opwright.inputs.layouts import Shape
from opwright.inputs.recipe import Recipe, draw_recipe
from opwright.inputs.sample import make_sample
from opwright.inputs.shapes import shape_label
from opwright.inputs.spec import TensorSpec
from opwright.judge.base import Both, Leading
from opwright.judge.bound import close

_SCOPE = Scope("standard", DTYPES, ("normal",), LAYOUTS, MOST_ELEMENTS // 3)


class _Suiting:
    """Answers with the dtype and the extents of a value where it may, and at random elsewhere."""

    def __init__(self, builder: Builder, value: Tensor) -> None:
        self._builder, self._value = builder, value
        self._shapes, self._extents = [shape_label(tuple(value.shape))], list(map(str, value.shape))

    def choose(self, axis: Axis) -> Choice:
        keys, rng = list(axis.options), self._builder.rng
        wanted = self._shapes if axis.role == "shape" else self._extents if axis.role == "length" else None
        if wanted and axis.parse:
            with suppress(ValueError):
                return Choice(axis, wanted[0], axis.parse(wanted.pop(0)))
        if axis.role == "dtype":
            keys = [key for key in keys if key == dtype_label(self._value.dtype)] or keys[:1]
        elif axis.role == "length":
            keys = [key for key in keys if 0 < axis.options[key] <= 17] or keys
        elif axis.role == "shape":
            keys = [key for key in keys if 0 not in axis.options[key]] or keys
        elif axis.role == "values" or self._builder.chance(0.7 if axis.role == "layout" else 0.3):
            keys = keys[:1]
        key = rng.choice(keys)
        return Choice(axis, axis.label(key), axis.options[key])


def cast(builder: Builder, value: Tensor, dtype: torch.dtype) -> Tensor:
    """Converting a float to an integer type that cannot hold it is undefined."""
    if dtype != torch.bool and not dtype.is_floating_point and value.is_floating_point():
        limits = torch.iinfo(dtype)
        if value.min().item() < limits.min or value.max().item() >= limits.max:
            raise Rejected
    return value if value.dtype == dtype else builder.call(Tensor.to, value, dtype)


def _with_rank(builder: Builder, value: Tensor, rank: int) -> Tensor:
    """The shortest dimensions go first, which loses the fewest elements."""
    while value.ndim > rank:
        dim = value.shape.index(min(value.shape))
        value = builder.call(torch.select, value, dim, builder.rng.randrange(value.shape[dim]))
    return value if value.ndim == rank else builder.call(Tensor.view, value, (*[1] * (rank - value.ndim), *value.shape))


def _resized_by_dimension(builder: Builder, value: Tensor, shape: Shape) -> Tensor:
    value = _with_rank(builder, value, len(shape))
    for dim, (old, new) in enumerate(zip(value.shape, shape, strict=True)):
        if old > new:
            value = builder.call(torch.narrow, value, dim, builder.rng.randint(0, old - new), new)
    missing = [0 if old == 1 else new - old for old, new in zip(value.shape, shape, strict=True)]
    if any(missing):
        value = builder.call(F.pad, value, [side for more in missing[::-1] for side in (0, more)], value=1)
    return value if value.shape == shape else builder.call(Tensor.expand, value, shape)


def resized(builder: Builder, value: Tensor, shape: Sequence[int]) -> Tensor:
    shape, count = tuple(shape), math.prod(shape)
    if value.shape == shape:
        return value
    if value.numel() != count:
        # Going through a flat tensor leaves indices with divisions, which take a compiler long to simplify.
        if builder.chance(0.85):
            return _resized_by_dimension(builder, value, shape)
        flat = builder.call(torch.flatten, value)
        flat = builder.call(Tensor.repeat, flat, -(-count // len(flat))) if len(flat) < count else flat
        value = builder.call(torch.narrow, flat, 0, 0, count) if len(flat) > count else flat
    return builder.call(torch.reshape, value, shape)


def _is_within(value: Tensor, domain: Domain) -> bool:
    is_bounded = domain.low > -math.inf or domain.high < math.inf
    if is_bounded and not domain.low <= value.min().item() <= value.max().item() <= domain.high:
        return False
    return not (domain.nonzero and not value.all()) and not (domain.step and value.is_floating_point())


def _conditioned(builder: Builder, value: Tensor, attempt: int) -> Tensor:
    """Later attempts first bring the value between 0 and 1, or above 1, where most functions are defined."""
    if attempt < 2 or not value.is_floating_point():
        return value
    if attempt % 2:
        return builder.call(torch.add, builder.call(torch.abs, value), 1.25)
    return builder.call(torch.sigmoid, value)


def _usable_outputs(recipe: Recipe, operands: Sequence[Tensor]) -> int | None:
    """How many of the outputs have one right answer. None stands for all."""
    judge = (recipe.op.judge or close).for_case(recipe.drawn)
    if not judge.random and isinstance(judge, (Both, Leading)):
        return 1
    has_no_ties = judge.breaks_ties and all(len(each.unique()) == each.numel() for each in operands[:1])
    if judge.random or (judge.self_sufficient and not (has_no_ties and getattr(judge, "ordered", True))):
        raise Rejected
    return None


def _arguments(builder: Builder, op: OpInfo, value: Tensor, attempt: int) -> tuple[Call, int | None]:
    try:
        recipe = draw_recipe(op, _Suiting(builder, value), _SCOPE)
        if any(spec.dtype not in DTYPES or not 0 < spec.numel <= MOST_ELEMENTS for spec in recipe.tensors):
            raise Rejected
        drawn = make_sample(recipe, builder.rng.getrandbits(32)).values
    except DeclarationError as error:
        raise Rejected from error
    fixed = {other.name for spec in recipe.tensors for other in spec.uses} | set(recipe.mutated)

    def is_free(spec: TensorSpec) -> bool:
        is_label = spec.is_index_or_mask and spec.dtype != torch.bool
        return not (spec.build or spec.literal is not None or is_label or spec.name in fixed)

    free = list(filter(is_free, recipe.tensors))
    fitting = [spec for spec in free if (spec.shape, spec.dtype) == (value.shape, value.dtype)]
    taker = builder.rng.choice(fitting) if fitting and builder.chance(0.3) else next(iter(fitting or free), None)

    def operand(spec: TensorSpec) -> Tensor:
        if spec is taker:
            found = _conditioned(builder, value, attempt)
            # An operator of one tensor often takes other extents than it drew, and raises if it does not.
            is_as_good = len(recipe.tensors) == 1 and found.ndim == spec.ndim and not (attempt or spec.only_contiguous)
            found = cast(builder, found if is_as_good else resized(builder, found, spec.shape), spec.dtype)
        elif spec in free and builder.chance(0.5):
            found = builder.alike(spec.shape, spec.dtype, 0.9)
        else:
            return builder.given(drawn[spec.name], spec.layout, is_constant=spec in free and builder.chance(0.4))
        if not _is_within(found, spec.domain):
            raise Rejected
        return (
            builder.call(torch.clone, found, memory_format=torch.contiguous_format) if spec.only_contiguous else found
        )

    operands = list(map(operand, recipe.tensors))
    return recipe.bind(operands), _usable_outputs(recipe, operands)


def call_declared(builder: Builder, op: OpInfo, value: Tensor) -> Tensor:
    """The first output of the operator, with `value` among its arguments if it can take it."""
    for attempt in range(4):
        with builder.attempt():
            return builder.apply(op.fn, *_arguments(builder, op, value, attempt))[0]
    raise Rejected


def call_in_place(builder: Builder, op: OpInfo, target: Tensor) -> None:
    """The operator's in-place form, once its plain form has shown that the result is fit to be written."""
    if (method := getattr(Tensor, f"{op.name}_", None)) is None:
        raise Rejected
    call, usable = _arguments(builder, op, target, 0)
    is_fit = False
    with builder.attempt():
        result = builder.apply(op.fn, call, usable)[0]
        is_fit = (result.shape, result.dtype) == (target.shape, target.dtype)
        raise Rejected
    if not (is_fit and call.args and call.args[0] is target):
        raise Rejected
    builder.write(method, call)
