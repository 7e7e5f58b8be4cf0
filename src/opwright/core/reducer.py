"""Making a failing candidate smaller for as long as it still fails.

A pass takes a candidate and proposes simpler ones, the boldest first. The reducer asks `still_fails` about each
proposal. It adopts the first one that does, and starts again from the first pass, because one simplification often
allows another that was tried before. It ends when no pass proposes anything that still fails.

The reducer knows nothing of what a candidate is or why it fails. Every proposal must be strictly simpler than the
candidate that it came from, or `still_fails` must refuse what it has seen before. Either makes the search end.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

Candidate = TypeVar("Candidate")
Pass = Callable[[Candidate], Iterable[Candidate]]


def reductions(
    start: Candidate,
    passes: Sequence[Pass[Candidate]],
    still_fails: Callable[[Candidate], bool],
    seconds: float = math.inf,
) -> Iterator[Candidate]:
    """Yield each candidate that is adopted, so that a caller which is cut short still has the best so far."""
    best, deadline = start, time.monotonic() + seconds
    while True:
        for proposal in (proposal for propose in passes for proposal in propose(best)):
            if time.monotonic() > deadline:
                return
            if still_fails(proposal):
                best = proposal
                yield best
                break
        else:
            return
