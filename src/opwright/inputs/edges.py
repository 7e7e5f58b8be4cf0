"""Edges that involve several of a call's tensors, or go beyond its declaration. A case names one as `edge=`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from opwright.core.names import dtype_label
from opwright.inputs.domain import Domain
from opwright.inputs.dtypes import FLOATS, INTEGERS
from opwright.inputs.spec import TensorSpec
from opwright.inputs.values import kinds_for

#: The tensors that an edge replaces.
Changes = Sequence[TensorSpec]
#: Each label starts with the name of its kind of edge.
Edges = Iterator[tuple[str, Changes]]
#: Eager PyTorch may reject a call with one of these, because its declaration does not promise them.
UNDECLARED = ("mixed", "promoted", "nan")
_MIXED_WITH = {
    torch.float32: (torch.bfloat16, torch.float64),
    torch.float64: (torch.float32,),
    torch.float16: (torch.float32,),
    torch.bfloat16: (torch.float32,),
}
#: A partner with more digits, one with fewer, and one whose values the result's dtype cannot hold.
_PROMOTED_WITH = {
    torch.float32: (torch.float64, torch.int64, torch.bfloat16),
    torch.float64: (torch.float32, torch.int64),
    torch.float16: (torch.float32, torch.int64),
    torch.bfloat16: (torch.float32, torch.int64, torch.float16),
    torch.int64: (torch.float32, torch.int32, torch.uint8),
}
_LARGEST_IN_HALF = 60000


def _free(tensors: Sequence[TensorSpec], dtypes: Sequence[torch.dtype] = FLOATS) -> list[TensorSpec]:
    """The tensors of data whose values no constraint ties to another's."""
    used = {other.name for spec in tensors for other in spec.uses}
    return [
        spec
        for spec in tensors
        if spec.dtype in dtypes
        and spec.numel
        and not (spec.build or spec.is_index_or_mask or spec.literal is not None or spec.name in used)
    ]


def _confined(domain: Domain, values: torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(domain.confine(values.numpy()))


def _pick(raw: torch.Tensor, count: int) -> torch.Tensor:
    """A number below `count` for each element, from the digits of its random value."""
    return (raw.abs() * 1021).long() % count


def _specials(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """Zeros, ones, limits, infinities and NaN in every operand at once, so that each meets each."""
    free = _free(tensors, FLOATS + INTEGERS)
    if len(free) > 1 and (is_pointwise or all(spec.domain.extreme for spec in free)):
        yield "specials", [replace(spec, values="specials") for spec in free]


def _equal(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    def build(domain: Domain, raw: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return _confined(domain, other.expand_as(raw))

    free = _free(tensors, FLOATS + INTEGERS)
    for spec in free[1:]:
        # The smaller one is repeated in the larger.
        part, whole = (free[0], spec) if _fits_in(free[0], spec) else (spec, free[0])
        if part.dtype == whole.dtype and _fits_in(part, whole):
            yield f"equal:{spec.name}", [replace(whole, build=partial(build, whole.domain), uses=(part,))]


def _multiples(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """A whole multiple is rounded, which leaves the quotient just below or just above an integer."""
    free = _free(tensors)
    if is_pointwise and len(free) > 1 and _fits_in(free[1], free[0]):
        x, y = free[:2]
        build = lambda raw, divisor: _confined(x.domain, divisor * (_pick(raw, 24) + 1))  # noqa: E731
        yield "multiples", [replace(x, build=build, uses=(y,))]


def _fits_in(part: TensorSpec, whole: TensorSpec) -> bool:
    pairs = zip(part.shape[::-1], whole.shape[::-1], strict=False)
    return part.ndim <= whole.ndim and all(extent in (1, other) for extent, other in pairs)


def _far(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """Gaps at which the exponential of a difference overflows even in float64."""
    if wide := [spec for spec in _free(tensors) if "spread" in kinds_for(spec.dtype, spec.domain)]:
        yield "far", [replace(spec, values="far") for spec in wide]


def _skewed(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """A few indices take most of the places, as common words do."""

    def build(pick: Callable[..., torch.Tensor], uniform: torch.Tensor, *used: torch.Tensor) -> torch.Tensor:
        return pick(torch.where((uniform * 64).frac() < 0.6, uniform.flatten()[0], uniform), *used)

    for spec in tensors:
        if spec.values == "uniform" and spec.build and spec.numel > 2 and not any(spec in t.uses for t in tensors):
            yield f"skewed:{spec.name}", [replace(spec, build=partial(build, spec.build))]


def _nan(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """NaN in a tensor that is declared finite. Elementwise, it also meets the zeros and infinities of the others."""

    def beside_nan(raw: torch.Tensor, partner: torch.Tensor) -> torch.Tensor:
        special = raw.new_tensor([0.0, torch.inf, 1.0, -torch.inf])[_pick(raw, 4)]
        return torch.where(partner.isnan() & (_pick(raw, 5) > 0), special, raw)

    free = _free(tensors)
    for spec in (each for each in free if each.domain.finite):
        with_nan = replace(
            spec, values="many_nan" if is_pointwise else "nan", domain=replace(spec.domain, finite=False)
        )
        others = [each for each in free if is_pointwise and each is not spec and _fits_in(spec, each)]
        yield f"nan:{spec.name}", [with_nan, *(replace(each, build=beside_nan, uses=(with_nan,)) for each in others)]


def _mixed(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """Both dtypes hold every value exactly, since PyTorch leaves open whether it converts an operand first."""
    floats, free = [spec for spec in tensors if spec.dtype in FLOATS], _free(tensors)
    if len(free) < 2 or free != floats or len({spec.dtype for spec in free}) > 1:
        return
    groups = {spec.name: [spec] for spec in free[1:]} | ({"others": free[1:]} if len(free) > 2 else {})
    for other in _MIXED_WITH[free[0].dtype]:
        narrow = min(other, free[0].dtype, key=lambda dtype: dtype.itemsize)
        for name, group in groups.items():
            changes = [replace(spec, exact_in=narrow, dtype=other if spec in group else spec.dtype) for spec in free]
            yield f"mixed:{name}:{dtype_label(other)}", changes


def _with_all_digits(spec: TensorSpec, dtype: torch.dtype, partner: torch.dtype) -> TensorSpec:
    domain = spec.domain
    if partner == torch.float16:
        domain = replace(domain, low=max(domain.low, -_LARGEST_IN_HALF), high=min(domain.high, _LARGEST_IN_HALF))
    is_wide = dtype in INTEGERS and "wide" in kinds_for(dtype, domain)
    return replace(spec, dtype=dtype, domain=domain, values="wide" if is_wide else "normal")


def _promoted(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """Two operands of different dtypes, each with all the digits that its own holds."""
    free = _free(tensors, FLOATS + INTEGERS)
    if not is_pointwise or len(free) != 2 or len(tensors) != 2 or free[0].dtype != free[1].dtype:
        return
    own = free[0].dtype
    for other in _PROMOTED_WITH.get(own, ()):
        changes = [_with_all_digits(free[0], own, other), _with_all_digits(free[1], other, own)]
        yield f"promoted:{dtype_label(other)}", changes


def _constant(tensors: Sequence[TensorSpec], is_pointwise: bool) -> Edges:
    """Equal terms, all counted in one place. The second tensor differs from the first, or a loss would be zero."""

    def first_index(pick: Callable[..., torch.Tensor], uniform: torch.Tensor, *used: torch.Tensor) -> torch.Tensor:
        return pick(uniform * 0 + 2.0**-13, *used)

    changes, kinds = [], itertools.cycle(("ones", "twos"))
    for spec in (each for each in tensors if each.literal is None):
        if spec.values == "uniform" and spec.build:
            changes.append(replace(spec, build=partial(first_index, spec.build)))
        else:
            changes.append(replace(spec, values="all" if spec.dtype == torch.bool else next(kinds)))
    yield "constant", changes


_KINDS = {
    "promoted": _promoted,
    "constant": _constant,
    "specials": _specials,
    "equal": _equal,
    "multiples": _multiples,
    "far": _far,
    "skewed": _skewed,
    "nan": _nan,
    "mixed": _mixed,
}


def kind_of(label: str) -> str:
    return label.partition(":")[0]


def edges_of(kind: str, tensors: Sequence[TensorSpec], *, is_pointwise: bool) -> dict[str, Changes]:
    """The edges of one kind that these tensors allow, by label."""
    return dict(_KINDS[kind](tensors, is_pointwise)) if kind in _KINDS else {}
