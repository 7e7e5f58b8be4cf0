"""What a check declares: the cases it wants, the capabilities it needs, and how it judges one case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opwright.checks._trial import Trial
from opwright.core.backend import Capability
from opwright.core.verdict import Verdict
from opwright.inputs.choices import Scope
from opwright.inputs.cover import Cross
from opwright.inputs.recipe import Ways

#: Kinds of values that keep a check on something else away from overflow and cancellation.
ORDINARY = ("normal", "positive", "ties", "most")


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Trial], Verdict]
    #: The most cases at quick, standard and deep depth.
    budget: tuple[int, int, int]
    scope: Scope = field(default_factory=Scope)
    ways: Ways | None = None
    #: Roles to cross fully: `first` before each option has had a case of its own, and `crosses` after.
    first: Sequence[Cross] = ()
    crosses: Sequence[Cross] = ()
    needs: tuple[Capability, ...] = ()
    #: On a backend that compiles: the most programs at each depth.
    programs: tuple[int, int, int] = (3, 12, 48)
    #: Cases are drawn for every dtype in turn, declared or not.
    each_dtype: bool = False
    #: It tests how PyTorch itself spells the operator, so there is nothing to test of an `--impl`.
    about_torch_itself: bool = False
