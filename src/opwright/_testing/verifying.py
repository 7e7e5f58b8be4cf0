"""`verify` and `assert_close`."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opwright._testing.api import BackendChoice, DTypes, Import, assert_green, backend_object, settings_of, words
from opwright.checks import subject_checks
from opwright.core.call import Call
from opwright.core.conclusion import conclude_example
from opwright.core.errors import UsageError
from opwright.core.names import float_dtype_name
from opwright.core.settings import Selection
from opwright.judge.comparison import UNCOMPARED
from opwright.runner.transport.pickling import is_unpickling
from opwright.sources.pairs.objects import example_calls, pair_of_objects
from opwright.sources.pairs.source import Pairs
from opwright.subjects.one_call import judge_call
from opwright.subjects.task import task_from_objects


def verify(
    reference: Callable[..., Any],
    candidate: Callable[..., Any] | None,
    examples: Any,
    *,
    init: Sequence[Any] = (),
    backend: BackendChoice = "cpu",
    dtypes: DTypes | None = None,
    backward: bool = False,
    as_shipped: bool = False,
    vary: str | Sequence[str] | None = None,
    depth: str = "standard",
    seed: int = 0,
    expect: str | os.PathLike[str] | None = None,
    imports: Import | Sequence[Import] = (),
    timeout: float | None = None,
) -> None:
    """Compare a candidate with its reference as `opwright verify` does, and raise AssertionError unless that is green.

    Args:
        reference: A function, a module or a module class. It runs on the CPU.
        candidate: The same, or None to test the backend's compilation of the reference.
        examples: The arguments of one call as a tuple or a `call(...)`, or a list of those. Or a function that
            takes a `Draw` and returns such arguments, as a task's `draw_inputs` does.
        init: The constructor's arguments, for module classes.
        backend: What `--backend` takes, or a `Backend`.
        dtypes: Run the examples and parameters in each of these. The default is their own.
        backward: Also compare the gradients of inputs and parameters. An example that requires one owes it anyway.
        as_shipped: Each side keeps its own weights, and narrower ones are judged at their dtype.
        vary: The axes on which a wrong answer is a failure, as for `--vary`.
        depth: "quick", "standard" or "deep".
        seed: It fixes the parameters and all data but the examples.
        expect: A TOML file of known failures.
        imports: Modules, their names or their files, which the worker imports first.
        timeout: The seconds for one case, as for `--timeout`.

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
    settings = settings_of(backend, depth, seed, expect, imports, timeout)
    source = Pairs(
        pairs=(pair_of_objects(reference, candidate, None if vary is None else words(vary, str.strip, "vary")),),
        casts=() if dtypes is None else words(dtypes, float_dtype_name, "dtypes"),
        backward=backward,
        as_shipped=as_shipped,
    )
    config = settings.config(source, Selection(checks=subject_checks(backward=True)))
    make_task = partial(task_from_objects, reference, candidate, example_calls(reference, examples), tuple(init))
    assert_green(config, (make_task, backend_object(backend)))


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
    verdict = judge_call(actual, reference, Call(args, kwargs))
    if (conclusion := conclude_example(verdict)).is_red:
        raise AssertionError(verdict.message if verdict.failed else "; ".join(conclusion.causes))
    for limit in verdict.limits:
        if limit.endswith(UNCOMPARED):
            warnings.warn(limit, stacklevel=2)
