"""`tiles`: a kernel is right on both sides of its tiles and windows, and at the sizes that it does not refuse."""

from collections.abc import Iterator

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.core.check_spec import CheckSpec
from opwright.subjects.cases import CasePlanner
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject
from opwright.subjects.tiles import tile_cases


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    return tile_cases(subject, planner, backward=False)


SPEC = CheckSpec("tiles", order=215, cost=20, traces=True, for_subjects=True, for_candidates=True)
CHECK = Check(SPEC, outputs.run, variations=variations, on_examples=False)
