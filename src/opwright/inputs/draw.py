"""`Draw`: how a declaration asks for its arguments."""

import keyword
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch

from opwright._torch import HAVE_NARROW_COMPLEX, is_inexact
from opwright.core.call import OMIT
from opwright.core.case import OMITTED, Case
from opwright.core.errors import DeclarationError
from opwright.core.names import dtype_label
from opwright.core.query import Term
from opwright.inputs.choices import Axis, Choice, Chooser, Rejected, Role, Scope, label_of
from opwright.inputs.domain import ANY, Domain
from opwright.inputs.dtypes import FLOATS, RARE_LIKE
from opwright.inputs.layouts import Shape, layouts_for
from opwright.inputs.scalars import extreme_elements, extreme_options
from opwright.inputs.shapes import LENGTHS, LONGEST, SHAPES, broadcast_partners, parse_shape, shape_label
from opwright.inputs.spec import Structure, TensorSpec
from opwright.inputs.values import kinds_for

Rank = int | tuple[int, int]
_MAX_SIZE = Scope().max_size
_LONGEST_LENGTH = {str(LONGEST): LONGEST}


class Draw:
    """Each method asks one named question. The kit answers them so as to cover the edges, and spells the
    answers in the case's id. A declaration must ask the same questions whenever it gets the same answers.
    """

    def __init__(self, chooser: Chooser, scope: Scope, mutated: Collection[str] = ()) -> None:
        self._chooser = chooser
        self._scope = scope
        self._mutated = mutated
        self._choices: dict[str, Choice] = {}
        self._size = 1
        #: Narrows the options, for an entry that borrows another's draws.
        self._terms: tuple[Term, ...] = ()

    def _ask(self, axis: Axis) -> Any:
        if axis.name in self._choices:
            raise DeclarationError(f"{axis.name!r} is drawn twice: each draw needs a name of its own")
        for term in self._terms:
            if term.name == axis.name:
                kept = (key for key in axis.options if term.matches(Case({axis.name: axis.label(key)})))
                axis = axis._replace(options={key: axis.options[key] for key in kept})
        if not axis.options:
            raise Rejected
        choice = self._choices[axis.name] = self._chooser.choose(axis)
        return choice.value

    # Arguments

    @staticmethod
    def _argument(name: str, options: Sequence[Any] | Mapping[str, Any]) -> Axis:
        if not name.isidentifier():
            raise DeclarationError(f"a draw's name must be a Python identifier, and {name!r} is not")
        pairs = options.items() if isinstance(options, Mapping) else ((value, value) for value in options)
        return Axis(name, {label_of(label): value for label, value in pairs})

    def choice(self, name: str, options: Sequence[Any] | Mapping[str, Any]) -> Any:
        """One of `options`, which come plainest first. A mapping gives each a label of its own."""
        axis = self._argument(name, options)
        has_floats = not isinstance(options, Mapping) and any(type(value) is float for value in options)
        return self._ask(axis._replace(extremes=extreme_options(name)) if has_floats else axis)

    def _element(self, name: str, options: Sequence[Any], dtype: torch.dtype, domain: Domain = ANY) -> Any:
        """A number that stands in for an element of `dtype`, and so has the extreme values of one."""
        return self._ask(self._argument(name, options)._replace(extremes=extreme_elements(dtype, domain)))

    def option(self, name: str, *values: Any) -> Any:
        """An optional argument: `OMIT`, or one of `values`."""
        return self.choice(name, (OMIT, *values))

    def flag(self, name: str) -> Any:
        """`OMIT`, False or True."""
        return self.option(name, False, True)

    def integer(self, name: str, low: int, high: int) -> int:
        """A whole number from `low` to `high` inclusive: the ends, their neighbours and the middle."""
        edges = {"low": low, "above": low + 1, "middle": (low + high) // 2, "below": high - 1, "high": high}
        options: dict[str, int] = {}
        for key, value in edges.items():
            if low <= value <= high and value not in options.values():
                options[key] = value
        return self._ask(Axis(name, options, "argument", _int_parser(low, high), str))

    def ints(self, name: str, count: int, values: Sequence[int], *, optional: bool = True) -> Any:
        """A stride, padding or the like for `count` dimensions: each of `values`, and asymmetric tuples."""
        tuples = [tuple(values[(start + i) % len(values)] for i in range(count)) for start in range(len(values))]
        return self.choice(name, [*([OMIT] if optional else []), *values, *tuples])

    def scalar(self, name: str, *, optional: bool = True) -> Any:
        """A Python number, such as `alpha`, that the case's dtype holds exactly."""
        dtype = self.dtype()
        values: list[Any] = [True, False] if dtype == torch.bool else [2, 0, 1]
        if dtype.is_signed:
            values.append(-3)
        if is_inexact(dtype):
            values += [0.5, -1.25]
        if dtype.is_complex:
            values.append(1.5 - 2j)
        return self._element(name, [OMIT, *values] if optional else values, dtype)

    def dim(self, name: str, *, of: TensorSpec | int, nonempty: bool = False, also: Sequence[Any] = ()) -> Any:
        """A dimension of a tensor, or of a rank, counted from either end. `also` adds options such as None."""
        dims = [*also, *_dims_of(of, nonempty)]
        return self._ask(Axis(name, {label_of(dim): dim for dim in dims}, "dim"))

    def dims(self, name: str, *, of: TensorSpec, nonempty: bool = False, also: Sequence[Any] = ()) -> Any:
        """One dimension, or a tuple of several in any order. With `nonempty`, an empty tensor gets no `also`."""
        rank, single = of.ndim, _dims_of(of, nonempty)
        several = [(-1,), (0, -1), (1, 0), (-2, -1), (0, 2), (2, 0, 1), tuple(range(rank))]
        valid = [
            dims
            for dims in several
            if dims and set(dims) <= set(single) and len({dim % max(rank, 1) for dim in dims}) == len(dims)
        ]
        options = [*(() if nonempty and not of.numel else also), *single, *valid]
        return self._ask(Axis(name, {label_of(dims): dims for dims in options}, "dim"))

    def require(self, condition: object) -> None:
        """Give up on this combination unless `condition` holds. Prefer drawing only what is valid."""
        if not condition:
            raise Rejected

    # Dtypes and shapes

    def dtype(self, dtypes: Sequence[torch.dtype] | None = None) -> torch.dtype:
        """The case's dtype. The first call, or the first tensor, draws it; later calls return it."""
        if "dtype" in self._choices:
            return self._choices["dtype"].value
        forced, allowed = self._scope.forced_dtype, self._scope.dtypes
        offered = [forced] if forced else [dtype for dtype in dtypes or FLOATS if allowed is None or dtype in allowed]
        return self._ask(_dtype_axis(tuple(offered)))

    def shape(self, name: str, *, rank: Rank = (0, 6), nonempty: bool = False, max_size: int = _MAX_SIZE) -> Shape:
        """A whole shape. `rank` is one rank, or the lowest and the highest."""
        ranks = (rank, rank) if isinstance(rank, int) else rank
        room = max(1, min(max_size, self._scope.max_size // self._size))
        options = _shape_options(self._scope.depth, ranks, nonempty, room)

        def parse(label: str) -> Shape:
            shape = parse_shape(label)
            if min(shape, default=1) < nonempty or not _fits(shape, ranks, nonempty, max_size):
                raise ValueError(label)
            return shape

        shape = self._ask(Axis(name, options, "shape", parse, extremes=_longest_shapes(ranks)))
        self._size *= max(1, math.prod(shape))
        return shape

    def extent(self, name: str, low: int = 0, high: int = _MAX_SIZE) -> int:
        """The length of one dimension, around vector and tile edges. The product of all extents stays bounded."""
        room = min(high, self._scope.max_size // self._size)
        lengths = [length for length in LENGTHS[self._scope.depth] if low <= length <= room]
        if low not in lengths:
            lengths.append(low)
        options = {str(length): length for length in lengths}
        length = self._ask(Axis(name, options, "length", _int_parser(low, high), extremes=_LONGEST_LENGTH))
        self._size *= max(1, length)
        return length

    def broadcast(self, name: str, shape: Sequence[int], *, grow: bool = False) -> Shape:
        """A shape that broadcasts to `shape`. With `grow`, also one that `shape` broadcasts to."""
        return self._ask(Axis(name, broadcast_partners(tuple(shape), grow=grow)))

    # Tensors

    def tensor(
        self,
        name: str,
        shape: Sequence[int] | None = None,
        *,
        dtypes: Sequence[torch.dtype] | None = None,
        dtype: torch.dtype | None = None,
        rank: Rank = (0, 6),
        nonempty: bool = False,
        max_size: int = _MAX_SIZE,
        domain: Domain = ANY,
        build: Callable[..., torch.Tensor] | None = None,
        uses: Sequence[TensorSpec] = (),
        grad: bool = True,
        structure: Structure | None = None,
        optional: bool = False,
        contiguous: bool = False,
    ) -> TensorSpec:
        """A tensor, in every layout and with every kind of values that its domain allows.

        Args:
            shape: Drawn if not given, within `rank`, `nonempty` and `max_size`.
            dtypes: What the case's dtype may be, if this draw is the first. The default is the four floats.
            dtype: This tensor's dtype, where it is not the case's.
            build: Makes a constraint hold. It gets the generated values in float64, complex128, int64 or bool,
                then the values of each tensor in `uses`, and returns a tensor of this shape.
            grad: False if the operator is not differentiable in this tensor.
            structure: The kind of matrix that the operator assumes. Gradients are checked within that kind.
            optional: The result may be `OMIT`.
            contiguous: The operator takes no other layout.
        """
        if not name.isidentifier() or keyword.iskeyword(name):
            raise DeclarationError(f"a tensor's name must be a Python identifier, and {name!r} is not")
        if dtype is None or dtypes is not None:
            case_dtype = self.dtype(dtypes)
            dtype = dtype or case_dtype
        if optional and not self.choice(f"has_{name}", {"omitted": False, "yes": True}):
            return OMIT
        shape = self.shape(name, rank=rank, nonempty=nonempty, max_size=max_size) if shape is None else tuple(shape)
        kinds = ("normal",) if 0 in shape else kinds_for(dtype, domain)
        values = self._ask(_narrowed(f"{name}.values", kinds, "values", self._scope.values))
        layout = "contiguous" if contiguous else self._layout(name, shape, dtype, overlap=build is None)
        return TensorSpec(
            name, shape, dtype, layout, values, domain, build, uses, grad, structure, only_contiguous=contiguous
        )

    def _layout(self, name: str, shape: Shape, dtype: torch.dtype, *, overlap: bool) -> str:
        layouts = layouts_for(shape, dtype, overlap=overlap and name not in self._mutated)
        return self._ask(_narrowed(f"{name}.layout", layouts, "layout", self._scope.layouts))

    def operands(
        self,
        first: str,
        second: str,
        *,
        dtypes: Sequence[torch.dtype] = FLOATS,
        domain: Domain = ANY,
        second_domain: Domain | None = None,
        mixed: bool = True,
        scalar: bool = True,
    ) -> tuple[TensorSpec, Any]:
        """Two operands that broadcast. The second may have another dtype (`mixed`) or be a Python `scalar`."""
        dtype, second_domain = self.dtype(dtypes), second_domain or domain
        others = [other for other in dtypes if other != dtype] if mixed and not self._scope.forced_dtype else []
        forms = ["tensor"]
        if others:
            forms.append("mixed")
        if scalar:
            forms.append("scalar")
        # Asked first, so that most cases keep one dtype and with it the whole range of values.
        form = self._ask(
            Axis(f"{second}_is", {(OMITTED if form == "tensor" else form): form for form in forms}, "form")
        )
        other = dtype
        if form == "mixed":
            other = self._ask(Axis(f"{second}.dtype", {dtype_label(other): other for other in others}))
            unsigned = not (dtype.is_signed and other.is_signed)
            domain, second_domain = _held_by_all(domain, unsigned), _held_by_all(second_domain, unsigned)
        x = self.tensor(first, domain=domain)
        if form == "scalar":
            numbers: list[float] = [True] if dtype == torch.bool else [2, 0, 1, 3]
            if dtype.is_signed:
                numbers.append(-3)
            if is_inexact(dtype):
                numbers += [0.5, -1.25]
            inside = [
                n for n in numbers if second_domain.low <= n <= second_domain.high and (n or not second_domain.nonzero)
            ]
            return x, self._element(second, inside, dtype, second_domain)
        y = self.tensor(second, self.broadcast(second, x.shape, grow=True), dtype=other, domain=second_domain)
        # A 0-d complex operand would promote a half one to 32-bit complex, which few operators take.
        self.require(
            not any(
                a.dtype in HAVE_NARROW_COMPLEX and a.shape and b.dtype.is_complex and not b.shape
                for a, b in ((x, y), (y, x))
            )
        )
        return x, y

    def index(
        self,
        name: str,
        shape: Sequence[int],
        *,
        below: int,
        unique_along: int | None = None,
        negative: bool = False,
        dtypes: Sequence[torch.dtype] = (torch.int64,),
    ) -> TensorSpec:
        """Indices into a dimension of extent `below`. They repeat, except along the dimension `unique_along`."""
        shape = tuple(shape)
        needed = 0 if 0 in shape else 1 if unique_along is None or not shape else shape[unique_along]
        self.require(needed <= below)
        labels = {"same" if dtype == dtypes[0] else dtype_label(dtype): dtype for dtype in dtypes}
        dtype = self._ask(Axis(f"{name}.dtype", labels))
        layout = self._layout(name, shape, dtype, overlap=unique_along is None)
        picker = _IndexPicker(below, unique_along, negative)
        return TensorSpec(name, shape, dtype, layout, "uniform", build=picker, bound=below, is_index_or_mask=True)

    def mask(self, name: str, shape: Sequence[int], *, optional: bool = False) -> TensorSpec:
        """A bool tensor: half, all, none, most or few of it True."""
        spec = self.tensor(name, shape, dtype=torch.bool, optional=optional)
        return spec and replace(spec, is_index_or_mask=True)


class _IndexPicker:
    """Turns uniform numbers in [0, 1) into indices."""

    def __init__(self, below: int, unique_along: int | None, negative: bool) -> None:
        self.below, self.unique_along, self.negative = below, unique_along, negative

    def __call__(self, uniform: torch.Tensor) -> torch.Tensor:
        if self.unique_along is None or uniform.ndim == 0 or uniform.numel() == 0:
            index = (uniform * self.below).long()
        else:
            # Adding its rank to each of some sorted numbers makes them distinct.
            slack = self.below - uniform.shape[self.unique_along]
            index = uniform.argsort(self.unique_along).argsort(self.unique_along) + (uniform * (slack + 1)).long()
        return torch.where((uniform * 4096).frac() < 0.3, index - self.below, index) if self.negative else index


@lru_cache(maxsize=4096)
def _narrowed(name: str, labels: tuple[str, ...], role: Role, allowed: tuple[str, ...] | None) -> Axis:
    kept = [label for label in labels if allowed is None or label in allowed]
    return Axis(name, {label: label for label in kept or labels}, role)


@lru_cache(maxsize=256)
def _dtype_axis(offered: tuple[torch.dtype, ...]) -> Axis:
    rare = {dtype_label(dtype): dtype for common in offered for dtype in RARE_LIKE.get(common, ())}
    return Axis("dtype", {dtype_label(dtype): dtype for dtype in offered}, "dtype", extremes=rare)


@lru_cache(maxsize=64)
def _longest_shapes(ranks: tuple[int, int]) -> dict[str, Shape]:
    """Long in the last dimension, and long in the first, which most kernels sum in another way."""
    ones = (1,) * (max(ranks[0], 1) - 1)
    shapes = [(*ones, LONGEST), (LONGEST, *(ones or (1,)))]
    return {shape_label(shape): shape for shape in shapes if len(shape) <= ranks[1]}


def _held_by_all(domain: Domain, unsigned: bool) -> Domain:
    """Values that every dtype holds exactly: PyTorch leaves open whether it converts an operand before using it."""
    low = max(domain.low, 0 if unsigned else -15)
    return replace(domain, low=low, high=min(domain.high, 15), finite=True, moderate=True, step=max(domain.step, 0.125))


def _dims_of(of: TensorSpec | int, nonempty: bool) -> list[int]:
    rank = max(of if isinstance(of, int) else of.ndim, 1)
    dims = [*range(rank), *range(-1, -rank - 1, -1)]
    return [dim for dim in dims if isinstance(of, int) or not nonempty or of.extent(dim)]


def _int_parser(low: int, high: int) -> Callable[[str], int]:
    def parse(label: str) -> int:
        if not low <= int(label) <= high:
            raise ValueError(label)
        return int(label)

    return parse


def _fits(shape: Shape, ranks: tuple[int, int], nonempty: bool, max_size: int) -> bool:
    return ranks[0] <= len(shape) <= ranks[1] and nonempty <= math.prod(shape) <= max_size


@lru_cache(maxsize=1024)
def _shape_options(depth: Any, ranks: tuple[int, int], nonempty: bool, max_size: int) -> dict[str, Shape]:
    # Shapes of a lower rank are padded, so that an operator on images still meets every length.
    padded = [(2, 1, 1, 1, 1, 1)[: max(0, ranks[0] - len(shape))] + shape for shape in SHAPES[depth]]
    return {shape_label(shape): shape for shape in padded if _fits(shape, ranks, nonempty, max_size)}
