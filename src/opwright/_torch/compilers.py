"""The private parts of Dynamo, Inductor, export and TorchScript that their backends need."""

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from unittest.mock import patch

import torch

from opwright._torch.cpp_kernels import building_together

#: Takes a graph and example inputs, and returns a function: a `torch.compile` backend.
GraphCompiler = Callable[..., Callable[..., Any]]
#: Why Dynamo ended a graph, and the files and lines of the calls that led there, outermost first.
GraphBreak = tuple[str, list[tuple[str, int]]]


def compiler_names() -> list[str]:
    return torch.compiler.list_backends(exclude_tags=())


def compiler_named(name: str) -> GraphCompiler:
    from torch._dynamo.backends.registry import lookup_backend

    return lookup_backend(name)


def explain(error: Exception) -> tuple[Literal["capture", "lowering", "compile"], BaseException] | None:
    """The stage and the real cause of an error from `torch.compile`, or None if it is not the compiler's.

    A graph break becomes `NotImplementedError`: it is how Dynamo refuses.
    """
    from torch._dynamo import exc

    if isinstance(error, exc.BackendCompilerFailed):
        return _explain_compiler(error.inner_exception)
    if not isinstance(error, exc.TorchDynamoException):
        return None
    text = re.split(r"\n\s*(Hint:|Developer debug context:|from user code:)", str(error))[0]
    if faked := re.search(r"failed to run FX node with fake tensors:.*?: got (.*)", text, re.DOTALL):
        return "capture", RuntimeError(f"on fake tensors: {faked[1]}")
    refused = isinstance(error, (exc.Unsupported, exc.UserError))
    return "capture", NotImplementedError(text) if refused else error


def _graph_break(reason: str, stack: Any) -> GraphBreak:
    return reason.strip().partition("\n")[0][:80], [(frame.filename, frame.lineno) for frame in stack or ()]


def break_in(error: BaseException | None) -> GraphBreak | None:
    """The graph break that an error under `fullgraph=True` stands for, if it does."""
    from torch._dynamo import exc

    is_break = isinstance(error, (exc.Unsupported, exc.UserError))
    return _graph_break(str(error), getattr(error, "real_stack", None)) if is_break else None


def break_after(graph: Any) -> GraphBreak | None:
    reason = getattr(graph, "compile_subgraph_reason", None)
    return _graph_break(reason.reason, reason.user_stack) if reason and reason.graph_break else None


def _explain_compiler(cause: BaseException) -> tuple[Literal["lowering", "compile"], BaseException]:
    from torch._inductor import exc

    if isinstance(cause, exc.CppCompileError):
        # The message opens with a long command line, which differs for every kernel.
        first = re.search(r"error: (.*)", str(cause))
        return "compile", RuntimeError(f"the generated C++ does not compile: {first[1] if first else cause}")
    if isinstance(cause, exc.LoweringException):
        # It goes on to print the operands' whole IR, which would set one fault apart for each program around it.
        cause.args = (re.split(r"\n\s*(args|kwargs)\b", str(cause))[0],)
    return "lowering" if isinstance(cause, exc.OperatorIssue) else "compile", cause


def cpp_compiler() -> str:
    """The version of the C++ compiler that Inductor will use. Raises if there is none."""
    from torch._inductor.cpp_builder import get_compiler_version_info, get_cpp_compiler

    everything = get_compiler_version_info(get_cpp_compiler()).replace("_", " ")
    version = re.search(r"(gcc|clang) version [\d.]+", everything)
    return version[0] if version else everything.partition(" Copyright")[0].strip()


def triton_version() -> str | None:
    """None unless Triton is installed, and can compile for a device that is here."""
    from torch.utils._triton import has_triton

    return str(importlib.import_module("triton").__version__) if has_triton() else None


def left_to_eager(nodes: Any) -> set[str]:
    """The operators among Inductor's scheduled nodes that it calls in eager for want of a lowering."""
    from torch._inductor import ir

    kinds = (ir.FallbackKernel, ir.ScatterFallback, ir.IndexPutFallback, ir.InplaceBernoulliFallback)
    names = {str(node.node.op_overload) for node in nodes if isinstance(node.node, kinds)}
    # Library kernels that it prefers to its own, and calls that compute nothing.
    deliberate = ("_attention", "convolution", "_scaled_mm", "_int_mm", "_assert", "view.dtype")
    return {name for name in names if not (name.startswith("aten.") and any(part in name for part in deliberate))}


#: Source for a repro script, after which `fell_back` holds what Inductor leaves to eager. It needs `left_to_eager`.
def inductor_evidence_source() -> str:
    return (
        "import torch._inductor.config\n"
        + "fell_back = set()\n"
        + "observe = lambda nodes: fell_back.update(left_to_eager(nodes)) or nodes\n"
        + "torch._inductor.config.fx_graph_cache = False\n"
        + "torch._inductor.config._pre_fusion_custom_pass = observe"
    )


def inductor(on_fallback: Callable[[set[str]], None], on_backward_error: Callable[[Exception], None]) -> GraphCompiler:
    """Inductor with its default code generation, reporting on each graph. It compiles a backward graph on first use."""
    from torch._functorch import config as autograd_config
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    def observe(nodes: list[Any]) -> list[Any]:
        on_fallback(left_to_eager(nodes))
        return nodes

    def compile_one(*args: Any, **kwargs: Any) -> Any:
        try:
            with building_together():
                return compile_fx_inner(*args, **kwargs)
        except Exception as error:
            if kwargs.get("is_backward"):
                on_backward_error(error)
            raise

    # A graph from a cache is never scheduled, so it would hide its fallbacks. Built kernels are still cached.
    options = {"_pre_fusion_custom_pass": observe, "fx_graph_cache": False, "fx_graph_remote_cache": False}
    options["compile_threads"] = 1

    def compile_graph(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        with autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            return compile_fx(graph, inputs, inner_compile=compile_one, config_patches=options)

    return compile_graph


def is_data_dependent(error: BaseException) -> bool:
    """Whether capture stopped because the function branches on a tensor's values."""
    from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    return isinstance(error, (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException))


def outside_core_aten(exported: Any) -> list[str]:
    """The operators in an exported program that are not in Core ATen. Its run-time assertions are not counted."""
    graphs = [module.graph for module in exported.graph_module.modules() if hasattr(module, "graph")]
    calls = [(node.target, *node.args[:1]) for graph in graphs for node in graph.nodes]
    # A custom operator that writes to its inputs is the first argument of a wrapper.
    ops = {op for call in calls for op in call if isinstance(op, torch._ops.OpOverload)}
    names = {str(op) for op in ops if torch.Tag.core not in op.tags}
    return sorted(name for name in names if not name.startswith(("aten._assert", "aten.sym_constrain")))


def has_loaded_export() -> bool:
    return "torch.export._trace" in sys.modules


class _AnyCallable:
    """Stands in for `Callable`, and ignores its parameters."""

    def __getitem__(self, _: object) -> type:
        return object

    def __instancecheck__(self, instance: object) -> bool:
        return callable(instance)


@contextmanager
def decomposing_quickly() -> Iterator[None]:
    """Spares work that is most of a small export, and that has no bearing on its result.

    Decomposing lists every composite operator anew for each namespace. It also registers some ten thousand kernels,
    and evaluates the annotations of a closure for each.
    """
    from torch._export import utils

    with (
        patch.object(utils, "_materialize_cpp_cia_ops", functools.cache(utils._materialize_cpp_cia_ops)),
        patch.object(torch._ops, "Callable", _AnyCallable()),
    ):
        yield


def python_calls(function: Any) -> list[str]:
    """The Python functions that a TorchScript function calls back into."""
    graph = function.inlined_graph  # Its nodes die with it.
    return sorted({node.pyname() for node in graph.findAllNodes("prim::PythonOp")})


def forget_graphs() -> None:
    """Drop what tracing and compiling keep for the life of the process."""
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    if codecache := sys.modules.get("torch._inductor.codecache"):
        codecache.PyCodeCache.cache_clear()


def fake_mode() -> Any:
    return torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True, static_shapes=True)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, and a few that training needs besides."""
    from torch._decomp import core_aten_decompositions, get_decompositions

    more = "native_batch_norm_backward native_dropout_backward logsumexp std_mean var_mean linalg_vector_norm"
    return dict(core_aten_decompositions()) | get_decompositions(
        [getattr(torch.ops.aten, name) for name in more.split()]
    )


def through_autograd(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], compile_aten: Callable[..., Any], decompositions: Any
) -> Callable[..., Any]:
    """Has `compile_aten` compile functional ATen graphs for the forward and the backward pass."""
    from torch._dynamo.backends.common import aot_autograd

    def compiler(module: torch.fx.GraphModule, _: object) -> Callable[..., Any]:
        compiled = compile_aten(module)

        def call(inputs: list[Any]) -> Any:
            return compiled(inputs)

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    return aot_autograd(fw_compiler=compiler, bw_compiler=compiler, decompositions=decompositions)(graph, inputs)


def compiled_afresh(function: Callable[..., Any], backend: Any) -> Callable[..., Any]:
    """Dynamo caches by code object, and gives up on one that it has compiled a few times."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace()
    return torch.compile(call, backend=backend, dynamic=False)


def capture_recurrent_layers() -> None:
    import torch._dynamo

    torch._dynamo.config.allow_rnn = True


def functional_graph(function: Callable[..., Any], fakes: Sequence[Any], decompositions: Any) -> torch.fx.GraphModule:
    """The calls that `function` makes on fake tensors, decomposed, and with every write turned into a new value."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def traced(each: Callable[..., Any]) -> torch.fx.GraphModule:
        return make_fx(each, decompositions, _allow_non_fake_inputs=True)(*fakes)

    def writes(node: torch.fx.Node) -> bool:
        return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable

    module = traced(function)
    if any(map(writes, module.graph.nodes)):
        module = traced(torch.func.functionalize(module))
        # What is left of the writes is a copy to each input at the end.
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            if not node.users:
                module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    return module
