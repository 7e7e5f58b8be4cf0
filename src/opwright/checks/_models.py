"""Building a subject's reference and candidate for one case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.errors import describe
from opwright.core.verdict import EarlyVerdict, Verdict
from opwright.execution.cuda_on_cpu import cuda_on_cpu
from opwright.execution.process_state import undoing_changes
from opwright.execution.program import Program, literal
from opwright.graph.nodes import Graph
from opwright.graph.origins import Locator
from opwright.graph.recording import record
from opwright.subjects.graphs import GraphSubject
from opwright.subjects.pairing import flatten, make_pair, state_of
from opwright.subjects.space import STATE, Sizes
from opwright.subjects.subject import Subject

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


def standing_in_for_gpu(trial: Trial, device: str) -> AbstractContextManager[None]:
    task = subject_of(trial).space.task
    return (
        cuda_on_cpu()
        if device == "cpu" and (task.is_reference_for_gpu or task.kernel_use.is_for_gpu)
        else nullcontext()
    )


def drawn_sizes(trial: Trial) -> Sizes:
    space, drawn = subject_of(trial).space, trial.recipe.drawn
    return space.sizes_for({name: drawn[name] for name in space.extents if name in drawn})


def _fingerprint(models: Sequence[Any]) -> str:
    """It changes if a call changes a tensor or a number that a module holds."""
    modules = [module for model in models if isinstance(model, torch.nn.Module) for module in model.modules()]
    held = flatten([{key: each for key, each in vars(module).items() if key != "meta"} for module in modules])
    return repr([(path, each.shape, each.detach().sum().item()) for path, each in held.items()])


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
        subject.space.release_reference()
    try:
        with standing_in_for_gpu(trial, device):
            exec(setup, names)
    except Exception as error:
        cause = _NOT_BUILT.of(error=type(error).__name__)
        raise EarlyVerdict(Verdict("error", cause, describe(error), stage="run")) from error
    _reusable.extend([_Built(subject, setup, names)] if may_reuse else [])
    return names


def build_models(trial: Trial, *, copy_state: bool, device: str | None = None, may_reuse: bool = False) -> Models:
    subject = subject_of(trial)
    if isinstance(subject, GraphSubject):
        return Models(subject.fn, subject.fn, {}, copy_state, subject.program)
    space, task, device = subject.space, subject.space.task, device or trial.backend.device
    dtype = trial.recipe.dtype if space.dtype not in (None, trial.recipe.dtype) else None
    options = {"seed": space.seed, "dtype": dtype, "device": device}
    options |= {"random_state": STATE in trial.recipe.drawn, "copy_state": copy_state}
    sources = {"Reference": task.reference, "Candidate": task.candidate, "make_pair": make_pair}
    sources |= {"state_of": state_of, "flatten": flatten}
    constants: dict[str, Any] = {}
    keywords = ", ".join(f"{key}={value!r}" if key != "dtype" else f"dtype={value}" for key, value in options.items())
    init = literal(space.init_for(drawn_sizes(trial)), constants)
    setup = (
        f"reference, op, names = make_pair(Reference, Candidate, {init}, {keywords})\n"
        "held = state_of(op)\nstate = {name: held[own] for name, own in names.items()}\n"
    )
    names = _set_up(trial, setup, {"torch": torch, **sources, **constants}, device, may_reuse=may_reuse)
    body = [f"return tuple(flatten({trial.programs.expression()}).values())"]
    program = trial.programs.with_body(body, op=names["op"], state=names["state"], flatten=flatten)
    own_constants = {name: value for name, value in program.names.items() if name not in ("op", "state")}
    if task.exported:
        del sources["Reference"]
        setup = f"Reference = torch.export.load({str(task.exported)!r}).module()\n{setup}"
    if task.exported and not task.has_candidate:
        del sources["Candidate"]
        setup = setup.replace("(Reference, Candidate,", "(Reference, Reference,")
    program = replace(program, is_model=True, setup=setup, setup_names={**sources, **constants, **own_constants})
    return Models(names["reference"], names["op"], names["names"], copy_state, program)


def _held_tensors(model: Any) -> list[torch.Tensor]:
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return [
        *state_of(model).values(),
        *(each for module in modules for each in flatten(list(vars(module).values())).values() if each.ndim),
    ]


def is_copy_reliable(models: Models) -> bool:
    """Whether all state was copied, and the candidate holds nothing else that could come from the old state."""
    ours, theirs = ({id(each) for each in _held_tensors(model)} for model in (models.reference, models.candidate))
    return len(models.names) == len(state_of(models.reference)) and len(theirs) <= len(ours)


def drew_the_same(models: Models) -> bool:
    """Whether the candidate's constructor made the reference's parameters from the same seed, however arranged."""
    theirs = torch.cat(
        [torch.empty(0), *(each.detach().flatten().float().cpu() for each in _held_tensors(models.candidate))]
    )
    ours = (each.detach().flatten()[:256].float() for each in state_of(models.reference).values() if each.requires_grad)
    return all(torch.isin(each, theirs).all() for each in ours if len(each.unique()) > 1)


def as_reference(models: Models, program: Program) -> Callable[..., Any]:
    held = state_of(models.reference)
    state = {name: held[name] for name in models.names}
    program = replace(program, names={**program.names, "op": models.reference, "state": state})
    return program.around(program.inner())


def fresh_models(trial: Trial) -> Models:
    """Both sides, with the reference's state copied if that is known to work."""
    copied = build_models(trial, copy_state=True)
    return copied if is_copy_reliable(copied) else build_models(trial, copy_state=False)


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
