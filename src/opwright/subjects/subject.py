"""A user's candidate and its reference, in the form in which the engine takes any operator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opwright.core.errors import UsageError
from opwright.core.names import VariedAxis, dtype_label
from opwright.core.opinfo import OpInfo
from opwright.core.settings import Pair, Setup
from opwright.core.timing import step
from opwright.inputs.recipe import Recipe
from opwright.subjects.cases import axis_of
from opwright.subjects.scaling import workable_examples
from opwright.subjects.space import InputSpace
from opwright.subjects.task import Task, task_from_files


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
    def limits(self) -> list[str]:
        """What holds for every case."""
        space = self.space
        limits = [f"{note}, so their own size was never tried" for note in self.notes]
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
        constructor = f", and the constructor's arguments to {list(examples.init)}" * bool(examples.init)
        return [f"the examples are too large, so they were scaled down to {shapes}{constructor}"]


class Subjects(Mapping[str, OpInfo]):
    """Each is loaded when it is first asked for, so that a worker imports only the files of the pair that it runs."""

    def __init__(self, setup: Setup, given: Callable[[str], Task] | None, device: str) -> None:
        self._setup, self._given, self._device = setup, given, device
        self._pairs = {pair.name: pair for pair in setup.pairs}
        self._loaded: dict[str, Subject] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, name: str) -> Subject:
        if name not in self._loaded:
            self._loaded[name] = self._load(self._pairs[name])
        return self._loaded[name]

    def _load(self, pair: Pair) -> Subject:
        if pair.candidate is None and self._setup.backend == "cpu":
            raise UsageError(f"there is nothing to compare {pair.reference} with. Give a candidate, or a --backend")
        step("recording")
        task = self._given(self._device) if self._given else task_from_files(pair, self._device)
        seed = self._setup.seed % 2**62
        space = InputSpace(task, workable_examples(task, seed), seed)
        dtypes = self._setup.example_dtypes or [dtype_label(space.dtype)] * bool(space.dtype)
        return Subject(
            task.reference,
            space,
            name=pair.name,
            space=space,
            binding=pair.binding,
            dtypes=dtypes,
            backward=self._setup.backward,
        )
