"""`decoding`: a decoder is right when it is given one token at a time, with its cache."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare
from opwright.checks._models import Models
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict
from opwright.subjects.cases import CasePlanner
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject


def cache_name(model: Any) -> str:
    """Transformers has had two. It is empty for a model that takes no cache."""
    parameters = inspect.signature(model.forward).parameters if isinstance(model, torch.nn.Module) else {}
    return next((name for name in ("cache", "past_key_values") if name in parameters and "use_cache" in parameters), "")


def step_by_step(model: Any, key: str, **given: Any) -> tuple[torch.Tensor, ...]:
    """The first result of each call: for all but the last three tokens together, and then for each of those."""
    length, cache, results = given["input_ids"].shape[1], None, []
    first = max(1, length - 3)
    for start, end in [(0, first), *((k, k + 1) for k in range(first, length))]:
        step = {
            name: each[:, 0 if name == "attention_mask" else start : end] if torch.is_tensor(each) else each
            for name, each in given.items()
        }
        result = model(**{**step, key: cache, "use_cache": True})
        cache = result[key]
        results.append(result[0])
    return tuple(results)


def _observe(trial: Trial, models: Models) -> Observation:
    call = trial.programs.expression().replace("op(", f"step_by_step(op, {cache_name(models.reference)!r}, ", 1)
    names = {**models.program.names, "step_by_step": step_by_step}
    program = replace(
        models.program,
        body=(f"return {call}",),
        names=names,
        setup_names={**models.program.setup_names, "step_by_step": step_by_step},
    )
    body = ["torch.manual_seed(0)", "with torch.no_grad():", f"    return f({', '.join(trial.recipe.names)})"]
    return Observation(
        program.wrapped("observed", (), body), trial.sample.fresh, lambda count: [f"step {k}" for k in range(count)]
    )


def run(trial: Trial) -> Verdict:
    verdict = outputs.obstacle(trial) or compare(trial, _observe, is_forward_right=True)
    return replace(verdict, cause=verdict.cause.under("with its cache")) if verdict.failed else verdict


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    probe, task = subject.space.probe, subject.space.task
    if task.file or probe.call.args or "input_ids" not in probe.call.kwargs:
        return
    if not (key := cache_name(probe.reference())):
        return
    try:
        with torch.no_grad(), task.on_cpu():
            step_by_step(probe.reference(), key, **probe.call.kwargs)
    except Exception:
        # An encoder may take the same parameters, and keeps no cache.
        return
    yield {}


SPEC = CheckSpec("decoding", order=212, cost=60, traces=True, for_subjects=True, for_candidates=True)
CHECK = Check(SPEC, run, variations=variations, on_examples=False)
