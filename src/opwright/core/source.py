"""Where a run's cases come from, as the parent process knows it: plain data that needs no torch.

The runner and the reports ask a `Source` how its cases are scheduled, isolated and triaged. The half that plans and
makes those cases is a `LoadedSource`, which only workers import. Both halves of each source are under sources/.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from opwright.core.flags import flag
from opwright.core.result import Result
from opwright.core.settings import Policy, Selection


class Portion(NamedTuple):
    """Some checks of one operator, which are planned when a worker takes them."""

    op: str
    checks: Sequence[str]
    selection: Selection
    #: Its share of the whole run, if the source's portions are not counted beforehand.
    share: float = 0.0


@dataclass(frozen=True)
class Handling:
    """How the runner treats a source's cases."""

    #: One worker runs all of a portion, in order. Otherwise its chunks go to whichever workers are free.
    is_in_order: bool = False
    #: Each portion, and each investigation, has a process of its own. Whatever goes wrong there is that operator's.
    is_isolated: bool = False
    #: Portions are taken one by one until they end or the time is up, so they are never counted.
    is_open_ended: bool = False
    #: A failure's group is not known until it is reduced, so each is reduced as soon as its worker is free.
    reduces_each_failure: bool = False
    #: How often a quick case is run again to confirm its failure.
    reruns: int = 8
    #: Each new group of failures is printed as it is found.
    announces_failures: bool = False
    #: What the progress bar says while cases run.
    activity: str = "checking"


class Stopping:
    """Decides when the rest of an operator's cases would only show the same failure again. This one never does."""

    def __init__(self, policy: Policy, is_excused: Callable[[Result], bool]) -> None:
        self.policy, self.is_excused = policy, is_excused
        #: The operators that have failed, and why each of those that are tried no further is not.
        self.convicted: set[str] = set()
        self.reasons: dict[str, str] = {}
        self.planned: Counter[str] = Counter()

    def stop(self, op: str, reason: str) -> None:
        self.convicted.add(op)
        self.reasons[op] = reason

    def note(self, result: Result) -> None:
        """Called with each result."""


@dataclass(frozen=True, kw_only=True)
class Source:
    #: The command that takes this source, and the other half as MODULE:CLASS.
    command: ClassVar[str]
    loaded_by: ClassVar[str]
    handling: ClassVar[Handling] = Handling()
    #: Its operators are a catalog's, so a name that is not among them is a typo, and reports say what was not run.
    is_catalog: ClassVar[bool] = False
    #: Each of its operators is given a verdict, and owes a pass on each axis.
    gives_verdicts: ClassVar[bool] = False
    #: Each case is a program of its own. Cases then share no parameters and no faults, and may partly fall back.
    is_generated: ClassVar[bool] = False

    #: The backward pass is under test too.
    backward: bool = flag("--backward", False)

    def portions(
        self, ops: Sequence[str], checks: Sequence[str], selection: Selection, known_culprits: Sequence[str]
    ) -> Iterable[Portion]:
        """`known_culprits` are the forms that the expectations name."""
        for op in ops:
            if own := [check for check in checks if selection.shard.touches(op, check)]:
                yield Portion(op, own, selection)

    def stopping(self, policy: Policy, is_excused: Callable[[Result], bool]) -> Stopping:
        return Stopping(policy, is_excused)

    @property
    def seconds(self) -> float:
        """No portion is started after this long."""
        return math.inf

    @property
    def outlives_errors(self) -> bool:
        """An isolated operator that does not load, or breaks its worker, is an `error`, and the run goes on."""
        return False

    @property
    def is_built_in(self) -> bool:
        """It draws on the built-in catalog alone, whose known bugs ship with opwright."""
        return False

    def is_model(self, op: str) -> bool:
        """Whether this names a program with no candidate, so that the backend's run of it is under test."""
        return False

    @property
    def announces_steps(self) -> bool:
        """A case takes so long that workers say which step of it they are at."""
        return False

    def preloads(self, *, is_small: bool) -> list[str]:
        """Modules for the fork server to import. A run that `is_small` leaves out what only some operators need."""
        return []

    def named_files(self) -> list[str]:
        """The user's code that it loads, each as FILE.py or MODULE."""
        return []

    def data_files(self) -> list[Path]:
        """Other files that decide which results there are."""
        return []

    def with_files(self, moved: Callable[[str], str]) -> "Source":
        """The same source on another machine. `moved` takes and gives FILE.py or MODULE."""
        return self

    def identity(self) -> dict[str, str]:
        """What it adds to `RunInfo.selection`. A resumed run must have the same, so released keys never change."""
        return {"--impl": "", "--catalog": "", "--backward": "given" if self.backward else ""}

    def stored_fields(self) -> dict[str, Any]:
        """The fields of `RunInfo` from which a report tells the source."""
        return {}

    def rerun_arguments(self, op: str, check: str) -> tuple[list[str], list[str]]:
        """What a command needs, before and after the run's own flags, to select this operator and check."""
        return [], []
