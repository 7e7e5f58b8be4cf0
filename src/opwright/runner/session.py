"""What a worker does. Each public method answers one kind of request from the parent with a stream of messages."""

import importlib.metadata
import os
import platform
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from opwright import __version__, catalog
from opwright._torch import core_aten_overloads, is_custom_op, public_path
from opwright.backends import open_backend
from opwright.checks import BY_NAME
from opwright.checks._check import Check
from opwright.checks._trial import Settled, Trial
from opwright.core.backend import LACKING
from opwright.core.errors import DeclarationError, UsageError, describe, unknown
from opwright.core.loading import load_attribute, load_module
from opwright.core.names import DTYPES, dtype_label, op_name
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.core.result import BROKEN_DECLARATION, FAILURES, INTERNAL_ERROR, Inventory, Result
from opwright.core.verdict import NOT_APPLICABLE, PASS, Verdict
from opwright.inputs.recipe import Recipe
from opwright.inputs.recorded import modules_of
from opwright.inputs.sample import Sample, make_sample
from opwright.runner import planning
from opwright.runner.batching import Compiler
from opwright.runner.details import details
from opwright.runner.dispatched import dispatched_by
from opwright.runner.error_map import error_map
from opwright.runner.execute import BackendExecutor, Rehearsal
from opwright.runner.settings import Chunk, Description, Selection, Setup
from opwright.runner.worker import Phase, Signals


class Session:
    def __init__(self, setup: Setup, signals: Signals, slot: int = 0) -> None:
        self.setup, self.signals = setup, signals
        warnings.simplefilter("ignore")
        for module in setup.imports:
            load_module(module, "--import")
        self.impl: Callable[..., Any] | None
        ops, self.impl, backend = _unpickle(setup.objects) if setup.objects else (None, None, None)
        spelling = f"{setup.backend}:{setup.devices[slot % len(setup.devices)]}" if setup.devices else setup.backend
        self.backend = backend or open_backend(spelling)
        self.ops: dict[str, OpInfo] = catalog.by_name(ops) if ops else catalog.load(setup.catalogs)
        self._installed = set() if ops or setup.catalogs else {op.name for op in catalog.installed()}
        if setup.impl:
            self.impl = load_attribute(setup.impl, "--impl")
            if not callable(self.impl):
                raise UsageError(f"--impl: {setup.impl} is not a function")
        self.compiler = Compiler(self.backend, signals.beat)
        #: The last plan. The worker that made it usually runs it, and need not draw each case again.
        self._planned: dict[tuple[str, str, str], Recipe] = {}

    # Requests

    def describe(self, selection: Selection) -> Iterator[Description]:
        for query in selection.queries:
            self._validate(query)
        names = [name for name in self.ops if any(query.matches_op(name) for query in selection.queries)]
        # Installing a package must not change what a run that names no operator covers.
        names = names or [name for name in self.ops if name not in self._installed]
        if len(names) != 1 and (self.impl is not None or selection.case is not None):
            flag = "--impl stands in for" if self.impl is not None else "--case belongs to"
            raise UsageError(f"{flag} exactly one operator, and {len(names)} are selected")
        own = {name: self.ops[name].fn for name in names if self.impl is None}
        builtin = frozenset(name for name, fn in own.items() if public_path(fn) and not is_custom_op(fn))
        versions = {"opwright": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
        versions |= {name: importlib.metadata.version(name) for name in ("numpy", "scipy", *self.backend.packages)}
        machine = {
            "platform": platform.system().lower(),
            "machine": platform.machine().lower(),
            "cpu_capability": torch.backends.cpu.get_cpu_capability(),
            "cores": str(os.cpu_count()),
            **self.backend.describe(),
        }
        yield Description(
            tuple(names), tuple(self.ops), builtin, self.setup.backend, self.backend.compiles, versions, machine
        )

    def list_ops(self, selection: Selection) -> Iterator[dict[str, Any]]:
        for name in sorted(next(self.describe(selection)).ops if selection.queries else self.ops):
            op = self.ops[name]
            declared = planning.declared_dtypes(op)
            yield {
                "name": name,
                "dtypes": [dtype for dtype in DTYPES if dtype in declared],
                "reference": bool(op.numpy or op.reference),
            }

    def plan(self, op: str, check_name: str, selection: Selection) -> Iterator[Chunk | Result]:
        """Chunks to run, or one skipped result if the check cannot be done here."""
        check = BY_NAME[check_name]
        lacking = [f"this backend {LACKING[need]}" for need in check.needs if need not in self.backend.capabilities]
        if check.about_torch_itself and self.impl is not None:
            lacking.append("an --impl has no other spellings")
        if lacking:
            yield Result(
                op=op,
                case="",
                check=check_name,
                backend=self.setup.backend,
                dtype="",
                status="skipped",
                message=lacking[0],
                cause=lacking[0],
            )
            return
        self._planned.clear()
        for recipes in planning.chunks(self.ops[op], check, selection, self.backend):
            self._planned.update({(op, check_name, recipe.case.id): recipe for recipe in recipes})
            yield Chunk(op, check_name, tuple(recipe.case.id for recipe in recipes))

    def inventory(self, selection: Selection) -> Iterator[Inventory]:
        selected: dict[str, list[str]] = {name: [] for name in next(self.describe(selection)).ops}
        for name, dtypes in selected.items():
            # Planning reports a broken declaration.
            with suppress(UsageError):
                dtypes += filter(planning.declared_dtypes(self.ops[name]).__contains__, DTYPES)
        unselected = [name for name in self.ops if name not in selected]
        has_aten = any(name.startswith("aten.") for name in selected)
        core = list(map(op_name, core_aten_overloads())) if has_aten else []
        yield Inventory(selected=selected, unselected=unselected, core_aten=core)

    def declared_dtypes(self, op: str) -> Iterator[set[str]]:
        yield planning.declared_dtypes(self.ops[op])

    def run(self, chunk: Chunk, batch: bool, judge_support: bool = False) -> Iterator[Result | None]:
        """One message for each case, in order: None where the check does not apply."""
        op, check = self.ops[chunk.op], BY_NAME[chunk.check]
        recipes = [
            self._planned.get((op.name, check.name, case)) or planning.recipe_of(op, check, case)
            for case in chunk.cases
        ]
        if judge_support:
            check = replace(check, run=_judging_too(check.run, planning.declared_dtypes(op)))
        if self.backend.compiles:
            self.compiler.clear()
            if batch:
                self._build_batches(check, recipes)
        for recipe in recipes:
            yield self._result(check, recipe)

    def locate(self, chunk: Chunk) -> Iterator[Result]:
        """A blank result for a case whose worker was lost."""
        check = BY_NAME[chunk.check]
        yield self.result_of(check, planning.recipe_of(self.ops[chunk.op], check, chunk.cases[0]), PASS, None)

    def misspelt_terms(self, query: Query) -> Iterator[str]:
        from opwright.runner.expectations.terms import misspelt_terms

        return misspelt_terms(query, [op for name, op in self.ops.items() if query.matches_op(name)])

    def dispatched(self, op: str) -> Iterator[set[str]]:
        yield dispatched_by(self.ops[op])

    def record_model(self, model: Path, backward: bool, file: Path) -> Iterator[None]:
        from opwright.catalog.models import save_recording

        save_recording(model, backward, file)
        yield None

    def core_aten(self) -> Iterator[list[str]]:
        yield core_aten_overloads()

    def shrink(self, *request: Any) -> Iterator[Any]:
        from opwright.runner.shrink import shrink

        return shrink(self, *request)

    def write_script(self, *request: Any) -> Iterator[Any]:
        from opwright.runner.script import write_script

        return write_script(self, *request)

    # One case

    def attempt(self, check: Check, sample: Sample, **options: Any) -> tuple[Trial, Verdict, bool | None]:
        """Run a check once. A right answer that did not run natively becomes a `fallback`."""
        executor = BackendExecutor(self.backend, self.impl, self.compiler, self.signals, **options)
        trial = Trial(sample, executor)
        self.signals.phase = Phase.SUBJECT
        verdict = _verdict(check, trial)
        evidence = executor.evidence
        if verdict.status in ("pass", "inconclusive") and evidence.native is False and check.name != "errors":
            verdict = Verdict("fallback", f"fell back: {', '.join(evidence.fell_back) or 'it did not run natively'}")
        if executor.used_batch and verdict.status in (*FAILURES, "unsupported"):
            return self.attempt(check, sample, **{**options, "use_batches": False})
        return trial, verdict, False if verdict.status == "fallback" else evidence.native

    def _result(self, check: Check, recipe: Recipe) -> Result | None:
        try:
            sample = make_sample(recipe, self.setup.seed)
        except DeclarationError as error:
            return self.result_of(check, recipe, Verdict("skipped", BROKEN_DECLARATION, str(error)), None)
        trial, verdict, native = self.attempt(check, sample)
        if verdict is NOT_APPLICABLE:
            return None
        lines = details(trial, verdict) if verdict.status in FAILURES else ()
        return self.result_of(check, recipe, verdict, native, lines)

    def result_of(
        self, check: Check, recipe: Recipe, verdict: Verdict, native: bool | None, lines: tuple[str, ...] = ()
    ) -> Result:
        return Result(
            op=recipe.op.name,
            case=recipe.case.id,
            check=check.name,
            backend=self.setup.backend,
            dtype=dtype_label(recipe.dtype),
            status=verdict.status,
            message=verdict.detail if verdict.stage else verdict.message,
            native=native,
            cause=verdict.cause,
            stage=verdict.stage or ("compare" if verdict.failed else None),
            size=max((spec.numel for spec in recipe.tensors), default=0),
            extent=max((extent for spec in recipe.tensors for extent in spec.shape), default=0),
            empty=recipe.empty,
            details=lines,
            modules=modules_of(recipe),
            error_map=error_map(verdict.mismatch) if verdict.failed else None,
        )

    def _build_batches(self, check: Check, recipes: list[Recipe]) -> None:
        self.signals.phase = Phase.BATCH
        rehearsal, rehearsed = Rehearsal(self.backend, self.impl), set()
        for recipe in recipes:
            program = tuple((name, label) for name, label in recipe.case.params.items() if not name.endswith(".values"))
            if program not in rehearsed and check.name != "errors":
                rehearsed.add(program)
                with suppress(Exception):
                    check.run(Trial(make_sample(recipe, self.setup.seed), rehearsal))
        # A backend tends to refuse whole dtypes, and a failed batch is split into neighbours.
        self.compiler.build(
            sorted(rehearsal.members.values(), key=lambda member: [str(t.dtype) for t in member.inputs])
        )
        self.signals.beat()

    def _validate(self, query: Query) -> None:
        matched = [op for name, op in self.ops.items() if query.matches_op(name)]
        if not matched:
            raise unknown("operator", query.op, self.ops)
        known = set().union(*map(planning.parameter_names, matched)) if query.terms else set()
        for term in query.terms:
            if term.name not in known:
                raise unknown(f"parameter of {query.op}", term.name, known)


def _verdict(check: Check, trial: Trial) -> Verdict:
    try:
        return check.run(trial)
    except Settled as settled:
        return settled.verdict
    except DeclarationError as error:
        return Verdict("skipped", BROKEN_DECLARATION, str(error))
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if f"{os.sep}opwright{os.sep}" in frame.filename
        ]
        where = " < ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames[:-4:-1])
        return Verdict("skipped", INTERNAL_ERROR, f"{describe(error)} (at {where})")


def _judging_too(probe: Callable[[Trial], Verdict], declared: set[str]) -> Callable[[Trial], Verdict]:
    """Only declared dtypes are judged: the reference and the input constraints were written for those."""

    def run(trial: Trial) -> Verdict:
        verdict = probe(trial)
        if verdict is PASS and dtype_label(trial.recipe.dtype) in declared:
            judged = BY_NAME["values"].run(trial)
            return judged if judged.failed else PASS
        return verdict

    return run


def _unpickle(objects: bytes) -> Any:
    try:
        return cloudpickle.loads(objects)
    except Exception as error:
        raise UsageError(f"the code under test cannot be loaded in a worker process: {describe(error)}") from error
