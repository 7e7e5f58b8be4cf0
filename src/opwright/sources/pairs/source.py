"""Pairs as the parent knows them."""

import hashlib
import importlib.util
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from opwright.core.flags import flag
from opwright.core.loading import split_name, with_file
from opwright.core.result import FAILURES, FATAL, WRONG, Result
from opwright.core.settings import Pair, Policy
from opwright.core.source import Handling, Source, Stopping

#: Rejecting an answer takes several times as many runs as passing it, so a pair stops once this share has failed.
_FAILING_SHARE = 0.1


class _StoppingPairs(Stopping):
    def __init__(self, source: "Pairs", policy: Policy, is_excused: Callable[[Result], bool]) -> None:
        super().__init__(policy, is_excused)
        self._source, self._failures = source, Counter[str]()

    def note(self, result: Result) -> None:
        op, is_allowed = result.op, self.policy.allow_fallback and result.status == "fallback"
        if result.status not in FAILURES or is_allowed or not result.binding:
            return
        self.convicted.add(op)
        if not result.axis and result.status in ("error", *FATAL):
            self.stop(op, "it does not get through an example")
        elif not (self.policy.update_expectations or self.is_excused(result)):
            if result.status not in ("error", "fallback"):
                self._failures[op] += 1
            # A model that is wrong on its example is reduced. Compiling it for more cases would only show that again.
            is_wrong_model = self._source.is_model(op) and result.status in WRONG and not result.axis
            has_enough = self._failures[op] >= max(1, int(_FAILING_SHARE * self.planned[op]))
            if self._source.is_list or is_wrong_model or has_enough:
                self.stop(op, "the pair had failed already")


@dataclass(frozen=True, kw_only=True)
class Pairs(Source):
    command = "verify"
    loaded_by = "opwright.sources.pairs.loaded:LoadedPairs"
    # Each rerun loads the pair again, which can take seconds.
    handling = Handling(is_in_order=True, is_isolated=True, reruns=3)
    gives_verdicts = True

    pairs: tuple[Pair, ...]
    #: They came as a list, so one that does not load is only that pair's error, and each stops at its first failure.
    is_list: bool = False
    #: The examples and the parameters are cast to each of these dtypes. With none, they keep their own.
    casts: tuple[str, ...] = flag("--dtype", ())
    #: The words that `Pair.binding` was made from.
    vary: tuple[str, ...] = flag("--vary", ())
    #: Each side keeps its own weights.
    as_shipped: bool = flag("--as-shipped", False)
    #: A right candidate is timed.
    times: bool = flag("--time", False)

    @cached_property
    def by_name(self) -> dict[str, Pair]:
        return {pair.name: pair for pair in self.pairs}

    def stopping(self, policy: Policy, is_excused: Callable[[Result], bool]) -> Stopping:
        return _StoppingPairs(self, policy, is_excused)

    @property
    def outlives_errors(self) -> bool:
        return self.is_list

    def is_model(self, op: str) -> bool:
        return self.by_name[op].candidate is None

    @property
    def announces_steps(self) -> bool:
        return len(self.pairs) == 1 and self.pairs[0].candidate is None

    def preloads(self, *, is_small: bool) -> list[str]:
        return ["triton", "opwright.gpu.triton.launch"] if importlib.util.find_spec("triton") else []

    def named_files(self) -> list[str]:
        return [split_name(each)[0] for pair in self.pairs for each in (pair.reference, pair.candidate) if each]

    def with_files(self, moved: Callable[[str], str]) -> Source:
        def spelt(spelling: str) -> str:
            return with_file(spelling, split_name(spelling)[0], moved)

        pairs = (
            replace(pair, reference=spelt(pair.reference), candidate=pair.candidate and spelt(pair.candidate))
            for pair in self.pairs
        )
        return replace(self, pairs=tuple(pairs))

    def identity(self) -> dict[str, str]:
        spellings = (f"{Path(pair.reference).name} {Path(pair.candidate or '').name}" for pair in self.pairs)
        return super().identity() | {
            "the pairs": hashlib.sha256("\n".join(spellings).encode(errors="replace")).hexdigest()[:12],
            "--vary": ",".join(self.pairs[0].binding),
            "--dtype": ",".join(self.casts),
            **({"--as-shipped": "yes"} if self.as_shipped else {}),
        }

    def stored_fields(self) -> dict[str, Any]:
        return {"pairs": {pair.name: (pair.reference, pair.candidate) for pair in self.pairs}}

    def rerun_arguments(self, op: str, check: str) -> tuple[list[str], list[str]]:
        pair = self.by_name[op]
        return list(filter(None, (pair.reference, pair.candidate))), []
