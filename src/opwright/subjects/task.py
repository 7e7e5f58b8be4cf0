"""What `verify` is given: a reference, a candidate and examples, from files or from a Python caller."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwright.core.call import Call
from opwright.core.errors import UsageError, describe
from opwright.core.loading import is_for_gpu, load_module, source_text, split_name
from opwright.core.settings import Pair
from opwright.execution.cuda_on_cpu import cuda_on_cpu
from opwright.execution.kernel_sources import importing_kernels, kernel_use, text_defining
from opwright.execution.kernel_watch import KernelUse
from opwright.execution.process_state import undoing_changes
from opwright.graph.exported import load_exported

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
    #: Where the candidate runs.
    device: str = "cpu"
    is_reference_for_gpu: bool = False
    #: The .pt2 file that the reference came from.
    exported: Path | None = None

    @property
    def has_candidate(self) -> bool:
        return self.load_candidate is not None

    @cached_property
    def _loaded(self) -> tuple[Any, ModuleType | None]:
        return self.load_candidate() if self.load_candidate else (self.reference, None)

    @property
    def candidate(self) -> Any:
        return self._loaded[0]

    @cached_property
    def kernel_use(self) -> KernelUse:
        if self.candidate is self.reference:
            return KernelUse(self.is_reference_for_gpu)
        with undoing_changes():
            return kernel_use(self._loaded[0], self.device, self._loaded[1])

    def on_cpu(self) -> AbstractContextManager[None]:
        """Surrounds the reference, which runs on the CPU wherever it was written for."""
        return cuda_on_cpu() if self.is_reference_for_gpu else nullcontext()


def _load(spelling: str, role: str, default: str, device: str) -> tuple[Any, ModuleType]:
    source, name = split_name(spelling)
    with undoing_changes(), importing_kernels(source_text(source), device):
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


def _listed(function: Callable[[], Any], source: str) -> list[Any]:
    try:
        values = function()
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{function.__name__}() in {source} raised {describe(error)}") from error
    return list(values) if isinstance(values, (list, tuple)) else [] if values is None else [values]


def task_from_files(pair: Pair, device: str = "cpu") -> Task:
    load_candidate = partial(_load, pair.candidate, "candidate", _CANDIDATE, device) if pair.candidate else None
    if pair.reference.lower().endswith(".pt2"):
        path = Path(pair.reference).expanduser()
        exported = load_exported(path, "the reference")
        args, kwargs = exported.example_inputs
        examples = [Call(tuple(args), dict(kwargs))]
        return Task(exported.module(), load_candidate, lambda: examples, device=device, exported=path.resolve())
    reference, module = _load(pair.reference, "reference", _REFERENCE, device)
    source = split_name(pair.reference)[0]
    if not callable(getattr(module, "get_inputs", None)):
        raise UsageError(
            f"looked for `get_inputs()` in {source}, and found none. It returns the arguments of one call, as a list"
        )

    def make_examples() -> list[Call]:
        arguments = _listed(module.get_inputs, source)
        return [Call(tuple(arguments), {})]

    def make_init() -> list[Any]:
        return _listed(module.get_init_inputs, source) if hasattr(module, "get_init_inputs") else []

    return Task(reference, load_candidate, make_examples, make_init, device, is_for_gpu(source_text(source)))


def task_from_objects(
    reference: Any, candidate: Any, examples: Sequence[Call], init: Sequence[Any], device: str
) -> Task:
    return Task(
        reference,
        None if candidate is None else lambda: (candidate, None),
        lambda: examples,
        lambda: init,
        device,
        is_for_gpu(text_defining(reference)),
    )


def tensors_of(call: Call) -> list[torch.Tensor]:
    return [leaf for leaf in call.leaves() if isinstance(leaf, torch.Tensor)]
