"""Typing a launch's arguments and compiling its kernel to IR, with Triton's own front end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.jit import create_function_from_signature

from opwright.gpu.access import Place
from opwright.gpu.device.pretence import CAPABILITY
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.triton.ir import Module, parse

TARGET = GPUTarget("cuda", CAPABILITY[0] * 10 + CAPABILITY[1], 32)
_modules: dict[tuple[Any, ...], Module] = {}


class KernelDoesNotCompile(triton.TritonError):
    pass


@dataclass(frozen=True)
class CompiledLaunch:
    module: Module
    #: Every argument by its name, as a grid function gets them.
    bound: dict[str, Any]
    #: The name and value of each parameter of the IR's kernel. Constants have none, and a tuple has several.
    parameters: list[tuple[str, Any]]


@cache
def _backend() -> Any:
    return make_backend(TARGET)


def _parameters(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, tuple):
        for k, pair in enumerate(zip(kind, value, strict=True)):
            yield from _parameters(f"{name}[{k}]", *pair)
    elif kind != "constexpr":
        yield name, value
        if kind.startswith("tensordesc"):
            yield from ((name, extent) for extent in (*value.shape, *value.strides))


def _explained(kernel: Any, error: CompilationError) -> Exception:
    """Triton's message quotes a dozen lines, and an error in a function that is called hides in its `__cause__`."""
    line, inner = getattr(error.node, "lineno", 1), error
    while isinstance(inner.__cause__, CompilationError):
        inner = inner.__cause__
    if isinstance(inner, CompileTimeAssertionFailure):
        return inner
    first = next(k for k, text in enumerate(kernel.raw_src) if re.match(r"\s*def ", text))
    place = Place(kernel.fn.__code__.co_filename, kernel.starting_line_number + first + line - 1)
    reason = inner.error_message or inner.__cause__ or "Triton does not support this"
    return KernelDoesNotCompile(f"{kernel.__name__} at {place}: {reason}, in `{place.source}`")


def _compile(kernel: Any, signature: Any, constants: Any, options: Any) -> Module:
    backend, context = _backend(), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source, functions = ASTSource(kernel, signature, constants), backend.get_codegen_implementation(options)
    try:
        return parse(str(source.make_ir(TARGET, options, functions, backend.get_module_map(), context)))
    except CompilationError as error:
        raise _explained(kernel, error) from None


def compile_launch(kernel: Any, args: Any, kwargs: dict[str, Any]) -> CompiledLaunch:
    if kernel.is_gluon():
        raise CannotSimulate("Gluon kernels are not simulated")
    binder = create_function_from_signature(kernel.signature, kernel.params, _backend())
    # Overflow checks only feed assertions, which a GPU leaves out too unless it is debugging.
    kwargs = {"enable_fp_fusion": True, **kwargs, "sanitize_overflow": False}
    bound, specialization, rest = binder(*args, **kwargs)
    # The rest of a specialization is alignment, which only the optimiser reads.
    options, signature, constants, _ = kernel._pack_args(_backend(), kwargs, bound, specialization, rest)
    key = (kernel, repr(signature), repr(constants), options.default_dot_input_precision)
    if key not in _modules:
        _modules[key] = _compile(kernel, signature, constants, options)
    parameters = [each for name, kind in signature.items() for each in _parameters(name, kind, bound[name])]
    return CompiledLaunch(_modules[key], bound, parameters)
