"""`verify` and `assert_close`."""

import copy
import inspect
import os
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright._testing.api import BackendChoice, DTypes, Import, assert_green, configured, words
from opwright.checks import subject_checks
from opwright.core.call import Call
from opwright.core.conclusion import conclude
from opwright.core.coverage import Coverage
from opwright.core.errors import UsageError
from opwright.core.names import depth_name, float_dtype_name
from opwright.core.result import Result
from opwright.core.settings import Pair, Selection
from opwright.core.verdict import Verdict
from opwright.graph.recording import record
from opwright.judge.answer import Recording, eager_to_match, judge_answer
from opwright.judge.base import same_form, same_structure
from opwright.judge.chain import Effort
from opwright.runner.pairs import binding_axes
from opwright.runner.transport.pickling import is_unpickling
from opwright.subjects.structure import flatten, outline
from opwright.subjects.task import require_dense, task_from_objects, tensors_of


def _name(source: object) -> str:
    return re.sub(r"[^\w-]+", "_", getattr(source, "__name__", type(source).__name__)).strip("_") or "candidate"


def _calls(reference: Any, examples: Any) -> list[Call]:
    """A list of tuples or `call(...)`s is several calls, and so is a list of tensors for a function of one argument."""
    if isinstance(examples, (torch.Tensor, tuple, Call)):
        examples = [examples]
    if not isinstance(examples, list) or not examples:
        raise UsageError("`examples` takes the arguments of a call as a tuple, or a list of such tuples")
    if not all(isinstance(each, (tuple, Call)) for each in examples) and _takes(reference, examples):
        examples = [tuple(examples)]
    return [
        each if isinstance(each, Call) else Call(each if isinstance(each, tuple) else (each,), {}) for each in examples
    ]


def _takes(reference: Any, arguments: list[Any]) -> bool:
    function = getattr(reference, "forward", reference)
    try:
        inspect.signature(function).bind(*[None] * isinstance(reference, type), *arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # A built-in function has no signature.
    return True


def verify(
    reference: Callable[..., Any],
    candidate: Callable[..., Any] | None,
    examples: Any,
    *,
    init: Sequence[Any] = (),
    backend: BackendChoice = "cpu",
    dtypes: DTypes | None = None,
    backward: bool = False,
    vary: str | Sequence[str] | None = None,
    depth: str = "standard",
    seed: int = 0,
    expect: str | os.PathLike[str] | None = None,
    imports: Import | Sequence[Import] = (),
) -> None:
    """Compare a candidate with its reference as `opwright verify` does, and raise AssertionError unless that is green.

    Args:
        reference: A function, a module or a module class. It runs on the CPU.
        candidate: The same, or None to test the backend's compilation of the reference.
        examples: The arguments of one call as a tuple or a `call(...)`, or a list of those.
        init: The constructor's arguments, for module classes.
        backend: What `--backend` takes, or a `Backend`.
        dtypes: Run the examples and parameters in each of these. The default is their own.
        backward: Also compare the gradients of inputs and parameters. An example that requires one owes it anyway.
        vary: The axes on which a wrong answer is a failure, as for `--vary`.
        depth: "quick", "standard" or "deep".
        seed: It fixes the parameters and all data but the examples.
        expect: A TOML file of known failures.
        imports: Modules, their names or their files, which the worker imports first.

    Raises:
        AssertionError: The candidate is wrong, or nothing was proven. The message names the repro scripts.
        UsageError: The arguments or the set-up are at fault, or the reference raises on its examples.
    """
    __tracebackhide__ = True
    if is_unpickling():
        raise UsageError("importing the code under test calls opwright.verify")
    if not callable(reference) or not (candidate is None or callable(candidate)):
        raise UsageError("the reference and the candidate are each a function, a module or a module class")
    if candidate is None and backend == "cpu":
        raise UsageError("there is nothing to compare the reference with. Give a candidate, or a `backend`")
    selection = Selection(checks=subject_checks(backward=True), depth=depth_name(str(depth)))
    config, own_backend = configured(selection, backend, seed, expect, imports)
    # A module that is already built is in the mode that its caller means.
    with_modes = candidate is not None and not isinstance(candidate, torch.nn.Module)
    axes = binding_axes(None if vary is None else words(vary, str.strip, "vary"), with_modes=with_modes)
    candidate_name = None if candidate is None else _name(candidate)
    setup = replace(
        config.setup,
        pairs=(Pair(candidate_name or _name(reference), _name(reference), candidate_name, axes),),
        example_dtypes=() if dtypes is None else words(dtypes, float_dtype_name, "dtypes"),
        backward=backward,
    )
    calls = _calls(reference, examples)
    for call in calls:
        require_dense(call)
    calls = [call.map(_as_example) for call in calls]
    make_task = partial(task_from_objects, reference, candidate, calls, tuple(init))
    assert_green(
        replace(config, setup=setup), (make_task, None, own_backend() if isinstance(own_backend, type) else own_backend)
    )


def _on_cpu(leaf: Any) -> Any:
    return leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf


def _as_example(leaf: Any) -> Any:
    return _on_cpu(leaf).requires_grad_(leaf.requires_grad) if isinstance(leaf, torch.Tensor) else leaf


def assert_close(actual: Any, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Raise AssertionError unless `actual` is as near to `reference(*args, **kwargs)` as rounding can explain.

    The reference runs on the CPU, on copies of itself and of the arguments. Agreement that proves nothing raises too.
    """
    __tracebackhide__ = True
    if not callable(reference):
        raise UsageError(
            "assert_close takes the reference function and its arguments, and not its result: "
            "assert_close(actual, reference, *args)"
        )
    require_dense(Call(args, kwargs))
    call = Call(args, kwargs).map(_on_cpu)
    inputs, paths, outlines = tensors_of(call), list[str](), list[dict[str, str]]()

    def prepared(dtypes: Sequence[torch.dtype]) -> Callable[..., list[torch.Tensor]]:
        model = copy.deepcopy(reference).cpu() if isinstance(reference, torch.nn.Module) else reference
        if (
            isinstance(model, torch.nn.Module)
            and torch.float64 in dtypes
            and all(each.dtype != torch.float64 for each in inputs)
        ):
            model.double()

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = iter(tensors)
            result = call.map(lambda leaf: next(given).clone() if isinstance(leaf, torch.Tensor) else leaf).apply(model)
            outlines.append(outline(result))
            results = flatten(result)
            paths[:] = results
            return [each.detach() for each in results.values()]

        return function

    # The caller's random numbers go on as if this had not been called.
    with torch.random.fork_rng(devices=[]):
        graph, eager = record(prepared([]), inputs)
        if not eager:
            raise UsageError("the reference returns no tensor or number")
        answers = list(map(_on_cpu, flatten(actual).values()))
        labels, positions = [path and f"result{path}" for path in paths], range(len(eager))
        eager = list(eager_to_match(graph, eager, answers, lambda: prepared([])(*inputs)))
        verdict = same_structure("", outline(actual), outlines[0])
        if not verdict.failed:
            verdict = same_form(answers, eager, labels)
        if not verdict.failed:
            recording = Recording(
                graph, eager, labels, positions, positions,
                lambda tensors: prepared([each.dtype for each in tensors])(*tensors),
            )  # fmt: skip
            verdict = judge_answer(recording, answers, Effort(np.random.default_rng(0)))
    _raise_unless_right(verdict)
    if opaque := [f"result{path}" for path, kind in outlines[0].items() if kind == "opaque"]:
        warnings.warn(f"{', '.join(opaque)} cannot be compared", stacklevel=2)


def _raise_unless_right(verdict: Verdict) -> None:
    """The call is a pair's only example."""
    __tracebackhide__ = True
    blank = Result(op="", case="", check="", backend="cpu", dtype="", status=verdict.status, vacuous=verdict.vacuous)
    coverage = Coverage(is_pair=True)
    coverage.add(blank.concluding(verdict.status, verdict.cause, verdict.detail))
    if (conclusion := conclude(coverage)).is_red:
        raise AssertionError(verdict.message if verdict.failed else "; ".join(conclusion.causes))
