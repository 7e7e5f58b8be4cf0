"""Where each result ends up: marked by the expectations, stored, and kept as an example if it is a small failure."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from opwright.core.cause import NOT_RUN, SKIPPED_BY_EXPECTATION
from opwright.core.result import FAILURES, Result
from opwright.core.settings import History
from opwright.core.store import read_results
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
        self._announces = not (context.config.setup.pairs or context.config.setup.fuzzes)
        self.examples: dict[tuple[str, ...], Example] = {}
        #: The results of each pair that has yet to be announced, unless the folder holds earlier ones of it.
        pairs = context.config.setup.pairs if context.config.on_pair else ()
        self.of_open_pairs: dict[str, list[Result]] = {pair.name: [] for pair in pairs}

    def add(self, result: Result, history: Callable[[], History]) -> None:
        result = self._expectations.apply(result)
        if result.status in FAILURES and result.binding and not (result.repro or result.no_repro):
            # Triage replaces this, with a script or with a reason of its own.
            result = msgspec.structs.replace(result, no_repro=self._untriaged)
        self._folder.append(result)
        if result.op in self.of_open_pairs:
            self.of_open_pairs[result.op].append(result)
        if self._announces and result.status in FAILURES and not result.expected and result.group not in self.examples:
            FOUND.info("found: %s, %s: %s", result.op, result.check, result.cause or result.status)
        self._consider(result, history)

    def _consider(self, result: Result, history: Callable[[], History]) -> None:
        if result.status in FAILURES and result.binding and (self._wants_known_failures or not result.expected):
            example = self.examples.get(result.group)
            if example is None or result.smallness < example.result.smallness:
                self.examples[result.group] = Example(result, history())

    def load_stored(self) -> StoredCases:
        """Take in the results of the run that is resumed. Its expectations may have been edited, so they apply anew."""
        stored = StoredCases()

        def reload(result: Result) -> Result | None:
            if result.code in (SKIPPED_BY_EXPECTATION.code, NOT_RUN.code):
                return None
            if result.reason and result.binding:
                result = msgspec.structs.replace(result, expected=False, reason="", issue="")
            result = self._expectations.apply(result)
            stored.add(result)
            self.of_open_pairs.pop(result.op, None)
            self._consider(result, tuple)
            return result

        self._folder.amend(reload)
        failures = stored.failures = [example.result for example in self.examples.values()]
        for group, history in histories(read_results(self._folder.path), failures).items():
            self.examples[group] = self.examples[group]._replace(history=history)
        return stored
