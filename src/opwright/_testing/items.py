"""A suite as pytest items: one for each operator and check, or for the larger checks, each dtype too."""

import hashlib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pytest

from opwright import catalog
from opwright._testing.api import Suite
from opwright.checks._check import load_check
from opwright.core.conclusion import Conclusion, conclude
from opwright.core.coverage import Coverage
from opwright.core.errors import UsageError, unknown
from opwright.core.names import DTYPES, dtype_name
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.core.settings import Selection
from opwright.expectations.entry import Entry
from opwright.expectations.matching import wholly_selected
from opwright.expectations.reading import ExpectationFile, read_file
from opwright.inputs.declared import declared_dtypes
from opwright.report.summary import Summary, summarise
from opwright.report.terminal import group_lines, plain
from opwright.runner.config import RunConfig
from opwright.runner.context import prepare
from opwright.runner.expectation_review import is_stale
from opwright.runner.pool.pool import WorkerPool
from opwright.runner.run import run
from opwright.runner.transport.python_objects import pool_with_objects

_T = TypeVar("_T")


def _parts(op: OpInfo, selection: Selection) -> Iterator[tuple[str, Selection]]:
    """Each item's name and cases. Nothing is planned yet, so that collecting stays quick."""
    queries = tuple(Query(op.name, query.terms) for query in selection.queries if query.matches_op(op.name))
    wanted, declared = selection.dtypes or DTYPES, declared_dtypes(op)
    for check in selection.checks:
        whole = replace(selection, queries=queries or (Query(op.name),), checks=(check,))
        scope = load_check(check).scope.dtypes
        usual = [dtype for dtype in DTYPES if dtype in declared and (scope is None or dtype in map(dtype_name, scope))]
        named = [dtype for dtype in usual if dtype in wanted]
        if not load_check(check).spec.item_per_dtype or not named:
            yield f"{op.name}-{check}", whole
            continue
        # The first item also takes any dtype that only some paths through the declaration draw.
        others = tuple(dtype for dtype in wanted if dtype not in usual)
        for dtype in named:
            yield f"{op.name}-{check}-{dtype}", replace(whole, dtypes=(dtype, *(others if dtype == named[0] else ())))


class SuiteCollector(pytest.Collector):
    """Its items share one worker, from the first that runs to the last."""

    def __init__(self, *, suite: Suite, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._suite, self._stack = suite, ExitStack()
        self._open: tuple[RunConfig, WorkerPool] | None = None

    def collect(self) -> list[pytest.Item]:
        try:
            return list(self._items())
        except UsageError as error:
            raise self.CollectError(f"{self.name}: {plain(str(error))}") from None

    def _items(self) -> Iterator[pytest.Item]:
        selection, expect = self._suite.config.selection, self._suite.config.policy.expect
        ops = catalog.by_name(self._suite.ops) if self._suite.ops else catalog.load()
        for query in selection.queries:
            if not any(map(query.matches_op, ops)):
                raise unknown("operator", query.op, ops)
        names = [name for name in ops if self._suite.ops or any(query.matches_op(name) for query in selection.queries)]
        if self._suite.impl is not None and len(names) != 1:
            raise UsageError(f"`impl` stands in for exactly one operator, and {len(names)} are selected")
        for name in names:
            for item, part in _parts(ops[name], selection):
                yield CasesItem.from_parent(self, name=item, selection=part)
        if expect is not None:
            file, numbers = read_file(expect), Counter[str]()
            for entry in file.entries:
                op = entry.queries[0].op
                numbers[op] += 1
                if wholly_selected(entry, selection, tuple(ops)):
                    yield EntryItem.from_parent(self, name=f"{op}-expectation-{numbers[op]}", file=file, entry=entry)

    def with_pool(self, job: Callable[[RunConfig, WorkerPool], _T]) -> _T:
        try:
            if self._open is None:
                self._open = self._stack.enter_context(pool_with_objects(self._suite.config, self._suite.objects))
            return job(*self._open)
        except BaseException:
            self.teardown()  # An error stops a pool for good.
            raise

    def teardown(self) -> None:
        self._open = None
        self._stack.close()


class _SuiteItem(pytest.Item):
    parent: SuiteCollector

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, f"{self.parent.name}::{self.name}"

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, UsageError):
            return f"UsageError: {plain(str(excinfo.value))}"
        return super().repr_failure(excinfo, style)

    def skip(self, reason: str) -> None:
        pytest.skip(plain(reason).plain)


class CasesItem(_SuiteItem):
    def __init__(self, *, selection: Selection, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._selection = selection

    def _folder(self) -> Path:
        """An empty folder that outlasts the session."""
        cache = getattr(self.config, "cache", None)
        if cache is None:
            return Path(tempfile.mkdtemp(prefix="opwright-"))
        stem = re.sub(r"[^\w.-]+", "_", self.name, flags=re.ASCII)[:80]
        folder = cache.mkdir("opwright") / f"{stem}-{hashlib.sha256(self.nodeid.encode()).hexdigest()[:8]}"
        shutil.rmtree(folder, ignore_errors=True)
        return Path(folder)

    def _fail(self, summary: Summary, conclusion: Conclusion, folder: Path) -> None:
        lines = [plain(f"BROKEN {message}") for message in summary.broken.values()]
        for group in summary.unexpected:
            lines += group_lines(group, summary.info, folder)
            if path := group.example.explanation.repro:
                # A CI machine's files are gone by the time that its log is read.
                script = (folder / path).read_text(encoding="utf-8")
                self.add_report_section("call", Path(path).name, script)
        pytest.fail("\n".join(line.plain for line in lines or map(plain, conclusion.causes)), pytrace=False)

    def runtest(self) -> None:
        folder = self._folder()

        def job(config: RunConfig, pool: WorkerPool) -> Summary:
            return run(replace(config, selection=self._selection, is_test_item=True), folder, summarise, pool=pool)

        summary = self.parent.with_pool(job)
        for warning in summary.info.warnings:
            self.warn(pytest.PytestWarning(warning))
        # An item is of one operator, which has no results if no case applies.
        conclusion = next(iter(summary.conclusion.subjects.values()), conclude(Coverage()))
        if conclusion.as_test == "failed":
            self._fail(summary, conclusion, folder)
        shutil.rmtree(folder, ignore_errors=True)
        if conclusion.as_test == "known":
            pytest.xfail(plain("; ".join(conclusion.known)).plain)
        if conclusion.as_test == "skipped":
            self.skip(conclusion.causes[0])


class EntryItem(_SuiteItem):
    """An entry's cases are spread over several items, so it takes an item of its own to find it stale."""

    def __init__(self, *, file: ExpectationFile, entry: Entry, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._file, self._entry = file, entry

    def runtest(self) -> None:
        stale = self.parent.with_pool(lambda config, pool: is_stale(prepare(config, pool, self._file), self._entry))
        if stale:
            pytest.fail(plain(f"STALE {self._entry}: its cases now pass. Remove it").plain, pytrace=False)
        if stale is None:
            self.skip(f"{self._entry} cannot be found stale here")
