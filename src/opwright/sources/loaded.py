"""The half of a source that a worker has: it plans cases, makes their samples, and names how they shrink."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opwright.checks._check import Check
from opwright.core.backend import LACKING, Backend
from opwright.core.case import Case
from opwright.core.cause import Cause
from opwright.core.opinfo import OpInfo
from opwright.core.reducer import Pass
from opwright.core.settings import Selection
from opwright.core.setup import Setup
from opwright.execution.gpus import Placement
from opwright.execution.kernel_watch import KernelUse
from opwright.graph.nodes import Graph
from opwright.inputs.recipe import Recipe, replay
from opwright.inputs.sample import Sample, make_sample
from opwright.repro.graph_passes import CUTTING, Reduced
from opwright.subjects.graphs import graph_subject

_LACKS_CAPABILITY = Cause("lacks_capability", "this backend {lack}")

#: The ids of one chunk's cases, each with its recipe if planning has drawn that.
Planned = Mapping[str, Recipe | None]


class Standing(NamedTuple):
    """What a result says of its case's place among the others."""

    axis: str = ""
    binding: bool = True
    reached: tuple[str, ...] = ()


class LoadedSource:
    ops: Mapping[str, OpInfo]
    #: The user's function in place of the operator, if there is one.
    impl: Callable[..., Any] | None = None
    #: Operators that run only when they are selected, and those of them that no glob selects.
    optional: frozenset[str] = frozenset()
    aliases: frozenset[str] = frozenset()
    #: On a backend that compiles, the cases of a chunk are compiled in batches.
    is_batched = True

    def __init__(self, setup: Setup, open_backend: Callable[[], Backend], given: Any) -> None:
        """`given` is what a Python caller handed over, or None. A source may load files before the backend opens."""
        self.setup, self.backend = setup, open_backend()
        self.placement = Placement.on(self.backend, setup.gpu)

    def obstacle(self, check: Check) -> Cause | None:
        """Why the check cannot be done here at all."""
        for need in check.needs:
            if need not in self.backend.capabilities:
                return _LACKS_CAPABILITY.of(lack=LACKING[need])
        return None

    def applies(self, op: OpInfo, check: Check) -> bool:
        """If it does not, no result is stored."""
        return True

    def plan(self, op: OpInfo, check: Check, selection: Selection, spare: float) -> Iterator[Planned]:
        """The selected cases. The check may add `spare` times its budget, because little else is selected."""
        raise NotImplementedError

    def sample(self, recipe: Recipe) -> Sample:
        return make_sample(recipe, self.setup.seed)

    def standing(self, check: Check, recipe: Recipe) -> Standing:
        return Standing()

    def is_torchs_own(self, name: str) -> bool:
        """Whether PyTorch's known bugs apply to it."""
        return False

    def kernel_use(self, op: OpInfo) -> KernelUse | None:
        """What is known of the user's kernels, if there may be any."""
        return None

    def takes_one_configuration(self, recipe: Recipe) -> bool:
        """Whether the case shares out an autotuned kernel's configurations with others, and does not try them all."""
        return False

    def starts_compiling_anew(self, check: Check) -> bool:
        """Whether a chunk of this check has no use for what was compiled before it."""
        return True

    def cutting_passes(self, known_forms: Sequence[str]) -> Sequence[Pass[Reduced]]:
        """What takes operators out of a failing program."""
        return CUTTING

    def part_sample(self, name: str, check: Check, part: Graph) -> Sample:
        """For a part of a failing program. Only inputs are moved to a device, and have their gradients taken."""
        is_generated = self.setup.source.is_generated
        has_constants = self.backend.device == "cpu" and (is_generated or not check.spec.backward)
        subject = graph_subject(name, part, self.setup.seed, has_constants=has_constants, is_generated=is_generated)
        return self.sample(replay(subject, Case({})))

    @property
    def script_imports(self) -> Sequence[str]:
        """What a repro script must import first."""
        return self.setup.imports


def by_id(recipes: Sequence[Recipe]) -> Planned:
    return {recipe.case.id: recipe for recipe in recipes}
