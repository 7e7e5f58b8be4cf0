"""When the rest of an operator's or a pair's cases would only show the same failure again."""

from collections import Counter

from opwright.checks import spec_of
from opwright.core.result import FAILURES, FATAL, WRONG, Result
from opwright.runner.context import RunContext

#: Rejecting an answer takes several times as many runs as passing it, so a pair stops once this share has failed.
_FAILING_SHARE = 0.1
#: An --impl stops once so many calls have all raised one error.
_SAME_ERRORS = 40


class Stopping:
    def __init__(self, context: RunContext) -> None:
        self._config, self._expectations = context.config, context.expectations
        #: The pairs that have failed, and why each pair or operator is tried no further.
        self.convicted: set[str] = set()
        self.reasons: dict[str, str] = {}
        self.planned: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        #: What an --impl has raised, for as long as it has done nothing else.
        self._errors: Counter[str] | None = Counter()

    def stop(self, op: str, reason: str) -> None:
        self.convicted.add(op)
        self.reasons[op] = reason

    def note(self, result: Result) -> None:
        if self._config.setup.pairs:
            self._note_of_pair(result)
        elif self._config.setup.impl and not self._config.policy.update_expectations:
            self._note_of_impl(result)

    def _is_expected(self, result: Result) -> bool:
        return self._config.policy.update_expectations or self._expectations.apply(result).expected

    def _note_of_pair(self, result: Result) -> None:
        config, op = self._config, result.op
        is_allowed = config.policy.allow_fallback and result.status == "fallback"
        if result.status not in FAILURES or is_allowed or not result.binding:
            return
        self.convicted.add(op)
        if not result.axis and result.status in ("error", *FATAL):
            self.stop(op, "it does not get through an example")
        elif not self._is_expected(result):
            self._failures[op] += result.status not in ("error", "fallback")
            # A model that is wrong on its example is reduced. Compiling it for more cases would only show that again.
            is_wrong_model = config.setup.is_model(op) and result.status in WRONG and not result.axis
            if config.is_list or is_wrong_model or self._failures[op] >= max(1, int(_FAILING_SHARE * self.planned[op])):
                self.stop(op, "the pair had failed already")

    def _note_of_impl(self, result: Result) -> None:
        if self._errors is None or result.status == "skipped" or spec_of(result.check).per_dtype:
            return
        is_plain_error = result.status == "error" and not self._is_expected(result)
        if spec_of(result.check).plain_call:
            self._errors[result.cause] += 1
            if not is_plain_error or len(self._errors) > 1:
                self._errors = None
            elif self._errors.total() >= _SAME_ERRORS:
                self.stop(result.op, f"its first {_SAME_ERRORS} calls all raised the same error")
        elif result.status == "pass":
            self._errors = None
