"""What `verify --json` prints: one line for each pair, as soon as that is done."""

import json
import threading
from collections.abc import Sequence

from opwright.core.conclusion import Conclusion, conclude
from opwright.core.coverage import Coverage, Finding, Rules
from opwright.core.result import Result
from opwright.core.settings import Pair, Policy
from opwright.core.shards import Shard
from opwright.report.pairs import PairReport
from opwright.report.summary import Summary


class JsonLines:
    def __init__(self, pairs: Sequence[Pair], policy: Policy, shard: Shard) -> None:
        self._waiting = {pair.name: (index, pair) for index, pair in enumerate(pairs)}
        self._rules, self._is_shard = Rules(policy.strict, policy.allow_fallback), shard.count > 1
        self._lock = threading.Lock()

    def _empty_report(self, name: str) -> PairReport:
        return PairReport(name, Coverage(self._rules, is_pair=True))

    def _print(self, report: PairReport, conclusion: Conclusion, seconds: float) -> None:
        with self._lock:
            index, pair = self._waiting.pop(report.name)
            line = {"reference": pair.reference, "candidate": pair.candidate, **report.as_json(conclusion)}
            print(json.dumps(line | {"seconds": seconds, "index": index}), flush=True)

    def print_finished(self, name: str, results: Sequence[Result], seconds: float) -> None:
        report = self._empty_report(name)
        for result in results:
            report.add(result)
        self._print(report, conclude(report.coverage, "shard" if self._is_shard else "whole"), seconds)

    def print_not_loaded(self, cause: str) -> None:
        for report in map(self._empty_report, list(self._waiting)):
            report.coverage.findings[Finding("error", cause)] += 1
            self._print(report, conclude(report.coverage), 0.0)

    def print_rest(self, summary: Summary) -> None:
        for name in [name for name in self._waiting if name in summary.pairs]:
            self._print(
                summary.pairs[name], summary.conclusion.subjects[name], summary.info.pair_seconds.get(name, 0.0)
            )
