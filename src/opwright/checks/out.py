"""`out`: the answer lands in the buffers given as out=, and nowhere else."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from opwright._torch import out_overload, registered_op, shares_memory, whole_storage
from opwright.checks._agreement import agree
from opwright.checks._check import ORDINARY, Check
from opwright.checks._trial import Trial
from opwright.core.backend import Backend
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, differs, first_problem, not_applicable
from opwright.execution.executor import Outcome
from opwright.execution.program import Program, tuple_of
from opwright.inputs.choices import Scope
from opwright.inputs.layouts import lay_out, layouts_for, poison
from opwright.inputs.recipe import Recipe
from opwright.judge.arrays import same, to_array
from opwright.judge.mismatch import wrong_elements

_LAYOUTS = ("contiguous", "transposed", "stepped", "offset", "sliced", "channels_last")
_WAYS = (*_LAYOUTS, "empty", "wrong_shape", "unsafe_dtype")
_SILENT_RESIZE = Cause("silent_resize", "out= is resized without a warning")
_NEEDLESS_WARNING = Cause("needless_resize_warning", "it warns of resizing a valid out=")


def ways(recipe: Recipe) -> Sequence[str]:
    if not registered_op(recipe.op.fn):
        return _WAYS
    # An overload's out= form is another overload.
    # Which dtypes out= may have is a rule of the public function.
    return [way for way in _WAYS if way != "unsafe_dtype"] if out_overload(recipe.op.fn) else ()


def _buffer(like: torch.Tensor, way: str) -> torch.Tensor:
    shape, dtype = tuple(like.shape), like.dtype
    if way == "empty":
        shape = (0,)
    elif way == "wrong_shape":
        shape = (like.numel() + 1,)
    elif way == "unsafe_dtype":
        dtype = like.real.dtype if like.is_complex() else torch.int64
    layout = way if way in layouts_for(shape, dtype) else "contiguous"
    return lay_out(torch.full(shape, poison(dtype), dtype=dtype), layout)


def _call(trial: Trial, names: Sequence[str], single: bool) -> str:
    if (overload := out_overload(trial.op.fn)) is None:
        return trial.programs.expression("out=" + (names[0] if single else tuple_of(names)))
    path, parameters, others = overload
    # A result that was not asked for has no shape to give its buffer.
    if trial.executor.impl is not None or len(parameters) > len(names):
        raise EarlyVerdict(not_applicable("this call has no out= form"))
    # One parameter may take a list of buffers.
    buffers = names if len(parameters) == len(names) and (single or len(names) > 1) else [f"[{', '.join(names)}]"]
    dropped = tuple(f"{name}=" for name in trial.recipe.call.kwargs if name not in others)
    arguments = [each for each in trial.programs.arguments if not each.startswith(dropped)]
    return f"{path}({', '.join([*arguments, *map('='.join, zip(parameters, buffers, strict=False))])})"


def _program(trial: Trial, names: Sequence[str]) -> Program:
    """Returns the buffers, the mutated inputs, what the call returned, and whether it warned of resizing."""
    single = isinstance(trial.baseline.result, torch.Tensor)
    body = [
        "with warnings.catch_warnings(record=True) as caught:",
        "    warnings.simplefilter('always')",
        f"    result = {_call(trial, names, single)}",
        "warned = torch.tensor(any('resize' in str(each.message) for each in caught))",
        f"return {tuple_of([*names, *trial.recipe.mutated, 'result' if single else 'result[0]', 'warned'])}",
    ]
    return trial.programs.with_body(body, more=names, warnings=warnings)


def _untouched_around(backend: Backend, name: str, before: torch.Tensor, after: torch.Tensor) -> Verdict:
    if (before.stride(), before.storage_offset()) != (after.stride(), after.storage_offset()) and before.numel() > 1:
        significant = [dim for dim, extent in enumerate(before.shape) if extent > 1]
        old, new = ([tensor.stride(dim) for dim in significant] for tensor in (before, after))
        if old != new:
            return differs(
                Cause("out_restrided", "out= is given other strides"),
                f"[{name}.stride(dim) for dim in {significant}]",
                new,
                old,
            )
    if not backend.strided or before.numel() == 0:
        return PASS
    memory = whole_storage(before)
    if (length := len(whole_storage(after))) < len(memory):
        probe = f"{name}.untyped_storage().nbytes() // {name}.element_size()"
        return differs(Cause("out_rebound", "out= is given other memory"), probe, length, len(memory))
    inside = torch.arange(len(memory)).as_strided(before.shape, before.stride(), before.storage_offset())
    expected, actual = to_array(memory), to_array(backend.fetch(whole_storage(after)))[: len(memory)]
    wrong = ~same(actual, expected)
    wrong[inside.flatten().numpy()] = False
    if not wrong.any():
        return PASS
    probe, allowed = f"{name}.as_strided([{len(memory)}], [1], 0)", np.where(wrong, 0.0, np.inf)
    return wrong_elements(
        probe, actual, expected, wrong, allowed, cause=Cause("write_outside_out", "memory outside out= is written to")
    )


def _faults(trial: Trial, names: Sequence[str], plain: Sequence[torch.Tensor], outcome: Outcome) -> Iterator[Verdict]:
    way = trial.recipe.via
    *outputs, _, warned = outcome.outputs
    yield agree(trial, plain, outputs, "with out=")
    for name, like, buffer in zip(names, plain, outcome.raw, strict=False) if way in _LAYOUTS else ():
        yield _untouched_around(trial.backend, name, _buffer(like, way), buffer)
    if outcome.raw[0].numel() and not shares_memory(outcome.raw[-2], outcome.raw[0]):
        yield differs(
            Cause("out_not_returned", "the call does not return its out="),
            "out[-2].data_ptr() == out[0].data_ptr()",
            False,
            True,
        )
    # An overload prints its warnings, where Python cannot catch them.
    if bool(warned) != (way == "wrong_shape") and not registered_op(trial.op.fn):
        cause = _SILENT_RESIZE if way == "wrong_shape" else _NEEDLESS_WARNING
        yield differs(cause, "bool(out[-1])", bool(warned), not warned)


def _eager_accepts(trial: Trial, program: Program, likes: Sequence[torch.Tensor]) -> bool:
    try:
        trial.baseline.run(program, [*trial.sample.fresh(), *(_buffer(like, "unsafe_dtype") for like in likes)])
    except Exception:
        return False
    return True


def run(trial: Trial) -> Verdict:
    way, count = trial.recipe.via, len(trial.baseline.outputs) - len(trial.recipe.mutated)
    likes, names = trial.baseline.outputs[:count], [f"out{k}" for k in range(count)]
    if not likes or (way in _LAYOUTS and all(way not in layouts_for(tuple(like.shape), like.dtype) for like in likes)):
        return not_applicable("no output can have this layout")
    if way == "unsafe_dtype" and not (likes[0].numel() and (likes[0].is_floating_point() or likes[0].is_complex())):
        return not_applicable("no dtype is unsafe for this result")
    program = _program(trial, names)
    try:
        tried = trial.baseline.run(program, [*trial.sample.fresh(), *(_buffer(like, "contiguous") for like in likes)])
        # This is how the method behind a Python operator refuses a keyword.
        if tried[-2] is NotImplemented:
            return not_applicable("a Python operator takes no out=")
    except Exception as error:
        if isinstance(error, TypeError) or not trial.baseline.is_under_test:
            return not_applicable("eager CPU rejects out= for this call")
    if way == "unsafe_dtype" and not trial.baseline.is_under_test and _eager_accepts(trial, program, likes):
        return not_applicable("eager CPU accepts this out= too")
    plain = trial.run_plain()
    try:
        outcome = trial.run(program, [*trial.sample.fresh(), *(_buffer(like, way) for like in likes)])
    except EarlyVerdict as raised:
        if isinstance(raised.verdict.error, TypeError) and "'out'" in str(raised.verdict.error):
            return Verdict("skipped", Cause("takes_no_out", "it takes no out="))
        if way == "unsafe_dtype" and raised.verdict.error is not None:
            return PASS
        raise
    if way == "unsafe_dtype":
        return Verdict(
            "fail",
            Cause("unsafe_out_accepted", "an out= that cannot hold the result is accepted"),
            should_have_raised=True,
        )
    return first_problem(_faults(trial, names, plain, outcome))


SPEC = CheckSpec("out", order=70)
CHECK = Check(
    SPEC,
    run,
    budget=(12, 60, 900),
    scope=Scope(values=ORDINARY, max_size=1100),
    ways=ways,
    crosses=(("via", "edge"),),
    needs=("eager", "mutation"),
)
