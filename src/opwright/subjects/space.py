"""The input space of a user's reference: its examples, and other sizes, values, layouts and dtypes around them."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from opwright.core.call import Call
from opwright.core.case import FAULT, OMITTED
from opwright.execution.program import Source
from opwright.inputs.choices import Axis, Rejected
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import exact_layout, layouts_for
from opwright.inputs.spec import TensorSpec
from opwright.subjects.domains import EQUAL, GIVEN, KINDS, NEARBY, ValueDomain, is_float8
from opwright.subjects.form import Form
from opwright.subjects.integers.indices import SAME, SENTINELS
from opwright.subjects.integers.sequences import NEAR, PATTERNS
from opwright.subjects.pairing import build, checkpoint_of, held_by, is_equal, state_of
from opwright.subjects.probing import Probe
from opwright.subjects.ranks import Shapes, other_ranks
from opwright.subjects.scaling import Examples
from opwright.subjects.slots import Sizes, Slot, with_leaves
from opwright.subjects.stale import FILLS, unread_elements
from opwright.subjects.structure import flatten
from opwright.subjects.task import Task

#: The names of the draws, beside one for each extent and each Python scalar.
EXAMPLE, VALUES, LAYOUT, STATE, DRAW, MODE = "example", "inputs.values", "inputs.layout", "state", "draw", "mode"
LENGTHS, INDICES, RANK, DECLARED, SIZE = "lengths", "indices", "rank", "declared", "size"
#: The example at its own size, and at sizes far past it. Neither is ever drawn, so such a case has no tensors.
OWN, BEYOND = "own", "beyond"
#: Beside some extents: one of them is at its full length, and the others are small.
FULL_LENGTH = "full_length"
LAYOUTS = ("contiguous", "transposed", "sliced", "stepped", "offset")


@dataclass(frozen=True)
class Variation:
    """What the draws of one case come to."""

    sizes: Sizes
    dtype: torch.dtype | None = None
    kind: str = GIVEN
    layout: str = "contiguous"
    #: The patterns of the integers, if they have any.
    lengths: str = ""
    indices: str = ""
    number: int = 0


class InputSpace:
    """It is the `inputs` of a subject's OpInfo. Each draw's default is what the example has."""

    def __init__(
        self, task: Task, examples: Examples, seed: int, *, varies_sizes: bool = True, is_generated: bool = False
    ) -> None:
        self.task, self.examples, self.seed, self._varies_sizes = task, examples, seed, varies_sizes
        self.probe = Probe(task, examples, seed)
        self.form = Form(
            self.probe, has_candidate=task.has_candidate, is_generated=is_generated, is_fixed=self._is_fixed
        )

    def _is_fixed(self, slot: Slot) -> bool:
        """A file has only the sizes that it leaves free."""
        return self.task.file is not None and (slot.kind != "tensor" or slot in self.task.candidate.fixed_slots)

    @cached_property
    def _plain_domains(self) -> dict[int, ValueDomain]:
        return {k: ValueDomain.of(tensor) for k, tensor in self.probe.tensors.items()}

    def _reference_state(self) -> list[torch.Tensor]:
        return list(state_of(self.probe.reference()).values())

    @cached_property
    def dtype(self) -> torch.dtype | None:
        """The examples' own floating-point dtype, or else that of the parameters. Tensors in float8 stay in it."""
        dtypes = [each.dtype for each in (*self.probe.tensors.values(), *self._reference_state())]
        if any(map(is_float8, dtypes)):
            return None
        return next((dtype for dtype in dtypes if dtype.is_floating_point), None)

    @cached_property
    def has_constant_state(self) -> bool:
        """Whether `unsettle` would change any parameter or buffer."""
        floats = (each for each in self._reference_state() if each.is_floating_point() and each.itemsize > 1)
        return any(each.numel() and each.min() == each.max() for each in floats)

    @cached_property
    def can_vary_state(self) -> bool:
        """Modules that come built can be given other parameters only if both hold the same ones, and nothing else."""
        if not self.task.is_built:
            return True
        if self.task.is_shipped:
            return False
        reference, candidate = self.probe.reference(), self.task.candidate
        ours, theirs = checkpoint_of(reference), checkpoint_of(candidate)
        is_same = ours.keys() == theirs.keys() and all(is_equal(ours[name], theirs[name]) for name in ours)
        return is_same and held_by(reference).keys() >= held_by(candidate).keys()

    @cached_property
    def other_modes(self) -> list[str]:
        """Those of train and eval in which the reference does something else than as it was built."""
        if self.task.is_shipped or not isinstance(self.probe.reference(), torch.nn.Module):
            return []

        def behaviour(training: bool | None) -> list[torch.Tensor]:
            with torch.no_grad(), self.task.on_cpu():
                model = build(self.task.reference, self.examples.init, self.seed).cpu()
                if training is not None:
                    model.train(training)
                result = self.probe.call.map(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf).apply(model)
            return [*flatten(result).values(), *model.buffers()]

        modules, modes = list(self.probe.reference().modules()), []
        for mode, training in (("eval", False), ("train", True)):
            # A mode in which the reference raises is outside its domain.
            with suppress(Exception):
                if any(module.training != training for module in modules):
                    built, other = behaviour(None), behaviour(training)
                    if len(built) != len(other) or not all(map(is_equal, built, other)):
                        modes.append(mode)
        return modes

    @cached_property
    def accepts_other_values(self) -> bool:
        """Whether the reference has an answer for values that are drawn without regard to each other."""
        return bool((found := self.probe.ask({}, self.values(Variation({}, kind="signed")))) and found.is_finite)

    def has_layout(self, layout: str) -> bool:
        return any(layout in layouts_for(tuple(each.shape), each.dtype) for each in self.probe.tensors.values())

    @property
    def is_discrete(self) -> bool:
        """Whether every input holds indices, labels or a mask."""
        return all(domain.is_discrete for domain in self._plain_domains.values())

    @property
    def constants(self) -> list[int]:
        """The inputs that have the example's one value in every case."""
        domains = ((k, each) for k, each in self._plain_domains.items() if k not in self.form.integers.positions)
        return [k for k, each in domains if each.is_discrete and each.is_constant and not each.is_mask]

    @cached_property
    def domains(self) -> dict[int, ValueDomain]:
        def accepts(position: int, values: torch.Tensor) -> bool:
            return bool((found := self.probe.ask({}, {position: values})) and found.is_finite)

        return {k: domain.narrowed(partial(accepts, k)) for k, domain in self._plain_domains.items()}

    @cached_property
    def twins(self) -> dict[int, int]:
        """For an input that could equal an earlier one, the position of that."""
        firsts: dict[Any, int] = {}
        domains = ((k, each) for k, each in self.domains.items() if not each.is_discrete and each.example.numel() > 1)
        pairs = ((k, firsts.setdefault((each.example.shape, each.traits), k)) for k, each in domains)
        return {k: first for k, first in pairs if k != first}

    @cached_property
    def ranks(self) -> dict[str, Shapes]:
        has_structure = self.form.integers.family or self.form.integers.doubt
        return (
            {}
            if has_structure or self.task.is_shipped or not self.task.has_candidate
            else dict(other_ranks(self.probe, self.form.extents))
        )

    @cached_property
    def scalars(self) -> dict[str, tuple[int, dict[str, Any]]]:
        """For each Python scalar of the call that is no size: its position, and other values by their labels."""
        found = {}
        for position, leaf in enumerate(() if self.task.file else self.probe.leaves):
            if type(leaf) in (bool, int, float) and position not in self.form.settled_numbers:
                valid = [value for value in _near(leaf) if value != leaf and self.form.accepted({}, {position: value})]
                labels = {f"{value:g}" if type(value) is float else str(value): value for value in valid}
                found[f"x{position}"] = position, labels
        return found

    # The draws

    def __call__(self, draw: Draw) -> Call:
        dtype = draw.dtype(list(dict.fromkeys([self.dtype, *FLOATS]))) if self.dtype else None
        draw._ask(Axis(FAULT, {OMITTED: 1}, "argument", int))
        if self.task.declared and draw._ask(Axis(DECLARED, {OMITTED: False, "yes": True}, "via")):
            return self.task.declared(draw)
        if number := draw.option(EXAMPLE, *range(1, len(self.examples.calls))):
            call = self.examples.calls[number]
            given = {k: ValueDomain.of(leaf) for k, leaf in enumerate(call.leaves()) if isinstance(leaf, torch.Tensor)}
            specs = {k: self._spec(k, each, each.example.shape, Variation({}, dtype)) for k, each in given.items()}
            return with_leaves(call, specs)
        size = draw._ask(Axis(SIZE, {each: each for each in (OMITTED, OWN, BEYOND, FULL_LENGTH)}, "via"))
        if size in (OWN, BEYOND):
            return Call((Source("*get_inputs()"),), {})
        sizes, scalars = self.form.sizes_for(self._draw_extents(draw)), self._draw_scalars(draw)
        if (sizes or scalars) and not self.form.accepted(sizes, scalars, is_long=size == FULL_LENGTH):
            raise Rejected
        shapes = self._draw_rank(draw, sizes)
        lengths = draw._ask(Axis(LENGTHS, {OMITTED: "", **{each: each for each in PATTERNS}}, parse=_parse_pattern))
        indices = draw.option(INDICES, SAME, SENTINELS) or ""
        kind = draw._ask(Axis(VALUES, {each: each for each in (*KINDS, *FILLS)}, "values"))
        layout = draw._ask(Axis(LAYOUT, {each: each for each in LAYOUTS}, "layout"))
        draw.option(STATE, "random")
        draw.option(MODE, "train", "eval")
        # It changes nothing but the id, and with that the data.
        number = draw._ask(Axis(DRAW, {OMITTED: 0}, "argument", int))
        leaves = self._leaves(Variation(sizes, dtype, kind, layout, lengths, indices, number), shapes)
        return with_leaves(self.probe.call, leaves | scalars)

    def _draw_extents(self, draw: Draw) -> dict[str, int]:
        # A failure is shrunk along lengths. Where sizes do not bind, a smaller one would be outside the contract.
        axis = partial(Axis, role="length" if self._varies_sizes else "via", parse=_parse_size)
        return {name: draw._ask(axis(name, {OMITTED: extent.size})) for name, extent in self.form.extents.items()}

    def _draw_scalars(self, draw: Draw) -> dict[int, Any]:
        drawn = {k: draw._ask(Axis(name, {OMITTED: None, **options})) for name, (k, options) in self.scalars.items()}
        return {k: value for k, value in drawn.items() if value is not None}

    def _draw_rank(self, draw: Draw, sizes: Sizes) -> Shapes:
        def parse(label: str) -> Shapes:
            if label not in self.ranks:
                raise ValueError(label)
            return self.ranks[label]

        shapes: Shapes = draw._ask(Axis(RANK, {OMITTED: {}}, parse=parse))
        draw.require(not (shapes and sizes))
        return shapes

    def _seed(self, case: Variation) -> int:
        return zlib.crc32(repr((self.seed, sorted(case.sizes.items()), case.kind, case.number)).encode())

    def _numbers_and_integers(self, case: Variation) -> dict[int, Any]:
        leaves: dict[int, Any] = {slot.position: size for slot, size in case.sizes.items() if slot.kind == "argument"}
        redraws = case.kind not in (GIVEN, NEARBY, *FILLS)
        return leaves | self.form.integers.draw(
            case.sizes, self._seed(case), redraws=redraws, lengths=case.lengths, indices=case.indices
        )

    def values(self, case: Variation) -> dict[int, Any]:
        """The leaves of a case by position, made at once and contiguous. Raises `Rejected`."""
        leaves, generator = self._numbers_and_integers(case), torch.Generator().manual_seed(self._seed(case))
        for k, domain in self.domains.items():
            dtype, kind = self._dtype_of(domain, case), "signed" if case.kind in FILLS else case.kind
            if k not in leaves:
                uniform = torch.rand(self.probe.shape(k, case.sizes), generator=generator, dtype=torch.float64)
                leaves[k] = domain.generate(kind, uniform, dtype, self.form.index_limit(k, case.sizes))
            leaves[k] = leaves[k].to(dtype)
        return leaves

    def _leaves(self, case: Variation, shapes: Shapes) -> dict[int, Any]:
        leaves = self._with_stale_elements(case) if case.kind in FILLS else self._numbers_and_integers(case)
        for k, domain in self.domains.items():
            shape = self.probe.shape(k, case.sizes)
            spec = self._spec(k, domain, shapes.get(k, shape), case)
            if k in leaves:
                spec = replace(spec, literal=leaves[k].reshape(spec.shape))
            elif k in shapes:
                spec = replace(spec, build=partial(_reshaped, spec.build, shape))
            elif case.kind == EQUAL and k in self.twins and leaves[self.twins[k]].shape == shape:
                spec = replace(spec, build=partial(_partly_equal, spec.build), uses=[leaves[self.twins[k]]])
            leaves[k] = spec
        return leaves

    def _with_stale_elements(self, case: Variation) -> dict[int, Any]:
        leaves = self.values(replace(case, dtype=None))
        if not (masks := unread_elements(self.probe, case.sizes, leaves)):
            raise Rejected
        return leaves | {k: leaves[k].masked_fill(mask, FILLS[case.kind]) for k, mask in masks.items()}

    def _dtype_of(self, domain: ValueDomain, case: Variation) -> torch.dtype:
        return case.dtype if case.dtype and domain.dtype == self.dtype else domain.dtype

    def _spec(self, position: int, domain: ValueDomain, shape: Sequence[int], case: Variation) -> TensorSpec:
        shape, dtype, layout = tuple(shape), self._dtype_of(domain, case), case.layout
        if layout == "contiguous" or layout not in layouts_for(shape, dtype):
            layout = _layout_like(domain.example, shape)
        below = self.form.index_limit(position, case.sizes) if case.sizes else None
        values = partial(domain.generate, case.kind, dtype=dtype, below=below)
        return TensorSpec(
            f"x{position}", shape, dtype, layout, "uniform", build=values, is_index_or_mask=domain.is_discrete
        )


def _near(number: float) -> list[Any]:
    if type(number) is bool:
        return [not number]
    if type(number) is int:
        return [number + 1, number - 1]
    return [number * 3 or 0.25, number / 2, number * 0.75]


def _reshaped(generate: Any, shape: tuple[int, ...], uniform: torch.Tensor) -> torch.Tensor:
    return generate(uniform.view(shape)).reshape(uniform.shape)


def _partly_equal(generate: Any, uniform: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """In every second row, so that rows which add up to 1 still do."""
    values = generate(uniform).to(other.dtype).clone()
    rows = (-1, values.shape[-1]) if values.numel() > values.shape[-1] else (-1,)
    values.view(rows)[::2] = other.reshape(rows)[::2]
    return values


def _parse_size(label: str) -> int:
    if (size := int(label)) < 0:
        raise ValueError(label)
    return size


def _parse_pattern(label: str) -> str:
    if not label.startswith(NEAR) or int(label.removeprefix(NEAR)) < 2:
        raise ValueError(label)
    return label


def _layout_like(example: torch.Tensor, shape: tuple[int, ...]) -> str:
    """The example's own strides for its own shape. Any other is dense, with its dimensions in the same order."""
    if shape == example.shape and not example.is_contiguous():
        return exact_layout(example.stride())
    if example.is_contiguous() or 0 in example.stride() or len(shape) != example.ndim:
        return "contiguous"
    order = sorted(range(example.ndim), key=lambda dim: -example.stride()[dim])
    return exact_layout(torch.empty_permuted(shape, order, device="meta").stride())
