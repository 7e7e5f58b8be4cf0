"""What an example shows of the values that one input may hold, and other values like them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from opwright._torch import is_inexact

#: Each turns standard normal numbers into one kind of values. `dtype` is what they will be rounded to.
_Kind = Callable[[torch.Tensor, torch.dtype], torch.Tensor]


def _among(normal: torch.Tensor, special: float) -> torch.Tensor:
    """Ordinary values with a few special ones among them, and at least one."""
    return torch.where((normal * 64).frac().abs() < 0.02, special, normal).put_(
        torch.tensor([-1]), torch.tensor([special]).double()
    )


def _with_rows(values: torch.Tensor, fill: float, share: float = 1.0) -> torch.Tensor:
    """With the first `share` of every third row filled, the last row among them. A vector is one row."""
    rows = values.reshape(-1, values.shape[-1] if values.ndim else 1).clone()
    rows[(len(rows) - 1) % 3 :: 3, : int(rows.shape[1] * share)] = fill
    return rows.view(values.shape)


FINITE_KINDS: dict[str, _Kind] = {
    "signed": lambda normal, _: normal,
    "negative": lambda normal, _: -normal.abs() - 0.25,
    "tiny": lambda normal, _: normal * 2.0**-9,
    "large": lambda normal, _: normal * 48,
    "offset": lambda normal, dtype: normal + min(1000.0, 0.125 / torch.finfo(dtype).eps),
    "ties": lambda normal, _: (normal * 1.5).round().clamp(-2, 2) / 2,
    "zeros": lambda normal, _: torch.where((normal * 64).frac().abs() < 0.4, 0.0, normal),
    "zero_rows": lambda normal, _: _with_rows(normal, 0.0),
    # An exponential overflows at each of the first, and is 0 at each of the second.
    "far_above": lambda normal, _: normal * 4 + 160,
    "far_below": lambda normal, _: normal * 4 - 160,
}
SPECIAL_KINDS: dict[str, _Kind] = {
    "nan": lambda normal, _: _among(normal, torch.nan),
    "inf": lambda normal, _: _among(normal, torch.inf),
    "neginf": lambda normal, _: _among(normal, -torch.inf),
}
#: The example's own values, and others from the same distribution.
GIVEN, REDRAWN = "normal", "redrawn"
#: The example's own values, scaled and moved a little. They keep what no other kind does, as a matrix's definiteness.
NEARBY = "nearby"
#: Inputs of one shape have some rows in common.
EQUAL = "equal"
#: Some rows of a mask are all of its lower or its higher value, or start with a long stretch of that.
MASK_KINDS = {"rows_low": (min, 1.0), "rows_high": (max, 1.0), "starts_low": (min, 0.8), "starts_high": (max, 0.8)}
#: Integers that are numbers, and no indices, have either sign.
EITHER_SIGN = "either_sign"
KINDS = (GIVEN, REDRAWN, *FINITE_KINDS, *SPECIAL_KINDS, NEARBY, EQUAL, EITHER_SIGN, *MASK_KINDS)


@dataclass(frozen=True)
class ValueDomain:
    #: A float8 one is held in float32, since few operators take float8.
    example: torch.Tensor
    dtype: torch.dtype
    #: Indices, labels and masks keep to the values that the example has.
    is_discrete: bool
    #: The dimension along which it sums to 1, if it holds probabilities.
    sums_along: int | None
    #: "symmetric", "upper" or "lower", for a matrix of that kind.
    structure: str
    #: The reference has no answer for a negative value here, or for one above 1.
    is_positive: bool = False
    is_below_one: bool = False

    @staticmethod
    def of(example: torch.Tensor) -> "ValueDomain":
        plain = example.detach().resolve_conj()
        plain = plain.float() if is_float8(plain.dtype) else plain
        return ValueDomain(plain, example.dtype, _is_discrete(plain), _sums_along(plain), _structure(plain))

    @staticmethod
    def is_symmetric(example: torch.Tensor) -> bool:
        return _structure(example.float() if is_float8(example.dtype) else example.resolve_conj()) == "symmetric"

    @property
    def traits(self) -> tuple[object, ...]:
        """Two inputs with the same can hold the same values."""
        return self.dtype, self.sums_along, self.structure, self.is_positive, self.is_below_one

    @cached_property
    def is_constant(self) -> bool:
        return self.example.numel() > 1 and bool((self.example == self.example.flatten()[0]).all())

    @cached_property
    def is_mask(self) -> bool:
        """It has two values, or it is logits with minus infinity among them, or it is a mask that hides nothing."""
        example = self.example
        if not self.is_discrete or self.structure or example.numel() < 2:
            return False
        if example.dtype == torch.bool:
            return True
        if self.is_constant:
            # A vector of ones is more likely lengths or weights.
            return example.ndim > 1 and bool(example.max() == 1)
        return example.is_floating_point() or bool(example.min() == 0 and example.max() == 1)

    def has_other(self, mask_kind: str) -> bool:
        """Whether that kind gives a mask other values than the example's."""
        return self.is_mask and not (self.is_constant and MASK_KINDS[mask_kind][0](0, 1) == self.example.max())

    @property
    def may_be_numbers(self) -> bool:
        """Small integers are more likely codes or the widths of shifts, and sorted ones have a meaning too."""
        is_signed_integer = self.dtype.is_signed and not is_inexact(self.dtype) and self.dtype.itemsize > 1
        return is_signed_integer and self.example.numel() > 0 and bool(self.example.max() > 64) and not self._direction

    @cached_property
    def _direction(self) -> int:
        """1 if each row rises and -1 if each falls, as sorted ids and padding masks do, beyond what chance gives."""
        example = self.example
        if not example.ndim or example.shape[-1] < 3 or example.is_complex() or self.structure:
            return 0
        rises, falls = example[..., 1:] >= example[..., :-1], example[..., 1:] <= example[..., :-1]
        return 1 if rises.all() else -1 if falls.all() else 0

    def generate(self, kind: str, uniform: torch.Tensor, dtype: torch.dtype, below: int | None = None) -> torch.Tensor:
        """Values of a kind from `uniform` numbers in [0, 1). An index is also kept `below` an extent that shrank."""
        same_shape = uniform.shape == self.example.shape
        if not uniform.numel() or not self.example.numel():
            return uniform
        if kind in MASK_KINDS and self.is_mask:
            values = self._masked(kind, self._resampled(uniform))
        elif kind == EITHER_SIGN and self.may_be_numbers:
            values = self._resampled(uniform) * torch.where((uniform * 4096).frac() < 0.5, -1, 1)
        elif same_shape and (kind == GIVEN or (self.is_discrete and kind != REDRAWN)):
            values = self.example
        elif same_shape and kind == NEARBY:
            values = self._structured(self.example * (0.75 + uniform / 1000))
        elif self.is_discrete or kind in (GIVEN, REDRAWN, NEARBY):
            values = self._structured(self._resampled(uniform))
        else:
            normal = torch.special.ndtri(uniform.clamp(1e-9, 1 - 1e-9))
            values = self._structured(self._continuous(kind, normal, dtype))
        return values if below is None else torch.where(values >= below, values % max(below, 1), values)

    def _masked(self, kind: str, values: torch.Tensor) -> torch.Tensor:
        pick, share = MASK_KINDS[kind]
        if self.is_constant:
            # It is taken for a mask of padding, which comes at the end of a row.
            return _with_rows(values, pick(0, 1), share).flip(-1)
        return self._in_order(_with_rows(values, pick(self.example.min().item(), self.example.max().item()), share))

    def _in_order(self, values: torch.Tensor) -> torch.Tensor:
        return values.sort(descending=self._direction < 0).values if self._direction else values

    @cached_property
    def _sorted_pool(self) -> torch.Tensor:
        return self._pool.double().sort().values

    @property
    def _pool(self) -> torch.Tensor:
        if self.structure not in ("upper", "lower"):
            return self.example.flatten()
        inside = torch.ones_like(self.example, dtype=torch.bool)
        return self.example[inside.triu() if self.structure == "upper" else inside.tril()]

    def _resampled(self, uniform: torch.Tensor) -> torch.Tensor:
        flat = uniform.flatten()
        if not self.is_discrete and not self.example.is_complex():
            # Interpolating between the example's values gives new ones, and so no ties.
            ordered = self._sorted_pool
            place = flat * (len(ordered) - 1)
            return torch.lerp(ordered[place.long()], ordered[place.ceil().long()], place.frac()).view(uniform.shape)
        # Indices that do not repeat may have to stay so, as for a scatter.
        pool = self._pool
        is_distinct = len(pool) >= len(flat) and not is_inexact(pool.dtype) and len(pool.unique()) == len(pool)
        return self._in_order(pool[flat.argsort() if is_distinct else (flat * len(pool)).long()].view(uniform.shape))

    def _continuous(self, kind: str, normal: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        values = (FINITE_KINDS | SPECIAL_KINDS).get(kind, FINITE_KINDS["signed"])(normal, dtype)
        if self.sums_along is not None:
            is_zero = (values == 0) & (normal < normal.amax(self.sums_along, keepdim=True)) & (kind == "zeros")
            return normal.mul(3 if kind == "large" else 1).softmax(self.sums_along).masked_fill(is_zero, 0)
        if self.is_below_one:
            values = values / (1 + values.abs()) * 0.99
        values = values.abs() if self.is_positive else values
        if is_float8(dtype) and kind in FINITE_KINDS:
            values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
        return torch.complex(values, normal.flip(list(range(normal.ndim)))) if dtype.is_complex else values

    def _structured(self, values: torch.Tensor) -> torch.Tensor:
        if self.sums_along is not None:
            return values / values.sum(self.sums_along, keepdim=True)
        if self.structure == "symmetric":
            return torch.where(torch.ones_like(values, dtype=torch.bool).triu(), values, values.mT)
        return {"upper": torch.triu, "lower": torch.tril}.get(self.structure, torch.clone)(values)

    def narrowed(self, accepts: Callable[[torch.Tensor], bool]) -> "ValueDomain":
        """Ask the reference about the limits that the example keeps to. `accepts` tries other values for this input."""
        example = self.example
        if self.is_discrete or example.is_complex() or not example.numel():
            return self
        is_positive = bool((example >= 0).all()) and not accepts(-example - 0.25)
        is_below_one = bool((example.abs() <= 1).all()) and not accepts(example.abs() + 1.25)
        return replace(self, is_positive=is_positive, is_below_one=is_below_one)


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def _is_discrete(example: torch.Tensor) -> bool:
    """A floating-point tensor may hold a mask or labels too. A constant vector is more likely a weight."""
    if not example.is_floating_point():
        return not example.is_complex()
    distinct = example.unique()
    if not distinct.isfinite().all():
        return True
    is_mask = all(value in (0, 1, -1) or value <= -1e4 for value in distinct[:4].tolist()) and len(distinct) <= 3
    return is_mask and example.numel() > 3 and (len(distinct) > 1 or example.ndim > 1)


def _sums_along(example: torch.Tensor) -> int | None:
    if not example.is_floating_point() or not example.numel() or (example < 0).any() or _is_discrete(example):
        return None
    slack = 4 * torch.finfo(example.dtype).eps + 1e-5
    dims = (dim for dim in reversed(range(example.ndim)) if example.shape[dim] > 1)
    return next((dim for dim in dims if ((example.double().sum(dim) - 1).abs() < slack).all()), None)


def _structure(example: torch.Tensor) -> str:
    if (
        example.ndim < 2
        or min(example.shape[-2:]) < 2
        or not example.numel()
        or (example == example.flatten()[0]).all()
    ):
        return ""
    if example.shape[-1] == example.shape[-2] and torch.equal(example, example.mT):
        return "symmetric"
    return "upper" if torch.equal(example, example.triu()) else "lower" if torch.equal(example, example.tril()) else ""
