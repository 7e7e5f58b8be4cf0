"""Ways for tests to run opwright: in this process, which is cheap, or as the real command."""

import io
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path

import pytest

from opwright import catalog
from opwright.checks import CHECKS, spec_of
from opwright.cli import main
from opwright.core.case import Case
from opwright.core.cause import BROKEN_DECLARATION, INTERNAL_ERROR, NOT_APPLICABLE
from opwright.core.query import Query
from opwright.core.result import FAILURES, Result
from opwright.core.settings import Chunk, Limits, Selection
from opwright.core.setup import Setup
from opwright.expectations.matching import shipped
from opwright.runner.dtype_support import summarise_probes
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.process import LocalWorker
from opwright.sources.operators.source import Operators
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import DeclaredDtypes, Plan, RunCases

ROOT = Path(__file__).parent.parent
#: Python, the locale and the libraries read these before any worker is forked. Two are cut short, because a
#: kernel whose files spell them out is given a simulated GPU.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TORCH", "OMP", "CUD", "TRITO", "OPWRIGHT", "PATH", "ATEN", "TMP")


def _without_known_crashes(chunk):
    """A case that crashes PyTorch would end the tests' own process."""
    crashes = [entry for file in shipped() for entry in file.entries if "crash" in entry.statuses]
    safe = (
        case
        for case in chunk.cases
        if not any(entry.selects(chunk.op, chunk.check, Case.parse(case)["dtype"], case) for entry in crashes)
    )
    return replace(chunk, cases=tuple(safe))


def each_result(
    op, check="values", *, impl=None, backend="cpu", depth="quick", dtypes=(), where="", seed=0, batch=True, every=1
):
    """Results as they come, with no worker. `op` is an OpInfo or a catalog name, and `where` is like "dim=0,x=3".

    Cases that held nothing to judge are left out.
    """
    with warnings.catch_warnings():
        context = load_context(Setup(Operators(), backend=backend, seed=seed))
        context.source.impl = impl
        if not isinstance(op, str):
            context.source.ops, op = catalog.by_name([op]), op.name
        selection = Selection((Query.parse(f"{op}[{where}]"),), dtypes=tuple(dtypes), depth=depth)
        for name in CHECKS if check == "all" else check.split(","):
            for planned in handle(context, Plan(op, name, selection)):
                planned = replace(planned, cases=planned.cases[::every]) if every > 1 else planned
                if impl is None and isinstance(planned, Chunk):
                    planned = _without_known_crashes(planned)
                results = [planned] if isinstance(planned, Result) else handle(context, RunCases(planned, batch))
                if spec_of(name).per_dtype:
                    results = summarise_probes(list(results), set(handle(context, DeclaredDtypes(op))))
                for result in results:
                    assert result.code not in (BROKEN_DECLARATION.code, INTERNAL_ERROR.code), result
                    if result.code != NOT_APPLICABLE.code:
                        yield result


@cache
def _other_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _apart_on_torchax(function):
    """Importing torchax registers a device, after which torch.compile no longer works in that process."""

    @wraps(function)
    def run(*args, **kwargs):
        if kwargs.get("backend") == "torchax":
            return _other_process().submit(_call_here, function.__name__, args, kwargs).result()
        return function(*args, **kwargs)

    return run


def _call_here(name, args, kwargs):
    return globals()[name].__wrapped__(*args, **kwargs)


@_apart_on_torchax
def results_of(*args, **kwargs):
    return list(each_result(*args, **kwargs))


def first_failure(*args, **kwargs):
    """Stops at the first, so it is the cheap way to show that a fault is caught."""
    return next((result for result in each_result(*args, **kwargs) if result.status in FAILURES), None)


def failures(results):
    return [result for result in results if result.status in FAILURES]


def statuses(results):
    return Counter(result.status for result in results)


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def pairs(self):
        """What `verify --json` printed, in the order of the list."""
        return sorted(map(json.loads, self.stdout.splitlines()), key=lambda line: line["index"])

    @property
    def results(self):
        return [json.loads(line) for line in (self.folder / "results.jsonl").read_text().splitlines()]


@cache
def start_shared_fork_server():
    """It imports all that any command may need, once, where each command would spend seconds on its own."""
    preload_for(Setup(Operators(impl="any"), backend="inductor"))
    with LocalWorker(Setup(Operators()), Limits().bytes()) as worker:
        list(worker.stream(DeclaredDtypes("neg")))


def _in_this_process(arguments, cwd, variables, widens):
    start_shared_fork_server()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    stdout, stderr = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.chdir(cwd)
        for name, value in variables.items():
            patch.setenv(name, value)
        if not widens:
            patch.setattr(Selection, "spare", lambda *_: 0.0)
        patch.setattr("opwright.core.streams.make_streams_tolerant", lambda: None)
        for name, value in {"argv": ["opwright", *arguments], "stdout": stdout, "stderr": stderr}.items():
            patch.setattr(sys, name, value)
        main()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return ended.value.code or 0, stdout.getvalue(), stderr.getvalue()


def cli(*arguments, cwd, env=None, alone=False, widens=False):
    """Run the command in `cwd`, where results go to the default folder. Its workers are always real processes.

    The parent gets a process of its own with `alone`, and wherever the environment or the real streams matter.
    Otherwise a narrow selection gets its further cases only with `widens`, since they take many times as long.
    """
    arguments, folder = list(map(str, arguments)), Path(cwd) / "opwright-results"
    variables = dict((env or {}).items() - os.environ.items())
    alone |= any(name.startswith(_READ_AT_START) for name in variables) or bool(env and os.environ.keys() - env.keys())
    if not (alone or {"--case", "-v", "--scheduler"} & set(arguments)):
        return Finished(*_in_this_process(arguments, cwd, variables, widens), folder)
    command = [sys.executable, "-m", "opwright", *arguments]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200, check=False)
    return Finished(done.returncode, done.stdout, done.stderr, folder)


def run_script(path):
    return subprocess.run([sys.executable, str(path)], capture_output=True, text=True, timeout=600, check=False)


@_apart_on_torchax
def one_case(op, case, check="values", *, backend="cpu", impl=None, seed=0):
    """The result of one case, planned or not."""
    with warnings.catch_warnings():
        context = load_context(Setup(Operators(), backend=backend, seed=seed))
        context.source.impl = impl
        if not isinstance(op, str):
            context.source.ops, op = catalog.by_name([op]), op.name
        (result,) = handle(context, RunCases(Chunk(op, check, (case,))))
    assert result.code not in (BROKEN_DECLARATION.code, INTERNAL_ERROR.code), result
    return result


def verdict_of(*args, **kwargs):
    result = one_case(*args, **kwargs)
    return result.status, result.native


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_cli(*arguments, cwd, **options):
    command = [sys.executable, "-m", "opwright", *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
