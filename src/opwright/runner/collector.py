"""Where each result ends up: marked by the expectations, stored, and kept as an example if it is a small failure."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from opwright.core.cause import NOT_RUN, SKIPPED_BY_EXPECTATION
from opwright.core.result import FAILURES, Result
from opwright.core.settings import History
from opwright.core.store import load_results
from opwright.core.timing import FOUND
from opwright.runner.context import RunContext
from opwright.runner.results_writer import RunFolder
from opwright.runner.resume import StoredCases, histories


class Example(NamedTuple):
    """The smallest failure of a group, and what its worker had run before it."""

    result: Result
    history: History


class ResultCollector:
    def __init__(self, context: RunContext, folder: RunFolder) -> None:
        self._expectations, self._folder = context.expectations, folder
        self._wants_known_failures = not context.config.is_test_item
        self._untriaged = "it was not triaged" if context.config.triage else "--no-shrink was given"
        self._announces = context.config.source.handling.announces_failures
        self.examples: dict[tuple[str, ...], Example] = {}
        #: The results of each operator that has yet to be announced, unless the folder holds earlier ones of it.
        ops = context.found.ops if context.config.on_finished else ()
        self.unannounced: dict[str, list[Result]] = {op: [] for op in ops}

    def add(self, result: Result, history: Callable[[], History]) -> None:
        result = self._expectations.apply(result)
        is_triaged = result.explanation.repro or result.explanation.no_repro
        if result.status in FAILURES and result.binding and not is_triaged:
            # Triage replaces this, with a script or with a reason of its own.
            result = result.explained(no_repro=self._untriaged)
        self._folder.append(result)
        if result.op in self.unannounced:
            self.unannounced[result.op].append(result)
        is_unexpected = result.status in FAILURES and not result.is_excused
        if self._announces and is_unexpected and result.group not in self.examples:
            FOUND.info("found: %s, %s: %s", result.op, result.check, result.cause or result.status)
        self._consider(result, history)

    def _consider(self, result: Result, history: Callable[[], History]) -> None:
        if result.status in FAILURES and result.binding and (self._wants_known_failures or not result.is_excused):
            example = self.examples.get(result.group)
            if example is None or result.smallness < example.result.smallness:
                self.examples[result.group] = Example(result, history())

    def load_stored(self) -> StoredCases:
        """Take in the results of the run that is resumed. Its expectations may have been edited, so they apply anew."""
        stored = StoredCases()

        def reload(result: Result) -> Result | None:
            if result.code in (SKIPPED_BY_EXPECTATION.code, NOT_RUN.code):
                return None
            if result.binding:
                result = msgspec.structs.replace(result, expectation=None)
            result = self._expectations.apply(result)
            stored.add(result)
            self.unannounced.pop(result.op, None)
            self._consider(result, tuple)
            return result

        self._folder.amend(reload)
        failures = stored.failures = [example.result for example in self.examples.values()]
        for group, history in histories(load_results(self._folder.path), failures).items():
            self.examples[group] = self.examples[group]._replace(history=history)
        return stored
