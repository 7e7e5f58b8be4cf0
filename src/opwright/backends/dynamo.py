"""`compile:NAME`: any backend of `torch.compile`, given each function as one whole graph."""

import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from opwright._torch import compilers
from opwright.backends._device import OnDevice
from opwright.core.backend import WHOLE_CALL, Compiled, Evidence, StageError, TensorFunction
from opwright.core.errors import UsageError, unknown
from opwright.graph.origins import is_users_file


class Compile(OnDevice):
    capabilities = frozenset({"grad", "mutation", "views", "dynamic", "recompile", "autocast"})

    def __init__(self, argument: str = "") -> None:
        """`argument` is NAME or NAME:DEVICE."""
        self.name, _, device = argument.partition(":")
        names = compilers.compiler_names()
        if not self.name:
            raise UsageError(f"name a backend of torch.compile, as in compile:aot_eager. There are: {', '.join(names)}")
        if self.name not in names:
            raise unknown("torch.compile backend", self.name, names)
        super().__init__(device or "cpu")

    def graph_compiler(self, evidence: Evidence) -> compilers.GraphCompiler:
        """What compiles each graph. It may add to `evidence` the operators that it leaves to eager."""
        return compilers.compiler_named(self.name)

    def _compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor], *, dynamic: bool) -> Compiled:
        evidence = Evidence()
        graph = _WholeGraph(fn, self.graph_compiler(evidence), evidence, dynamic)
        return Compiled(self.on_device(graph, inputs, evidence), evidence)

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        return self._compile(fn, inputs, dynamic=False)

    def compile_dynamic(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        return self._compile(fn, inputs, dynamic=True)

    def compile_model(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        evidence = Evidence()
        return Compiled(self.on_device(_Model(fn, self.graph_compiler(evidence), evidence), inputs, evidence), evidence)

    def compile_reusable(self, fn: TensorFunction) -> Compiled:
        """Caches can be wrong too, so they are on, though empty at first. That hides what Inductor leaves to eager."""
        compiler, evidence, tag = compilers.compiler_named(self.name), Evidence(), uuid.uuid4().hex

        def compile_graph(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            evidence.native = True
            with torch.compiler.config.patch(cache_key_tag=tag):  # type: ignore[attr-defined]
                return compiler(graph, inputs)

        compiled = torch.compile(fn, backend=compile_graph)

        def run(*arguments: Any) -> Any:
            try:
                return compiled(*arguments)
            except Exception as error:
                raise staged(error) or error from None

        return Compiled(run, evidence)

    def refuses(self, error: BaseException) -> bool:
        return super().refuses(error) or compilers.is_data_dependent(error)

    def script(self, inputs: str, dynamic: bool) -> str:
        compiling = f"f = torch.compile(f, backend={self.name!r}, fullgraph=True, dynamic={dynamic})\n"
        return compiling + super().script(inputs, dynamic)

    def script_model(self, inputs: str, reusable: bool) -> str:
        compiling = f"f = torch.compile(f, backend={self.name!r}{'' if reusable else ', dynamic=False'})\n"
        return compiling + super().script(inputs, False)

    def reset(self) -> None:
        compilers.forget_graphs()


def record_fallbacks(evidence: Evidence, names: set[str]) -> None:
    if names:
        evidence.native, evidence.fell_back = False, sorted({*evidence.fell_back, *names})


def staged(error: Exception) -> StageError | None:
    explained = compilers.explain(error)
    return StageError(*explained) if explained else None


class _WholeGraph:
    """A function that compiles on its first call, and proves on every call that a compiled graph did the work."""

    def __init__(
        self, fn: TensorFunction, compiler: compilers.GraphCompiler, evidence: Evidence, dynamic: bool
    ) -> None:
        self._compiler, self._evidence, self._dynamic = compiler, evidence, dynamic
        self._graph_calls = 0
        self._failure: StageError | None = None
        self._compiled = torch.compile(fn, backend=self._counted, fullgraph=True, dynamic=dynamic)

    def _counted(self, graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if self._dynamic and self._graph_calls:
            raise NotImplementedError("the captured graph is specialised to its first shape")
        compiled = self._compiler(graph, inputs)

        def call(*arguments: Any) -> Any:
            self._graph_calls += 1
            return compiled(*arguments)

        return call

    def __call__(self, *tensors: torch.Tensor) -> Any:
        if self._failure:
            raise self._failure
        before = self._graph_calls
        try:
            outputs = self._compiled(*tensors)
        except Exception as error:
            # Compiling again for each set of values would only fail again.
            self._failure = staged(error)
            if self._failure:
                raise self._failure from error
            raise
        if self._graph_calls > before:
            self._evidence.native = not self._evidence.fell_back
        elif not all(any(output is tensor for tensor in tensors) for output in outputs):
            # Dynamo makes no graph of a function that only returns its inputs, and that shows nothing either way.
            record_fallbacks(self._evidence, {WHOLE_CALL})
        return outputs


class _Model(_WholeGraph):
    """If the function is not one graph, it is compiled in pieces as for a user, and each break is a fallback."""

    def __init__(self, fn: TensorFunction, compiler: compilers.GraphCompiler, evidence: Evidence) -> None:
        super().__init__(fn, compiler, evidence, dynamic=False)
        self._fn, self._is_broken = fn, False

    def _note_break(self, found: compilers.GraphBreak | None) -> None:
        if found:
            reason, stack = found
            place = next((f" at {Path(file).name}:{line}" for file, line in reversed(stack) if is_users_file(file)), "")
            record_fallbacks(self._evidence, {f"a graph break{place} ({reason})"})

    def _counted(self, graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        # Dynamo may word the first break in another way this time.
        if self._graph_calls:
            self._note_break(compilers.break_after(graph))
        return super()._counted(graph, inputs)

    def __call__(self, *tensors: torch.Tensor) -> Any:
        try:
            return super().__call__(*tensors)
        except StageError as error:
            if self._is_broken or not (found := compilers.break_in(error.__cause__)):
                raise
        self._note_break(found)
        self._is_broken, self._failure = True, None
        self._compiled = torch.compile(self._fn, backend=self._counted, dynamic=False)
        return super().__call__(*tensors)
