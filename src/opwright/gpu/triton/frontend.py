"""Typing a launch's arguments and compiling its kernel to IR, with Triton's own front end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.jit import create_function_from_signature

from opwright.gpu.access import Place
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.triton.ir import Module, parse
from opwright.gpu.triton.lines import Sources, noting_lines
from opwright.gpu.triton.liveness import mark_unused

_modules: dict[tuple[Any, ...], tuple[Module, Sources]] = {}


class KernelDoesNotCompile(triton.TritonError):
    pass


@dataclass(frozen=True)
class CompiledLaunch:
    module: Module
    sources: Sources
    #: Every argument by its name, as a grid function gets them.
    bound: dict[str, Any]
    #: The name and value of each parameter of the IR's kernel. Constants have none, and a tuple has several.
    parameters: list[tuple[str, Any]]


@cache
def _backend() -> Any:
    return make_backend(triton.runtime.driver.active.get_current_target())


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


def _compile(kernel: Any, signature: Any, constants: Any, options: Any) -> tuple[Module, Sources]:
    key = (
        kernel,
        repr(signature),
        repr(constants),
        options.debug,
        options.num_warps,
        triton.knobs.language.fp32_default,
    )
    if key in _modules:
        return _modules[key]
    if kernel.is_gluon():
        raise CannotSimulate("Gluon kernels are not simulated")
    backend, context = _backend(), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source, functions = ASTSource(kernel, signature, constants), backend.get_codegen_implementation(options)
    try:
        with noting_lines() as sources:
            text = str(source.make_ir(backend.target, options, functions, backend.get_module_map(), context))
    except CompilationError as error:
        raise _explained(kernel, error) from None
    mark_unused(module := parse(text))
    _modules[key] = module, sources
    return _modules[key]


def _bound(compiled: tuple[Module, Sources], signature: dict[str, Any], bound: dict[str, Any]) -> CompiledLaunch:
    parameters = [each for name, kind in signature.items() for each in _parameters(name, kind, bound.get(name))]
    return CompiledLaunch(*compiled, bound, parameters)


@cache
def _binder(kernel: Any) -> Any:
    return create_function_from_signature(kernel.signature, kernel.params, _backend())


def compile_launch(kernel: Any, args: Any, kwargs: dict[str, Any]) -> CompiledLaunch:
    debug = kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug
    # Overflow checks only feed assertions of Triton's own.
    kwargs = {"enable_fp_fusion": True, **kwargs, "sanitize_overflow": False, "debug": bool(debug)}
    bound, specialization, rest = _binder(kernel)(*args, **kwargs)
    # The rest of a specialization is alignment, which only the optimiser reads.
    options, signature, constants, _ = kernel._pack_args(_backend(), kwargs, bound, specialization, rest)
    return _bound(_compile(kernel, signature, constants, options), signature, bound)


def compile_typed(
    kernel: Any, types: dict[str, Any], constants: dict[str, Any], given: dict[str, Any], options: dict[str, Any]
) -> CompiledLaunch:
    """For a caller that has chosen the type of each argument itself."""
    constants = {name: value for name, value in constants.items() if name in kernel.arg_names}
    signature = {name: "constexpr" if name in constants else types[name] for name in kernel.arg_names}
    parsed = _backend().parse_options({**options, "sanitize_overflow": False, "enable_fp_fusion": True})
    return _bound(_compile(kernel, signature, constants, parsed), signature, {**given, **constants})
