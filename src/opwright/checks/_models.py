"""Building a subject's reference and candidate for one case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.errors import describe
from opwright.core.verdict import EarlyVerdict, Verdict
from opwright.execution.process_state import undoing_changes
from opwright.execution.program import Program, Source, literal
from opwright.graph.nodes import Graph
from opwright.graph.origins import Locator
from opwright.graph.recording import record
from opwright.graph.replay import wide
from opwright.subjects.files.calling import as_called
from opwright.subjects.files.model_file import ModelFile
from opwright.subjects.graphs import GraphSubject
from opwright.subjects.pairing import held_by, make_pair, narrower_dtype, state_of
from opwright.subjects.slots import Sizes
from opwright.subjects.space import DECLARED, MODE, STATE
from opwright.subjects.structure import flatten, outline
from opwright.subjects.subject import Subject

Outline = dict[str, str]

_NOT_BUILT = Cause("not_built", "its constructor raised {error}")


@dataclass(frozen=True)
class Models:
    """The two sides, built for one case."""

    reference: Any
    candidate: Any
    #: The candidate's name for each parameter and buffer of the reference's that it holds too.
    names: dict[str, str]
    copied: bool
    #: The plain call with the candidate as `op`. `state` has its tensors under the reference's names.
    program: Program
    #: The reference's names for the state whose values were not the candidate's own.
    replaced: Sequence[str] = ()
    #: The structure of each result that the candidate has given in eager mode.
    outlines: list[Outline] = field(default_factory=list)
    #: For a candidate that is judged as it was shipped: the dtype of its weights, if that is narrower.
    stored_as: torch.dtype | None = None

    def named(self, *, parameters: bool) -> list[str]:
        """The shared parameters that require grad, or the shared buffers."""
        state = state_of(self.reference)
        return [
            name
            for name in self.names
            if (state[name].requires_grad if parameters else type(state[name]) is torch.Tensor)
        ]


def subject_of(trial: Trial) -> Subject:
    assert isinstance(trial.op, Subject)
    return trial.op


@contextmanager
def running_reference(trial: Trial) -> Iterator[None]:
    with trial.executor.running_oracle(trial.op), subject_of(trial).space.task.on_cpu():
        yield


def drawn_sizes(trial: Trial) -> Sizes:
    space, drawn = subject_of(trial).space, trial.recipe.drawn
    return space.form.sizes_for({name: drawn[name] for name in space.form.extents if name in drawn})


def _fingerprint(models: Sequence[Any]) -> str:
    """It changes if a call changes a tensor or a number that a module holds."""
    held = {(k, path): each for k, model in enumerate(models) for path, each in held_by(model).items()}
    return repr([(path, each.shape, each.detach().to(wide(each.dtype)).sum().item()) for path, each in held.items()])


class _Built:
    """What the set-up of a program made. A backend that compiles can go on using it, and so need not compile again."""

    def __init__(self, subject: Subject, setup: str, names: dict[str, Any]) -> None:
        self.key, self.names, self._models = (subject, setup), names, (names["reference"], names["op"])
        buffers = (each for model in self._models for each in state_of(model).values() if type(each) is torch.Tensor)
        self._buffers, self._fingerprint = [(each, each.clone()) for each in buffers], _fingerprint(self._models)

    def restore(self) -> bool:
        """Whether the models could be put back as they were built."""
        with torch.no_grad():
            for buffer, values in self._buffers:
                if buffer.shape == values.shape and not torch.equal(buffer, values):
                    buffer.copy_(values)
        return _fingerprint(self._models) == self._fingerprint


#: Only the latest is kept, because models can be large.
_reusable: list[_Built] = []


def _set_up(trial: Trial, setup: str, names: dict[str, Any], device: str, *, may_reuse: bool) -> dict[str, Any]:
    subject = subject_of(trial)
    if may_reuse and _reusable and _reusable[0].key == (subject, setup) and _reusable[0].restore():
        return _reusable[0].names
    if may_reuse:
        _reusable.clear()
        trial.executor.forget_compiled()
        subject.space.probe.release_reference()
    try:
        with subject.space.task.on_cpu() if device == "cpu" else nullcontext():
            exec(setup, names)
    except Exception as error:
        cause = _NOT_BUILT.of(error=type(error).__name__)
        raise EarlyVerdict(Verdict("error", cause, describe(error), stage="run")) from error
    if may_reuse:
        _reusable.append(_Built(subject, setup, names))
    return names


def _noting_outlines(outlines: list[Outline]) -> Callable[[Any], dict[str, torch.Tensor]]:
    def noting(result: Any) -> dict[str, torch.Tensor]:
        outlines.append(outline(result))
        return flatten(result)

    return noting


def build_models(
    trial: Trial, *, copy_state: bool, device: str | None = None, may_reuse: bool = False, **changes: Any
) -> Models:
    """`changes` override the options of `make_pair` that the case would give it."""
    # What `draw_inputs` draws may have any name.
    subject, drawn = subject_of(trial), {} if DECLARED in trial.recipe.case.params else trial.recipe.drawn
    if isinstance(subject, GraphSubject):
        return Models(subject.fn, subject.fn, {}, copy_state, subject.program)
    space, task, device = subject.space, subject.space.task, device or trial.backend.device
    is_random = STATE in drawn and space.can_vary_state
    copy_state &= is_random or not task.is_built
    dtype = trial.recipe.dtype if space.dtype not in (None, trial.recipe.dtype) else None
    options = {
        "seed": space.seed,
        "dtype": dtype,
        "device": device,
        "random_state": is_random,
        "copy_state": copy_state,
        **task.pairing,
    }
    if MODE in drawn:
        options["training"] = drawn[MODE] == "train"
    sources: dict[str, Any] = {"Reference": task.reference}
    if task.isolation and (shadowed := task.isolation.shadowed):
        # A script has to let the candidate import its own modules of these names.
        sources["_"] = Source(f"[sys.modules.pop(name, None) for name in {shadowed}]")
    sources |= {"Candidate": task.candidate, "make_pair": make_pair}
    sources |= {"state_of": state_of, "flatten": flatten, "outline": outline}
    constants: dict[str, Any] = {}
    keywords = ", ".join(f"{key}={literal(value)}" for key, value in (options | changes).items())
    init = literal(space.probe.init_for(drawn_sizes(trial)), constants)
    setup = (
        f"reference, op, names, replaced = make_pair(Reference, Candidate, {init}, {keywords})\n"
        "held = state_of(op)\nstate = {name: held[own] for name, own in names.items()}\n"
    )
    isolated = partial(make_pair, around_candidate=partial(task.as_candidate, device))
    names = {"torch": torch, **sources, **constants, "make_pair": isolated}
    names = _set_up(trial, setup, names, device, may_reuse=may_reuse)
    body, outlines = [f"return tuple(flatten({trial.programs.expression()}).values())"], list[Outline]()
    reader = flatten if trial.backend.compiles else _noting_outlines(outlines)
    program = trial.programs.with_body(body, op=names["op"], state=names["state"], flatten=reader)
    own_constants = {name: value for name, value in program.names.items() if name not in ("op", "state", "flatten")}
    if task.exported:
        del sources["Reference"]
        setup = f"Reference = torch.export.load({str(task.exported)!r}).module()\n{setup}"
    if task.exported and not task.has_candidate:
        del sources["Candidate"]
        setup = setup.replace("(Reference, Candidate,", "(Reference, Reference,")
    if task.file:
        task.candidate.reset()
        del sources["Candidate"]
        sources |= {"as_called": as_called, "runner": task.candidate.contents.runner}
        setup = f"Candidate = {task.candidate.source}\n{setup}"
    program = replace(program, is_model=True, setup=setup, setup_names={**sources, **constants, **own_constants})
    reference, candidate = names["reference"], names["op"]
    stored_as = _stored_as(reference, candidate) if task.is_shipped else None
    return Models(reference, candidate, names["names"], copy_state, program, names["replaced"], outlines, stored_as)


def _stored_as(reference: Any, candidate: Any) -> torch.dtype | None:
    if type(candidate).__module__.startswith("opwright.quant."):
        return torch.int8
    if not isinstance(candidate, ModelFile):
        return narrower_dtype(reference, candidate)
    return candidate.contents.stored_as or narrower_dtype(reference, candidate.contents.model)


def _callable(program: Program, outlines: list[Outline] | None, **names: Any) -> Callable[..., Any]:
    if outlines is not None:
        names["flatten"] = _noting_outlines(outlines)
    elif "flatten" in program.names:
        names["flatten"] = flatten
    program = replace(program, names={**program.names, **names})
    return program.around(program.inner())


def as_reference(models: Models, program: Program, outlines: list[Outline] | None = None) -> Callable[..., Any]:
    """The program with the reference as its `op`. The structure of each result is added to `outlines`."""
    held = state_of(models.reference)
    return _callable(program, outlines, op=models.reference, state={name: held[name] for name in models.names})


def in_eager(program: Program, outlines: list[Outline] | None = None) -> Callable[..., Any]:
    """The program as it is, with no backend."""
    return _callable(program, outlines)


def located_graph(trial: Trial) -> Graph | None:
    """The reference's calls on this case as the user made them, with their origins. None if they cannot be recorded."""
    if isinstance(trial.op, GraphSubject):
        return trial.op.graph
    try:
        models = build_models(trial, copy_state=True, device="cpu")
        with subject_of(trial).space.task.on_cpu(), undoing_changes():
            torch.manual_seed(0)
            graph, _ = record(as_reference(models, models.program), trial.sample.fresh(), Locator(models.reference))
    except Exception:
        return None
    return graph if graph.nodes and not graph.gap else None
