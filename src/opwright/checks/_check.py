"""What a check declares: the cases it wants, the capabilities it needs, and how it judges one case."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch

from opwright.checks._trial import Trial
from opwright.core.backend import Capability
from opwright.core.case import Case
from opwright.core.check_spec import CheckSpec
from opwright.core.names import dtype_name
from opwright.core.opinfo import OpInfo
from opwright.core.verdict import Verdict
from opwright.inputs.choices import Scope
from opwright.inputs.cover import Cross
from opwright.inputs.recipe import Recipe, Ways, replay
from opwright.inputs.variations import Variation
from opwright.subjects.cases import CasePlanner
from opwright.subjects.graphs import SubjectSeries
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject

#: Kinds of values that keep a check on something else away from overflow and cancellation.
ORDINARY = ("normal", "positive", "ties", "most")


@dataclass(frozen=True)
class Check:
    spec: CheckSpec
    run: Callable[[Trial], Verdict]
    #: The most cases at quick, standard and deep depth.
    budget: tuple[int, int, int] = (0, 0, 0)
    scope: Scope = field(default_factory=Scope)
    ways: Ways | None = None
    #: Roles to cross fully: `first` before each option has had a case of its own, and `crosses` after.
    first: Sequence[Cross] = ()
    crosses: Sequence[Cross] = ()
    #: The kinds of further cases that are made from the planned ones, and the most of those at each depth.
    varied: Sequence[Variation] = ()
    varied_budget: tuple[int, int, int] = (0, 0, 0)
    needs: tuple[Capability, ...] = ()
    #: On a backend that compiles: the most programs at each depth.
    programs: tuple[int, int, int] = (3, 12, 48)
    #: On a backend that compiles, it also draws negative views. A compiler that mishandles those does so for every
    #: operator, so one check of them is enough.
    compiles_negative_views: bool = False
    #: Takes the place of `run` when a support matrix must also say which answers are wrong.
    run_and_judge: Callable[[Trial], Verdict] | None = None
    #: It tests how PyTorch itself spells the operator, so there is nothing to test of an `--impl`.
    about_torch_itself: bool = False
    #: For a check of subjects: the parameters of its cases beyond the examples, in one of the subject's dtypes.
    variations: Callable[[Subject, CasePlanner], Iterable[Params]] | None = None
    #: Such a check also runs on the examples as they are.
    on_examples: bool = True

    @property
    def name(self) -> str:
        return self.spec.name

    def scope_for(self, case: Case) -> Scope:
        """A scope that admits this case, whatever the depth that it was planned at."""
        forced = self.spec.per_dtype and "dtype" in case.params
        return Scope(forced_dtype=getattr(torch, dtype_name(case["dtype"]))) if forced else Scope()

    def recipe(self, op: OpInfo, case_id: str) -> Recipe:
        case = Case.parse(case_id)
        op = op.member(case) if isinstance(op, SubjectSeries) else op
        return replay(op, case, self.ways, self.scope_for(case))


def load_check(name: str) -> Check:
    return importlib.import_module(f"{__package__}.{name}").CHECK
