"""`torchscript[:script|trace]`: the TorchScript compiler or tracer, and the graph that its executor optimises."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from opwright._torch import TREE_LEAVES_SOURCE, compilers, move_with_layout, tree_leaves
from opwright.core.backend import Backend, Compiled, Evidence, TensorFunction, stage
from opwright.core.errors import unknown

Tensors = Sequence[torch.Tensor]

#: The executor profiles a graph on its first runs, and only then optimises it.
_WARM_UP_RUNS = 2
#: TorchScript cannot unpack a list of unknown length, so outputs stay nested until they are back in Python.
_UNPACKED, _NESTED = "return (*", "return ("


class TorchScript(Backend):
    capabilities = frozenset({"grad", "mutation", "views", "dispatch", "dynamic"})
    #: Compiling takes milliseconds, so a batch would save nothing.
    batch_size = 1

    def __init__(self, mode: str = "script") -> None:
        if mode not in ("script", "trace"):
            raise unknown("torchscript mode", mode, ("script", "trace"))
        self._tracing = mode == "trace"

    def compile(self, fn: TensorFunction, inputs: Tensors) -> Compiled:
        compiled, general = self._capture(fn, inputs)
        if general:
            return compiled
        # The tracer warned that it took values for constants, so each set of values needs a trace of its own.
        return Compiled(lambda *tensors: self._capture(fn, tensors)[0].run(*tensors), compiled.evidence)

    def compile_dynamic(self, fn: TensorFunction, inputs: Tensors) -> Compiled:
        compiled, general = self._capture(fn, inputs)
        if not general:
            raise NotImplementedError("the tracer warns that its graph may not suit other inputs")
        return compiled

    def _capture(self, fn: TensorFunction, inputs: Tensors) -> tuple[Compiled, bool]:
        """The optimised function, and whether it is meant for other inputs too."""
        with torch.random.fork_rng(devices=[]):
            with stage("capture"):
                function, general = _trace(fn, inputs) if self._tracing else (_script(fn), True)
            with stage("run"):
                for _ in range(_WARM_UP_RUNS):
                    function(*_copies(inputs))
        in_python = compilers.python_calls(function)
        return Compiled(lambda *tensors: tree_leaves(function(*tensors)), Evidence(not in_python, in_python)), general

    def script(self, inputs: str, dynamic: bool) -> str:
        copies = f"[t.detach().clone().requires_grad_(t.requires_grad) for t in {inputs}]"
        if self._tracing:
            capture = [f"captured = torch.jit.trace(f, {copies}, check_trace=False)"]
        else:
            capture = [
                "import inspect",
                "unit = torch.jit.CompilationUnit()",
                f"unit.define(inspect.getsource(f).replace({_UNPACKED!r}, {_NESTED!r}), globals().get)",
                "captured = unit.f",
            ]
        return "\n".join(
            [
                *capture,
                f"for _ in range({_WARM_UP_RUNS}):  # The executor optimises a graph after it has profiled it.",
                f"    captured(*{copies})",
                f"f = lambda *tensors: {TREE_LEAVES_SOURCE}(captured(*tensors))",
            ]
        )

    def script_evidence(self) -> tuple[str, str]:
        return (
            "",
            "[node.pyname() for graph in [captured.inlined_graph] for node in graph.findAllNodes('prim::PythonOp')]",
        )


def _copies(inputs: Tensors) -> list[torch.Tensor]:
    return [move_with_layout(tensor.detach(), "cpu").requires_grad_(tensor.requires_grad) for tensor in inputs]


def _script(fn: TensorFunction) -> Any:
    # A unit of its own is freed with the function. The one behind `torch.jit.script` lives as long as the process.
    unit = torch.jit.CompilationUnit()
    try:
        unit.define(inspect.getsource(fn).replace(_UNPACKED, _NESTED), fn.__globals__.get)
    except Exception as error:
        if "INTERNAL ASSERT" in str(error):
            raise
        raise NotImplementedError(f"not in the TorchScript language: {str(error).split('  File ')[0]}") from error
    return getattr(unit, fn.__name__)


def _trace(fn: TensorFunction, inputs: Tensors) -> tuple[Any, bool]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", torch.jit.TracerWarning)
        function = torch.jit.trace(fn, _copies(inputs), check_trace=False)
    return function, not any(issubclass(each.category, torch.jit.TracerWarning) for each in caught)
