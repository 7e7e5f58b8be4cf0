"""The input space of a user's reference: its examples, and other sizes, values, layouts and dtypes around them."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from opwright._torch import is_inexact, without_onednn
from opwright.core.call import Call
from opwright.core.case import FAULT, OMITTED
from opwright.inputs.choices import Axis, Rejected
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import exact_layout, layouts_for
from opwright.inputs.spec import TensorSpec
from opwright.subjects.cost import Cost, Meter, TooLarge
from opwright.subjects.domains import GIVEN, KINDS, ValueDomain, is_float8
from opwright.subjects.extents import Extent, Slot, find_extents
from opwright.subjects.pairing import build, checkpoint_of, held_by, is_equal, state_of
from opwright.subjects.scaling import Examples
from opwright.subjects.structure import flatten
from opwright.subjects.task import Task

#: The names of the draws, beside one for each extent and each Python scalar.
EXAMPLE, VALUES, LAYOUT, STATE, DRAW, MODE = "example", "inputs.values", "inputs.layout", "state", "draw", "mode"
LAYOUTS = ("contiguous", "transposed", "sliced", "stepped", "offset")
#: No case may cost more elements than this, or than a few times the example.
_MOST_ELEMENTS = 1_500_000
#: What finding the extents may cost in all.
_PROBING_ELEMENTS = 20_000_000

Sizes = Mapping[Slot, int]


@dataclass(frozen=True)
class Accepted:
    """What the reference made of some sizes."""

    cost: Cost
    #: Of its outputs and its parameters.
    shapes: Sequence[tuple[int, ...]]
    is_finite: bool


def _with_leaves(call: Call, values: Mapping[int, Any]) -> Call:
    positions = itertools.count()
    return call.map(lambda leaf: values.get(next(positions), leaf))


class InputSpace:
    """It is the `inputs` of a subject's OpInfo. Each draw's default is what the example has."""

    def __init__(self, task: Task, examples: Examples, seed: int) -> None:
        self.task, self.examples, self.seed = task, examples, seed
        self._call = examples.calls[0]
        self._leaves = self._call.leaves()
        self._answers: dict[tuple[Any, ...], Accepted | None] = {}
        self._built: tuple[Any, Any] = (None, None)

    @cached_property
    def _plain_domains(self) -> dict[int, ValueDomain]:
        return {k: ValueDomain.of(leaf) for k, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)}

    def _reference_state(self) -> list[torch.Tensor]:
        return list(state_of(self._reference(self.examples.init)).values())

    def release_reference(self) -> None:
        """A large model's copy should not lie in memory beside those that a case builds."""
        self._built = (None, None)

    @cached_property
    def dtype(self) -> torch.dtype | None:
        """The examples' own floating-point dtype, or else that of the parameters. Tensors in float8 stay in it."""
        dtypes = [each.dtype for each in self._plain_domains.values()] + [
            each.dtype for each in self._reference_state()
        ]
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
        reference, candidate = self._reference(self.examples.init), self.task.candidate
        ours, theirs = checkpoint_of(reference), checkpoint_of(candidate)
        is_same = ours.keys() == theirs.keys() and all(is_equal(ours[name], theirs[name]) for name in ours)
        return is_same and held_by(reference).keys() >= held_by(candidate).keys()

    @cached_property
    def other_modes(self) -> list[str]:
        """Those of train and eval in which the reference does something else than as it was built."""
        if not isinstance(self._reference(self.examples.init), torch.nn.Module):
            return []

        def behaviour(training: bool | None) -> list[torch.Tensor]:
            with torch.no_grad(), self.task.on_cpu():
                model = build(self.task.reference, self.examples.init, self.seed).cpu()
                if training is not None:
                    model.train(training)
                result = self._call.map(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf).apply(model)
            return [*flatten(result).values(), *model.buffers()]

        modules, modes = list(self._reference(self.examples.init).modules()), []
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
        generator = torch.Generator().manual_seed(0)
        drawn = {
            position: domain.generate(
                "signed", torch.rand(domain.example.shape, generator=generator).double(), domain.dtype
            )
            for position, domain in self._domains.items()
        }
        return bool((found := self._run({}, drawn)) and found.is_finite)

    def has_layout(self, layout: str) -> bool:
        return any(
            layout in layouts_for(tuple(each.example.shape), each.dtype) for each in self._plain_domains.values()
        )

    @property
    def is_discrete(self) -> bool:
        """Whether every input holds indices, labels or a mask."""
        return all(domain.is_discrete for domain in self._plain_domains.values())

    # What the reference accepts

    def init_for(self, sizes: Sizes) -> tuple[Any, ...]:
        given = {slot.position: size for slot, size in sizes.items() if slot.kind == "init"}
        return _with_leaves(Call(self.examples.init, {}), given).args

    def _reference(self, init: tuple[Any, ...]) -> Any:
        """It is only asked what it accepts, so the last one built can serve again."""
        if self._built[0] != repr(init):
            with self.task.on_cpu():
                model = build(self.task.reference, init, self.seed)
            self._built = repr(init), model.cpu() if isinstance(model, torch.nn.Module) else model
        return self._built[1]

    def _shape(self, position: int, sizes: Sizes) -> tuple[int, ...]:
        shape = self._plain_domains[position].example.shape
        return tuple(sizes.get(Slot("tensor", position, dim), extent) for dim, extent in enumerate(shape))

    def _index_limit(self, position: int, sizes: Sizes) -> int | None:
        """Integers may be indices into any extent that is above them all. If one of those shrinks, so must they."""
        example = self._plain_domains[position].example
        if is_inexact(example.dtype) or example.dtype == torch.bool or not example.numel():
            return None
        others = (slot for slot in sizes if slot.kind != "tensor" or slot.position != position)
        return min((sizes[slot] for slot in others if self._slots[slot] > example.max()), default=None)

    def _run(self, sizes: Sizes, given: Mapping[int, Any]) -> Accepted | None:
        try:
            with (
                Meter(max(_MOST_ELEMENTS, 3 * self.examples.cost.elements)) as meter,
                torch.no_grad(),
                without_onednn(),
                self.task.on_cpu(),
            ):
                leaves: dict[int, Any] = {
                    slot.position: size for slot, size in sizes.items() if slot.kind == "argument"
                }
                for position, domain in self._plain_domains.items():
                    shape, example = self._shape(position, sizes), domain.example
                    # Only the shapes matter here, so the example's values are just repeated.
                    values = example.flatten()[torch.arange(torch.empty(shape).numel()) % max(1, example.numel())]
                    limit = self._index_limit(position, sizes)
                    leaves[position] = (values if limit is None else values % max(limit, 1)).view(shape)
                leaves |= given
                leaves |= {k: leaves[k].to(domain.dtype) for k, domain in self._plain_domains.items()}
                reference = self._reference(self.init_for(sizes))
                outputs = list(flatten(_with_leaves(self._call, leaves).apply(reference)).values())
        except (Exception, TooLarge):
            return None
        # A weight's first two dimensions are features, and any others are a kernel's width.
        shapes = [tuple(each.shape) for each in outputs] + [
            tuple(each.shape[:2]) for each in state_of(reference).values()
        ]
        return Accepted(meter.cost, shapes, not any(each.isnan().any() for each in outputs))

    def accepted(self, sizes: Sizes, scalars: Mapping[int, Any] | None = None) -> Accepted | None:
        """None if the reference refuses these sizes and scalars, or they cost too much."""
        key = (*sorted(sizes.items()), *(scalars or {}).items())
        if key not in self._answers:
            is_square = all(
                len({*self._shape(position, sizes)[-2:]}) == 1
                for position, domain in self._plain_domains.items()
                if domain.structure == "symmetric"
            )
            self._answers[key] = self._run(sizes, scalars or {}) if is_square else None
        return self._answers[key]

    @cached_property
    def _slots(self) -> dict[Slot, int]:
        slots = {
            Slot("tensor", position, dim): extent
            for position, domain in self._plain_domains.items()
            for dim, extent in enumerate(domain.example.shape)
        }
        init = Call(self.examples.init, {}).leaves() if isinstance(self.task.reference, type) else []
        slots |= {Slot("argument", k): leaf for k, leaf in enumerate(self._leaves) if type(leaf) is int and leaf > 1}
        return slots | {Slot("init", k): leaf for k, leaf in enumerate(init) if type(leaf) is int and leaf > 1}

    @cached_property
    def extents(self) -> dict[str, Extent]:
        """Each is named after its first slot."""

        def probe(sizes: Sizes) -> Sequence[tuple[int, ...]] | None:
            return (found := self.accepted(sizes)) and found.shapes  # type: ignore[return-value]

        most_probes = min(200, max(len(set(self._slots.values())), _PROBING_ELEMENTS // self.examples.cost.total))
        named = {}
        for extent in find_extents(self._slots, probe, most_probes):
            kind, position, dim = extent.slots[0]
            named[f"{self._name(position)}.dim{dim}" if kind == "tensor" else f"init{position}"] = extent
        return named

    def sizes_for(self, chosen: Mapping[str, int]) -> dict[Slot, int]:
        changed = {name: size for name, size in chosen.items() if size != self.extents[name].size}
        return {slot: size for name, size in changed.items() for slot in self.extents[name].slots}

    @cached_property
    def _domains(self) -> dict[int, ValueDomain]:
        def accepts(position: int, values: torch.Tensor) -> bool:
            return bool((found := self._run({}, {position: values})) and found.is_finite)

        return {
            position: domain.narrowed(partial(accepts, position)) for position, domain in self._plain_domains.items()
        }

    @cached_property
    def scalars(self) -> dict[str, tuple[int, dict[str, Any]]]:
        """For each Python scalar of the call that is no extent: its position, and other values by their labels."""
        in_extents = {
            slot.position for extent in self.extents.values() for slot in extent.slots if slot.kind == "argument"
        }
        found = {}
        for position, leaf in enumerate(self._leaves):
            if type(leaf) in (bool, int, float) and position not in in_extents:
                others = (
                    [not leaf]
                    if type(leaf) is bool
                    else [leaf + 1, leaf - 1]
                    if type(leaf) is int
                    else [leaf * 3 or 0.25, leaf / 2, leaf * 0.75]
                )
                valid = [value for value in others if value != leaf and self.accepted({}, {position: value})]
                found[self._name(position)] = (
                    position,
                    {f"{value:g}" if type(value) is float else str(value): value for value in valid},
                )
        return found

    # The draws

    @staticmethod
    def _name(position: int) -> str:
        return f"x{position}"

    def __call__(self, draw: Draw) -> Call:
        dtype = draw.dtype(list(dict.fromkeys([self.dtype, *FLOATS]))) if self.dtype else None
        draw._ask(Axis(FAULT, {OMITTED: 1}, "argument", int))
        if number := draw.option(EXAMPLE, *range(1, len(self.examples.calls))):
            call = self.examples.calls[number]
            given = {k: ValueDomain.of(leaf) for k, leaf in enumerate(call.leaves()) if isinstance(leaf, torch.Tensor)}
            return _with_leaves(call, {k: self._spec(k, each, each.example.shape, dtype) for k, each in given.items()})
        chosen = {
            name: draw._ask(Axis(name, {OMITTED: extent.size}, "length", _parse_size))
            for name, extent in self.extents.items()
        }
        scalars = {}
        for name, (position, options) in self.scalars.items():
            if (value := draw._ask(Axis(name, {OMITTED: None, **options}))) is not None:
                scalars[position] = value
        sizes = self.sizes_for(chosen)
        if (sizes or scalars) and not self.accepted(sizes, scalars):
            raise Rejected
        kind = draw._ask(Axis(VALUES, {each: each for each in KINDS}, "values"))
        layout = draw._ask(Axis(LAYOUT, {each: each for each in LAYOUTS}, "layout"))
        draw.option(STATE, "random")
        draw.option(MODE, "train", "eval")
        # It changes nothing but the id, and with that the data.
        draw._ask(Axis(DRAW, {OMITTED: 0}, "argument", int))
        leaves: dict[int, Any] = {
            slot.position: size for slot, size in sizes.items() if slot.kind == "argument"
        } | scalars
        for position, domain in self._domains.items():
            shape, limit = self._shape(position, sizes), self._index_limit(position, sizes)
            leaves[position] = self._spec(position, domain, shape, dtype, kind, layout, limit)
        return _with_leaves(self._call, leaves)

    def _spec(
        self,
        position: int,
        domain: ValueDomain,
        shape: Sequence[int],
        dtype: torch.dtype | None,
        kind: str = GIVEN,
        layout: str = "contiguous",
        below: int | None = None,
    ) -> TensorSpec:
        example, shape = domain.example, tuple(shape)
        own_dtype = dtype if dtype and domain.dtype == self.dtype else domain.dtype
        if layout == "contiguous" or layout not in layouts_for(shape, own_dtype):
            layout = _layout_like(example, shape)
        values = partial(domain.generate, kind, dtype=own_dtype, below=below)
        return TensorSpec(
            self._name(position), shape, own_dtype, layout, "uniform", build=values, is_index_or_mask=domain.is_discrete
        )


def _parse_size(label: str) -> int:
    if (size := int(label)) < 0:
        raise ValueError(label)
    return size


def _layout_like(example: torch.Tensor, shape: tuple[int, ...]) -> str:
    """The example's own strides for its own shape. Any other is dense, with its dimensions in the same order."""
    if shape == example.shape and not example.is_contiguous():
        return exact_layout(example.stride())
    if example.is_contiguous() or 0 in example.stride():
        return "contiguous"
    order = sorted(range(example.ndim), key=lambda dim: -example.stride()[dim])
    return exact_layout(torch.empty_permuted(shape, order, device="meta").stride())
