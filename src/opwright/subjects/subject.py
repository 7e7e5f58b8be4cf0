"""A user's candidate and its reference, in the form in which the engine takes any operator."""

from collections.abc import Sequence
from dataclasses import dataclass

from opwright.core.names import VariedAxis
from opwright.core.opinfo import OpInfo
from opwright.inputs.recipe import Recipe
from opwright.subjects.cases import axis_of
from opwright.subjects.space import InputSpace


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject(OpInfo):
    space: InputSpace
    #: The axes on which a wrong answer is a failure, and the dtypes that the examples are run in.
    binding: Sequence[VariedAxis]
    dtypes: Sequence[str]
    #: Gradients were asked for, so every input that can have one owes it.
    backward: bool = True

    def axis(self, recipe: Recipe) -> VariedAxis | None:
        return axis_of(self.space, recipe.case.params, self.dtypes)

    @property
    def owes_gradients(self) -> bool:
        return self.backward or bool(self.space.examples.requiring_grad)

    def binds(self, recipe: Recipe) -> bool:
        return self.axis(recipe) in (None, *self.binding)

    @property
    def size_limits(self) -> list[str]:
        return [f"{note}, so their own size was never tried" for note in self.notes]

    @property
    def limits(self) -> list[str]:
        """What holds for every case."""
        space, limits = self.space, []
        if space.task.has_candidate and not space.task.candidate_is_module and space.other_modes:
            limits.append(f"never tried in {space.other_modes[0]} mode, since the candidate is no module")
        if space.task.has_candidate and space.has_constant_state and not space.can_vary_state:
            limits.append("never tried with other parameters, since the modules came built")
        return limits

    @property
    def notes(self) -> list[str]:
        examples = self.space.examples
        if not examples.scaled:
            return []
        shapes = ", ".join(str(list(leaf.shape)) for leaf in examples.calls[0].leaves() if hasattr(leaf, "shape"))
        constructor = f", and the constructor's arguments to {list(examples.init)}" if examples.init else ""
        return [f"the examples are too large, so they were scaled down to {shapes}{constructor}"]
