"""After the cases have run: finding the expectations that are stale, and updating the user's file."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opwright.core.errors import UsageError
from opwright.core.result import DOUBTS, FAILURES, Result
from opwright.core.settings import History, Selection
from opwright.core.store import load_results
from opwright.expectations.entry import Entry
from opwright.expectations.generalise import generalise
from opwright.expectations.matching import Expectations
from opwright.expectations.writing import update_file
from opwright.runner.context import RunContext, no_progress
from opwright.runner.results_writer import RunFolder
from opwright.runner.scheduler import run_cases


@dataclass(frozen=True)
class Review:
    """Lines for the fields of the same names in run.json."""

    stale: list[str]
    untriaged: list[str]
    updates: list[str]


class _StillFails(Exception):
    """Ends the run of an entry's cases at the first result that the entry covers."""


def review_expectations(context: RunContext, folder: RunFolder) -> Review:
    policy, expectations = context.config.policy, context.expectations
    stale, updates = _stale_entries(context), list[str]()
    if policy.update_expectations and policy.expect is not None:
        own, before = set(expectations.own), {entry.meaning for entry in expectations.own}
        dropped = [entry for entry in stale if entry in own]
        expectations = _update_file(context, policy.expect, folder, dropped)
        updates += [f"dropped {entry}: {entry.reason}" for entry in dropped]
        updates += [f"added {entry}" for entry in expectations.own if entry.meaning not in before]
        stale = [entry for entry in stale if entry not in own]
    return Review(list(map(str, stale)), list(map(str, expectations.untriaged)), updates)


def is_stale(context: RunContext, entry: Entry) -> bool | None:
    """Run one entry's cases alone. None if it cannot be stale here, or if they show nothing either way."""
    expectations = context.expectations
    if not expectations.can_go_stale(entry):
        return None
    _run_example_of(context, entry)
    if not expectations.was_used(entry):
        _run_cases_of(context, entry)
    return False if expectations.was_used(entry) else expectations.looks_stale(entry) or None


def _stale_entries(context: RunContext) -> list[Entry]:
    config, selection = context.config, context.config.selection
    candidates = [] if config.is_test_item else context.expectations.stale_candidates(selection)
    for entry in candidates:
        _run_example_of(context, entry)
        # A shallower run, another seed or one shard may just have missed the failure.
        is_same_run = (entry.depth, entry.seed, 1) == (selection.depth, config.setup.seed, selection.shard.count)
        if not (is_same_run or context.expectations.was_used(entry)):
            _run_cases_of(context, entry)
    return list(filter(context.expectations.looks_stale, candidates))


def _run_example_of(context: RunContext, entry: Entry) -> None:
    if (example := entry.example) and example.op in context.found.ops:
        # The case is gone if its declaration has changed.
        with suppress(UsageError):
            _run_again(context, entry, Selection(checks=(example.check,), case=example.cases[0]), (example.op,))


def _run_cases_of(context: RunContext, entry: Entry) -> None:
    selection = Selection(entry.queries, entry.checks, entry.dtypes, entry.depth)
    _run_again(context, entry, selection, tuple(filter(entry.names, context.found.ops)))


def _run_again(context: RunContext, entry: Entry, selection: Selection, ops: tuple[str, ...]) -> None:
    """Apply the expectations to some of an entry's cases, at its own seed. The results are not stored."""

    def apply(result: Result, _: Callable[[], History]) -> None:
        context.expectations.apply(result)
        if context.expectations.was_used(entry):
            raise _StillFails

    setup = replace(context.config.setup, seed=entry.seed)
    config, found = replace(context.config, setup=setup, selection=selection), replace(context.found, ops=ops)
    with config.open_pool() as pool, suppress(_StillFails):
        run_cases(replace(context, config=config, pool=pool, found=found, progress=no_progress), apply)


def _update_file(context: RunContext, path: Path, folder: RunFolder, stale: list[Entry]) -> Expectations:
    """Drop the stale entries from the file, add this run's failures to it, and mark the stored results by it."""
    config, policy = context.config, context.config.policy
    red = (FAILURES - {"fallback"} if policy.allow_fallback else FAILURES) | (DOUBTS if policy.strict else set())
    new = generalise(
        lambda: load_results(folder.path),
        lambda result: result.status in red and not result.is_excused,
        config.selection,
        config.setup.seed,
        is_widened=bool(context.spare or config.selection.explore),
    )
    updated = Expectations(context.found, update_file(path, stale, list(new)), config.setup)
    folder.amend(updated.apply)
    return updated
