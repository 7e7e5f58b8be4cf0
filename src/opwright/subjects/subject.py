"""A user's candidate and its reference, in the form in which the engine takes any operator."""

from collections.abc import Sequence
from dataclasses import dataclass

from opwright.core.case import FAULT
from opwright.core.names import VariedAxis, dtype_label
from opwright.core.opinfo import OpInfo
from opwright.inputs.recipe import Recipe
from opwright.subjects.domains import SPECIAL_KINDS
from opwright.subjects.space import DECLARED, EXAMPLE, LAYOUT, LENGTHS, MODE, RANK, SIZE, VALUES, InputSpace
from opwright.subjects.stale import STALE_NAN


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject(OpInfo):
    space: InputSpace
    #: The axes on which a wrong answer is a failure, and the dtypes that the examples are run in.
    binding: Sequence[VariedAxis]
    dtypes: Sequence[str]
    #: Gradients were asked for, so every input that can have one owes it.
    backward: bool = True

    def axis(self, recipe: Recipe) -> VariedAxis | None:
        """The least binding axis that a case varies, or None for an example as it was given."""
        space, params = self.space, recipe.case.params
        if space.task.declared and DECLARED in params:
            return space.task.declared.axis_of(recipe)
        # PyTorch's operators cannot leave an element unread, as a kernel's masked load does.
        is_stale_nan = params.get(VALUES) == STALE_NAN and not space.task.kernel_use.has_kernel
        if params.get(VALUES) in SPECIAL_KINDS or is_stale_nan:
            return "special"
        if any(params.get(name) == "0" for name in space.form.extents):
            return "empty"
        if "dtype" in params and params["dtype"] not in (self.dtypes or [dtype_label(space.dtype)]):
            return "dtypes"
        if LAYOUT in params:
            return "layouts"
        if MODE in params:
            return "modes"
        if SIZE in params or params.keys() <= {"dtype", EXAMPLE, FAULT}:
            return None
        has_other_lengths = LENGTHS in params and "sizes" in self.binding
        return "sizes" if has_other_lengths or any(name in params for name in (*space.form.extents, RANK)) else "values"

    @property
    def owes_gradients(self) -> bool:
        return self.backward or bool(self.space.examples.requiring_grad)

    def binds(self, recipe: Recipe) -> bool:
        return self.axis(recipe) in (None, *self.binding)

    @property
    def limits(self) -> list[str]:
        """What holds for every case."""
        space, limits = self.space, []
        if space.task.has_candidate and not space.task.candidate_is_module and space.other_modes:
            limits.append(f"never tried in {space.other_modes[0]} mode, since the candidate is no module")
        if space.task.file:
            limits += space.task.candidate.limits()
        elif (
            space.task.has_candidate
            and space.has_constant_state
            and not (space.can_vary_state or space.task.is_shipped)
        ):
            limits.append("never tried with other parameters, since the modules came built")
        if self.binding and not space.task.declared:
            limits += space.form.limits()
        if "values" in self.binding and space.task.has_candidate and not space.task.declared:
            limits += (
                f"x{k} has one value throughout the example, and was tried with no other" for k in space.constants
            )
        return limits

    @property
    def scaling(self) -> str:
        """What became of examples that are too large."""
        examples = self.space.examples
        if not examples.scaled:
            return ""
        shapes = ", ".join(str(list(leaf.shape)) for leaf in examples.calls[0].leaves() if hasattr(leaf, "shape"))
        constructor = f", and the constructor's arguments to {list(examples.init)}" if examples.init else ""
        return f"the examples are too large, so they were scaled down to {shapes}{constructor}"

    @property
    def notes(self) -> list[str]:
        structure = "" if self.space.task.declared else "; ".join(self.space.form.described())
        return list(filter(None, [self.scaling, structure and f"every case keeps that {structure}"]))
