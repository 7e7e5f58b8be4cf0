"""What `verify` is given: a reference, a candidate and examples, from files or from a Python caller."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwright.core.call import Call
from opwright.core.errors import UsageError, describe
from opwright.core.loading import load_module, path_of, source_file, split_name
from opwright.core.settings import Pair
from opwright.core.source_code import names_gpu, words_in_code
from opwright.execution.gpus import Placement
from opwright.execution.kernel_sources import file_defining, importing_kernels, kernel_use
from opwright.execution.kernel_watch import KernelUse
from opwright.execution.on_host import GpuNeed
from opwright.execution.process_state import undoing_changes
from opwright.graph.exported import load_exported
from opwright.subjects.declared import Declared
from opwright.subjects.files.model_file import SUFFIXES, ModelFile, read_contents
from opwright.subjects.isolation import Isolation
from opwright.subjects.pairing import build

_REFERENCE, _CANDIDATE = "Model", "ModelNew"


@dataclass(frozen=True)
class Task:
    #: A module class, a module or a function.
    reference: Any
    #: It gives the same, and its file's module. With none, the backend's compilation of the reference is under test.
    load_candidate: Callable[[], tuple[Any, ModuleType | None]] | None
    #: They are called again for each size that is tried, if the examples have to be scaled down.
    make_examples: Callable[[], Sequence[Call]]
    make_init: Callable[[], Sequence[Any]] = tuple
    #: Where the candidate runs, and whether each side needs a GPU.
    placement: Placement = field(default_factory=Placement)
    reference_need: GpuNeed = field(default_factory=GpuNeed)
    candidate_need: GpuNeed = field(default_factory=GpuNeed)
    isolation: Isolation | None = None
    #: The .pt2 file that the reference came from.
    exported: Path | None = None
    #: The user's own word on how the inputs vary.
    declared: Declared | None = None
    #: Each side keeps its own weights, which may be narrower than the reference's. A candidate's `file` always does.
    is_shipped: bool = False
    file: Path | None = None

    @property
    def pairing(self) -> dict[str, Any]:
        """The options of `make_pair` that follow from that."""
        if self.file:
            return {"kept": list(self.candidate.outputs), "training": None if self.exported else False}
        return {"casts_inputs": True} if self.is_shipped else {}

    @property
    def has_candidate(self) -> bool:
        return self.load_candidate is not None

    def candidates_turn(self) -> AbstractContextManager[None]:
        """Surrounds all of the candidate's code."""
        return self.isolation.candidates_turn() if self.isolation and self.has_candidate else nullcontext()

    @cached_property
    def _loaded(self) -> tuple[Any, ModuleType | None]:
        with self.candidates_turn():
            return self.load_candidate() if self.load_candidate else (self.reference, None)

    @property
    def candidate(self) -> Any:
        return self._loaded[0]

    @property
    def is_built(self) -> bool:
        """The candidate comes with whatever state it is to have, so it is compared as it is."""
        if self.is_shipped:
            return True
        if not self.has_candidate or isinstance(self.candidate, type):
            return False
        return any(isinstance(each, torch.nn.Module) for each in (self.reference, self.candidate))

    @property
    def candidate_is_module(self) -> bool:
        return issubclass(self.candidate if isinstance(self.candidate, type) else type(self.candidate), torch.nn.Module)

    @cached_property
    def kernel_use(self) -> KernelUse:
        if self.candidate is self.reference:
            return KernelUse(replace(self.reference_need))
        with undoing_changes(), self.candidates_turn():
            return kernel_use(self._loaded[0], self.placement, self.candidate_need, self._loaded[1])

    @cached_property
    def has_own_backward(self) -> bool:
        """Whether its gradients may come from code that someone wrote, and not from autograd."""
        if not self.has_candidate:
            return False
        file = getattr(self._loaded[1], "__file__", None)
        words = words_in_code(Path(file) if file else file_defining(self.candidate)).split("\n")
        return self.kernel_use.has_kernel or not {"function", "register_autograd"}.isdisjoint(words)

    def on_cpu(self) -> AbstractContextManager[None]:
        """Surrounds the reference, which runs on the CPU wherever it was written for."""
        return self.reference_need.on_host()

    @contextmanager
    def as_candidate(self, device: str) -> Iterator[None]:
        """Surrounds the candidate's code outside a watched run."""
        with self.candidates_turn(), self.kernel_use.need.on_host() if device == "cpu" else nullcontext():
            yield


def _load(spelling: str, role: str, default: str, placement: Placement, need: GpuNeed) -> tuple[Any, ModuleType]:
    source, name = split_name(spelling)
    with undoing_changes(), importing_kernels(source_file(source), placement, need):
        module = load_module(source, f"the {role}")
    if not callable(found := getattr(module, name or default, None)):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", "") == module.__name__
        ]
        advice = (
            f"It defines {', '.join(own)}. Name one as in {source}:{own[0]}"
            if own
            else "It defines no function or class"
        )
        raise UsageError(f"the {role}: looked for `{name or default}` in {source}, and found none. {advice}")
    return found, module


def _call_from(function: Callable[[], Any], source: str) -> Call:
    """A mapping holds keyword arguments."""
    try:
        values = function()
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{function.__name__}() in {source} raised {describe(error)}") from error
    if isinstance(values, Mapping):
        return Call((), dict(values))
    return Call(tuple(values) if isinstance(values, (list, tuple)) else () if values is None else (values,), {})


def _bound_file(task: Task, path: Path) -> tuple[ModelFile, None]:
    contents, call = read_contents(path), task.make_examples()[0]
    with torch.no_grad(), task.on_cpu():
        reference = build(task.reference, tuple(task.make_init()), 0)
        result = call.map(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf).apply(reference)
    return ModelFile(contents, reference, call, result), None


def task_from_files(pair: Pair, placement: Placement) -> Task:
    if not (pair.candidate and pair.candidate.lower().endswith(SUFFIXES)):
        return _task_from_code(pair, placement)
    task, path = _task_from_code(replace(pair, candidate=None), placement), path_of(pair.candidate)
    return replace(task, load_candidate=partial(_bound_file, task, path), is_shipped=True, file=path)


def _task_from_code(pair: Pair, placement: Placement) -> Task:
    ours, theirs = GpuNeed(), GpuNeed()
    file = source_file(split_name(pair.candidate)[0]) if pair.candidate else None
    load_candidate = (
        partial(_load, pair.candidate, "candidate", _CANDIDATE, placement, theirs) if pair.candidate else None
    )
    if pair.reference.lower().endswith(".pt2"):
        path = path_of(pair.reference)
        exported = load_exported(path, "the reference")
        args, kwargs = exported.example_inputs
        examples = [Call(tuple(args), dict(kwargs))]
        isolation = Isolation(None, file)
        return Task(
            exported.module(), load_candidate, lambda: examples, tuple, placement, ours, theirs, isolation, path
        )
    reference, module = _load(pair.reference, "reference", _REFERENCE, placement, ours)
    if file == source_file(split_name(pair.reference)[0]):
        # It is imported only once.
        theirs.has_asked = ours.has_asked
    source = split_name(pair.reference)[0]
    declared = Declared(module.draw_inputs) if callable(getattr(module, "draw_inputs", None)) else None
    has_example = callable(getattr(module, "get_inputs", None))
    if not (has_example or declared):
        raise UsageError(
            f"looked for `get_inputs()` in {source}, and found none. It returns the arguments of one call, as a list"
        )

    def make_examples() -> list[Call]:
        if declared and not has_example:
            return [declared.example()]
        return [_call_from(module.get_inputs, source)]

    def make_init() -> list[Any]:
        call = _call_from(module.get_init_inputs, source) if hasattr(module, "get_init_inputs") else Call((), {})
        return [call.kwargs] if call.kwargs else list(call.args)

    isolation = Isolation(module, file)
    return Task(
        reference, load_candidate, make_examples, make_init, placement, ours, theirs, isolation, declared=declared
    )


def task_from_objects(
    reference: Any, candidate: Any, examples: Sequence[Call] | Declared, init: Sequence[Any], placement: Placement
) -> Task:
    declared = examples if isinstance(examples, Declared) else None
    return Task(
        reference,
        None if candidate is None else lambda: (candidate, None),
        lambda: [examples.example()] if isinstance(examples, Declared) else examples,
        lambda: init,
        placement,
        GpuNeed(names_gpu=names_gpu(words_in_code(file_defining(reference)))),
        isolation=Isolation(sys.modules.get(getattr(reference, "__module__", None) or "")),
        declared=declared,
    )


def tensors_of(call: Call) -> list[torch.Tensor]:
    return [leaf for leaf in call.leaves() if isinstance(leaf, torch.Tensor)]


def require_dense(call: Call) -> None:
    for position, tensor in enumerate(tensors_of(call)):
        kinds = {
            "nested": tensor.is_nested,
            "quantized": tensor.is_quantized,
            "on the meta device": tensor.is_meta,
            "sparse": "sparse" in str(tensor.layout),
            f"of the layout {tensor.layout}": tensor.layout != torch.strided,
        }
        if kind := next((kind for kind, holds in kinds.items() if holds), None):
            raise UsageError(
                f"tensor {position} of the example is {kind}, and only dense tensors can be varied and judged."
                " Pass its parts as dense tensors, and put them together inside the reference and the candidate"
            )
