"""Running a declaration once: from answers to a call whose tensors are described but not made."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from opwright._torch import written_arguments
from opwright.core.call import OMIT, Call
from opwright.core.case import EDGE, OMITTED, VIA, Case, default_label
from opwright.core.errors import DeclarationError, UsageError, describe, unknown
from opwright.core.opinfo import OpInfo
from opwright.inputs.choices import Axis, Choice, Chooser, Rejected, Replay, Scope
from opwright.inputs.draw import Draw
from opwright.inputs.edges import UNDECLARED, Changes, edges_of, kind_of
from opwright.inputs.examples import draw_from_examples
from opwright.inputs.spec import TensorSpec, literal_spec


@dataclass(frozen=True)
class Recipe:
    op: OpInfo
    call: Call
    #: The call's distinct tensors, in the order they appear.
    tensors: tuple[TensorSpec, ...]
    choices: Mapping[str, Choice]

    @cached_property
    def case(self) -> Case:
        labels = ((name, choice.label) for name, choice in self.choices.items())
        return Case({name: label for name, label in labels if label != default_label(name)})

    @property
    def dtype(self) -> torch.dtype:
        if "dtype" in self.choices:
            return self.choices["dtype"].value
        return self.tensors[0].dtype if self.tensors else torch.get_default_dtype()

    @property
    def via(self) -> str:
        return self.choices[VIA].label if VIA in self.choices else ""

    @property
    def edge(self) -> str:
        """The kind of its edge, if it has one."""
        choice = self.choices.get(EDGE)
        return kind_of(choice.label) if choice and choice.axis.role == "edge" and choice.value else ""

    @property
    def is_undeclared(self) -> bool:
        """Whether it goes beyond the declaration, so that it is a case only if eager PyTorch accepts it."""
        return self.edge in UNDECLARED or any(choice.is_extreme for choice in self.choices.values())

    @property
    def has_rare_dtype(self) -> bool:
        return "dtype" in self.choices and self.choices["dtype"].is_extreme

    @property
    def narrower_dtype(self) -> torch.dtype | None:
        """Where an edge has mixed two dtypes, the one with fewer digits. The operator may compute in it."""
        return next((spec.exact_in for spec in self.tensors if spec.exact_in), None)

    def edges(self, kind: str) -> dict[str, Changes]:
        is_pointwise = self.op.judge is not None and self.op.judge.for_case(self.drawn).pointwise
        return edges_of(kind, self.tensors, is_pointwise=is_pointwise)

    @property
    def empty(self) -> bool:
        return any(0 in spec.shape for spec in self.tensors)

    @cached_property
    def mutated(self) -> tuple[str, ...]:
        """The tensors that the operator writes to, by its declaration or its schema."""
        written = Call(tuple(written_arguments(self.op.fn, self.call.args, self.call.kwargs)), {}).leaves()
        return tuple(spec.name for spec in self.tensors if spec.name in self.op.mutates or spec in written)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.tensors)

    @cached_property
    def drawn(self) -> dict[str, Any]:
        """The value of each draw that was not omitted."""
        return {name: choice.value for name, choice in self.choices.items() if choice.value is not OMIT}

    def bind(self, tensors: Sequence[Any]) -> Call:
        """The call on these tensors or arrays, which come in the order of `names`."""
        by_name = dict(zip(self.names, tensors, strict=False))
        return self.call.map(lambda leaf: by_name[leaf.name] if isinstance(leaf, TensorSpec) else leaf)

    def written(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """Those of the call's tensors or arrays that the operator writes to."""
        return tuple(tensor for name, tensor in zip(self.names, tensors, strict=False) if name in self.mutated)

    def with_call(self, call: Call) -> "Recipe":
        call, tensors = _name_tensors(call)
        return replace(self, call=call, tensors=tensors)


#: The ways in which a check can treat a recipe: none if it does not apply, and ("",) if there is just one.
Ways = Callable[[Recipe], Sequence[str]]


def _name_tensors(call: Call) -> tuple[Call, tuple[TensorSpec, ...]]:
    """Describe literal tensors like drawn ones, and name those that have no name."""
    specs: dict[int, TensorSpec] = {}

    def describe_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, (TensorSpec, torch.Tensor)):
            return leaf
        if id(leaf) not in specs:
            name = f"t{len(specs)}"
            if isinstance(leaf, TensorSpec):
                specs[id(leaf)] = leaf if leaf.name else replace(leaf, name=name)
            else:
                specs[id(leaf)] = literal_spec(name, leaf)
        return specs[id(leaf)]

    return call.map(describe_leaf), tuple(specs.values())


def draw_recipe(op: OpInfo, chooser: Chooser, scope: Scope, ways: Ways | None = None) -> Recipe:
    """Run the declaration with `chooser` answering. Raises `Rejected` if the answers lead to no valid call."""
    draw = Draw(chooser, scope, op.mutates)
    try:
        call = draw_from_examples(op, draw) if op.inputs is None else op.inputs(draw)
    except DeclarationError as error:
        raise DeclarationError(f"{op.name}: {error}") from error
    except (Rejected, UsageError):
        raise
    except Exception as error:
        raise DeclarationError(f"{op.name}: drawing its inputs raised {describe(error)}") from error
    if not isinstance(call, Call):
        raise DeclarationError(f"{op.name}: its inputs function must return call(...), not {type(call).__name__}")
    recipe = Recipe(op, *_name_tensors(call), draw._choices)
    if isinstance(chooser, Replay) and EDGE in chooser.params and EDGE not in recipe.choices:
        edges = {OMITTED: (), **recipe.edges(kind_of(chooser.params[EDGE]))}
        changed = {spec.name: spec for spec in draw._ask(Axis(EDGE, edges, "edge"))}
        recipe = recipe.with_call(recipe.bind([changed.get(spec.name, spec) for spec in recipe.tensors]))
    # PyTorch's own handling of lazy bits breaks on an operator that writes to such a tensor and returns another.
    if any(spec.layout in ("expanded", "neg", "conj") and spec.name in recipe.mutated for spec in recipe.tensors):
        raise Rejected
    options = ways(recipe) if ways else ("",)
    if tuple(options) == ("",):
        return recipe
    draw._ask(Axis(VIA, {way: way for way in options}, "via"))
    return replace(recipe)  # Without the id that it may have cached.


def replay(op: OpInfo, case: Case, ways: Ways | None = None, scope: Scope = Scope()) -> Recipe:  # noqa: B008
    """The recipe that a case id spells."""
    try:
        recipe = draw_recipe(op, Replay(case.params), scope, ways)
    except Rejected:
        raise UsageError(f"{case.id!r} is not a case of {op.name} for this check") from None
    for name in case.params:
        if name not in recipe.choices and name != VIA:
            raise unknown(f"parameter of {op.name}", name, recipe.choices)
    return recipe


def distinct(recipes: Iterable[Recipe]) -> Iterator[Recipe]:
    seen = set()
    for recipe in recipes:
        if recipe.case.id not in seen:
            seen.add(recipe.case.id)
            yield recipe
