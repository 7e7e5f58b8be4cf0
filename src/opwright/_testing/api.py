"""`check` and `suite`, and the translation of their arguments into a run's configuration."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwright._files import INSTALLED
from opwright._torch import is_custom_op, name_of, public_path
from opwright.checks import CHECKS, check_name
from opwright.core.backend import Backend
from opwright.core.errors import UsageError
from opwright.core.loading import is_file_name
from opwright.core.names import dtype_name
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.core.settings import Selection
from opwright.report.summary import summarise
from opwright.report.verdicts import run_lines
from opwright.runner.config import RunConfig
from opwright.runner.run import run
from opwright.runner.settings import Settings
from opwright.runner.transport.pickling import is_unpickling
from opwright.runner.transport.python_objects import pool_with_objects
from opwright.sources.operators.source import Operators

Op = str | OpInfo | Callable[..., Any]
DTypes = str | torch.dtype | Sequence[str | torch.dtype]
Import = str | os.PathLike[str] | ModuleType
BackendChoice = str | torch.device | Backend | type[Backend]


@dataclass(frozen=True)
class Suite:
    """What `suite` returns. Its fields are not public."""

    config: RunConfig
    #: The user's own declarations. With none, the configuration selects from the built-in catalog.
    ops: tuple[OpInfo, ...]
    impl: Callable[..., Any] | None
    backend: BackendChoice

    @property
    def objects(self) -> tuple[object, ...]:
        given = (self.ops, self.impl) if self.ops or self.impl is not None else None
        return given, backend_object(self.backend)


def words(given: object, canonical: Callable[[str], str], name: str) -> tuple[str, ...]:
    """One word, several with commas between them, or a list."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else str(given).split(",")
    words = tuple(dict.fromkeys(canonical(str(item)) for item in items if str(item).strip()))
    if not words:
        raise UsageError(f"`{name}` is empty")
    return words


def _imports(given: Import | Sequence[Import]) -> tuple[str, ...]:
    def spelling(each: object) -> str:
        if isinstance(each, ModuleType):
            file = vars(each).get("__file__")
            return each.__name__ if not file or file.startswith(INSTALLED) or each.__package__ else file
        if not isinstance(each, (str, os.PathLike)):
            raise UsageError(f"`imports` takes modules, their names or their files, not {type(each).__name__}")
        is_file = not isinstance(each, str) or is_file_name(each)
        return os.path.abspath(os.path.expanduser(each)) if is_file else str(each)

    return tuple(map(spelling, given if isinstance(given, (list, tuple)) else [given]))


def _query(op: object) -> Query:
    if isinstance(op, str):
        return Query.parse(op)
    if not callable(op):
        raise UsageError(f"an operator is a name, a function or an OpInfo, not {type(op).__name__}")
    path = public_path(op)
    if path is None or is_custom_op(op):
        raise UsageError(f"{name_of(op)} is not in the catalog, so it needs inputs: give it `examples`, or an OpInfo")
    return Query.parse(path)


def settings_of(
    backend: BackendChoice,
    depth: str,
    seed: int,
    expect: str | os.PathLike[str] | None,
    imports: Import | Sequence[Import],
    timeout: float | None,
) -> Settings:
    if type(seed) is not int:
        raise UsageError(f"`seed` is a whole number, not {seed!r}")
    kind = backend if isinstance(backend, type) else type(backend)
    if not issubclass(kind, (str, torch.device, Backend)):
        raise UsageError(f"`backend` is a name, a device or an opwright.Backend, not {backend!r}")
    return Settings(
        backend=kind.__name__ if issubclass(kind, Backend) else str(backend),
        imports=_imports(imports),
        depth=str(depth),
        seed=seed,
        timeout=timeout,
        expect=None if expect is None else Path(expect).absolute(),
        # Test runners already use every core.
        jobs=1,
    )


def backend_object(backend: BackendChoice) -> Backend | None:
    """The backend, if it is an object that has to travel to the worker."""
    if isinstance(backend, (str, torch.device)):
        return None
    return backend() if isinstance(backend, type) else backend


def suite(
    *ops: Op,
    impl: Callable[..., Any] | None = None,
    backend: BackendChoice = "cpu",
    checks: str | Sequence[str] | None = None,
    dtypes: DTypes | None = None,
    depth: str = "standard",
    seed: int = 0,
    expect: str | os.PathLike[str] | None = None,
    imports: Import | Sequence[Import] = (),
    timeout: float | None = None,
) -> Suite:
    """Operators for pytest to collect. Assign it to a name that starts with `test`, at the top level of a test file.

    `ops` are either OpInfos, or names, globs and queries of the built-in catalog. The rest is as for `check`.
    """
    own = tuple(op for op in ops if isinstance(op, OpInfo))
    queries = tuple(_query(op) for op in ops if not isinstance(op, OpInfo))
    if bool(own) == bool(queries):
        raise UsageError('a suite takes either OpInfos, or names from the catalog such as "softmax" or "*"')
    if impl is not None and not callable(impl):
        raise UsageError(f"`impl` is the function to test, and {impl!r} is not callable")
    selection = Selection(
        queries,
        CHECKS if checks is None else words(checks, check_name, "checks"),
        () if dtypes is None else words(dtypes, dtype_name, "dtypes"),
    )
    config = settings_of(backend, depth, seed, expect, imports, timeout).config(Operators(), selection)
    return Suite(config, own, impl, backend)


def check(
    op: Op | list[OpInfo],
    /,
    *,
    impl: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    examples: Sequence[Any] | None = None,
    backend: BackendChoice = "cpu",
    checks: str | Sequence[str] | None = None,
    dtypes: DTypes | None = None,
    depth: str = "standard",
    seed: int = 0,
    expect: str | os.PathLike[str] | None = None,
    imports: Import | Sequence[Import] = (),
    timeout: float | None = None,
) -> None:
    """Check an operator as `opwright run` does, and raise AssertionError unless that run would be green.

    Args:
        op: A name, glob or query of the built-in catalog, a PyTorch function that it holds, or an OpInfo.
            With `examples`, any function. A list of OpInfos, as from `from_model`, is checked in one run.
        impl: A function to test in place of `op`, called exactly as `op` is.
        reference: With `examples`: a trusted PyTorch function with the same signature as `op`.
        examples: Tensors, tuples of arguments or `call(...)`s to vary.
        backend: What `--backend` takes, or a `Backend`.
        checks: The default is all.
        dtypes: Keep the cases whose first tensor has one of these dtypes.
        depth: "quick", "standard" or "deep".
        seed: With a case's id, it fixes the case's data.
        expect: A TOML file of known failures.
        imports: Modules, their names or their files, which each worker imports first, as with `--import`.
        timeout: The seconds for one case, as for `--timeout`.

    Raises:
        AssertionError: Something is unexpected, or nothing passed. The message names the repro scripts.
        UsageError: The arguments, the declaration or the set-up is at fault.
    """
    __tracebackhide__ = True
    if is_unpickling():
        raise UsageError("importing the code under test calls opwright.check")
    if reference is not None or examples is not None:
        if isinstance(op, (str, OpInfo, list)) or examples is None:
            raise UsageError("give `examples`, with or without a `reference`, only for a function of your own")
        op = OpInfo(op, examples=examples, reference=reference)
    ops = op if isinstance(op, list) else [op]
    wanted = suite(
        *ops,
        impl=impl,
        backend=backend,
        checks=checks,
        dtypes=dtypes,
        depth=depth,
        seed=seed,
        expect=expect,
        imports=imports,
        timeout=timeout,
    )
    assert_green(wanted.config, wanted.objects)


def assert_green(wanted: RunConfig, objects: tuple[object, ...]) -> None:
    """Run in a temporary folder, which is kept only if the message names it."""
    __tracebackhide__ = True
    folder, keep = Path(tempfile.mkdtemp(prefix="opwright-")), False
    try:
        with pool_with_objects(wanted, objects) as (config, pool):
            summary = run(config, folder, summarise, pool=pool)
        keep = summary.exit_code != 0
        for warning in summary.info.warnings:
            warnings.warn(warning, stacklevel=3)
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
    if keep:
        lines = [line.plain for line in run_lines(summary, folder)]
        raise (UsageError if summary.exit_code == 2 else AssertionError)(
            "\n".join(["; ".join(summary.problems), "", *lines])
        )
