"""`compile:NAME`: any backend of `torch.compile`, given each function as one whole graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright._torch import compilers
from opwright.backends._device import OnDevice
from opwright.core.backend import Compiled, Evidence, StageError, TensorFunction
from opwright.core.errors import UsageError, unknown


class Compile(OnDevice):
    capabilities = frozenset({"grad", "mutation", "views", "dynamic"})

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

    def refuses(self, error: BaseException) -> bool:
        return super().refuses(error) or compilers.is_data_dependent(error)

    def script(self, inputs: str, dynamic: bool) -> str:
        compiling = f"f = torch.compile(f, backend={self.name!r}, fullgraph=True, dynamic={dynamic})\n"
        return compiling + super().script(inputs, dynamic)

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
            record_fallbacks(self._evidence, {"the whole call, which torch.compile left to eager"})
        return outputs
