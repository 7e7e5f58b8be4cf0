"""Compiling a kernel with Triton: its front end gives the IR that is simulated, and its later stages a GPU's binary."""

import copy
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import triton
from packaging.version import Version
from triton._C.libtriton import ir, nvidia, passes
from triton.backends.nvidia.compiler import get_ptx_version_from_options
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.jit import create_function_from_signature

from opwright.gpu.access import Place
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.session import compiling, current_session
from opwright.gpu.triton.ir import Module, parse
from opwright.gpu.triton.lines import Sources, noting_lines
from opwright.gpu.triton.liveness import mark_unused


class LaidOut(NamedTuple):
    #: Triton's IR for the GPU, in which every block has a layout over the threads.
    text: str
    #: The bytes of shared memory.
    shared: int


_laid_out: dict[tuple[Any, ...], LaidOut] = {}
_modules: dict[tuple[Any, ...], tuple[Module, Sources]] = {}
#: The error, for one that the later stages have refused.
_binaries: dict[tuple[Any, ...], Any] = {}


class KernelDoesNotCompile(CompilationError):
    """Triton's message quotes a dozen lines, and an error in a function that is called hides in its `__cause__`."""

    def __str__(self) -> str:
        return str(self.error_message)


@cache
def _backend() -> Any:
    return make_backend(triton.runtime.driver.active.get_current_target())


def _explained(kernel: Any, error: CompilationError) -> Exception:
    line, inner = getattr(error.node, "lineno", 1), error
    while isinstance(inner.__cause__, CompilationError):
        inner = inner.__cause__
    if isinstance(inner, CompileTimeAssertionFailure):
        return inner
    first = next(k for k, text in enumerate(kernel.raw_src) if re.match(r"\s*def ", text))
    place = Place(kernel.fn.__code__.co_filename, kernel.starting_line_number + first + line - 1)
    reason = inner.error_message or inner.__cause__ or "Triton does not support this"
    return KernelDoesNotCompile(None, error.node, f"{kernel.__name__} at {place}: {reason}, in `{place.source}`")


@dataclass(frozen=True)
class Specialization:
    """A kernel with the types, constants and alignments of its arguments, and its options."""

    source: Any
    options: Any

    @property
    def kernel(self) -> Any:
        return self.source.fn

    @property
    def target(self) -> Any:
        return _backend().target

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        """Alignment is left out, since only the later stages read it."""
        constants = [getattr(each, "cache_key", None) or repr(each) for each in self.source.constants.values()]
        typed = repr((self.source.signature, list(self.source.constants), constants))
        return self.kernel, self.kernel.src, typed, triton.knobs.language.fp32_default

    @cached_property
    def _front_end(self) -> tuple[Module, Sources]:
        options = self.options
        key = (*self._key, options.debug, options.num_warps, options.num_ctas, options.sanitize_overflow)
        if key not in _modules:
            _modules[key] = self._compile_to_ir()
        return _modules[key]

    @property
    def module(self) -> Module:
        return self._front_end[0]

    @property
    def sources(self) -> Sources:
        return self._front_end[1]

    def _make_ir(self, options: Any) -> Any:
        backend, context = _backend(), ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        functions = backend.get_codegen_implementation(options)
        return self.source.make_ir(backend.target, options, functions, backend.get_module_map(), context)

    def _compile_to_ir(self) -> tuple[Module, Sources]:
        if self.kernel.is_gluon():
            raise CannotSimulate("Gluon kernels are not simulated")
        # The checks for overflow only feed assertions, which are there only when debugging.
        options = self.options if self.options.debug else dataclasses.replace(self.options, sanitize_overflow=False)
        try:
            with noting_lines() as sources, compiling():
                text = str(self._make_ir(options))
        except CompilationError as error:
            if (session := current_session()) and not session.explains_errors:
                raise
            raise _explained(self.kernel, error) from None
        mark_unused(module := parse(text))
        return module, sources

    @cached_property
    def _variant(self) -> tuple[Any, ...]:
        return *self._key, repr(self.source.attrs), repr(self.options), triton.knobs.cache.dir

    def laid_out(self) -> LaidOut:
        """This stops short of LLVM, which can take minutes over a large tile."""
        if self._variant not in _laid_out:
            binary: Any = _binaries.get(self._variant)
            if "ttgir" in getattr(binary, "asm", ()):
                _laid_out[self._variant] = LaidOut(binary.asm["ttgir"], binary.metadata.shared)
            else:
                with compiling():
                    _laid_out[self._variant] = self._lay_out()
        return _laid_out[self._variant]

    def _lay_out(self) -> LaidOut:
        backend, arch, options = _backend(), self.target.arch, self.options
        module = backend.make_ttgir(backend.make_ttir(self._make_ir(options), {}, options, arch), {}, options, arch)
        text, manager = str(module), ir.pass_manager(module.context)
        passes.ttgpuir.add_combine_tensor_select_and_if(manager)
        passes.convert.add_scf_to_cf(manager)
        nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, arch, get_ptx_version_from_options(options, arch))
        if Version(triton.__version__) < Version("3.6"):
            manager.run(module)
        else:
            manager.run(module, "allocate_shared_memory")
        return LaidOut(text, module.get_int_attr("ttg.shared"))

    def binary(self) -> Any:
        """Triton's own compiled kernel, from its own cache."""
        if (key := self._variant) not in _binaries:
            try:
                with compiling():
                    _binaries[key] = triton.compile(self.source, target=self.target, options=vars(self.options))
            except triton.TritonError as error:
                _binaries[key] = copy.copy(error)
                raise
        if isinstance(_binaries[key], Exception):
            raise copy.copy(_binaries[key])
        return _binaries[key]


@dataclass(frozen=True)
class CompiledLaunch:
    kernel: Specialization
    #: Every argument by its name, as a grid function gets them.
    bound: dict[str, Any]

    @cached_property
    def parameters(self) -> list[tuple[str, Any]]:
        """The name and value of each parameter of the IR's kernel. Constants have none, and a tuple has several."""
        source = self.kernel.source
        paths = ((name, (source.fn.arg_names.index(name),), kind) for name, kind in source.signature.items())
        return [each for name, path, kind in paths for each in self._parameters(name, path, kind, self.bound.get(name))]

    def _parameters(self, name: str, path: tuple[int, ...], kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
        if path in self.kernel.source.constants or kind == "constexpr":
            return
        if isinstance(kind, tuple):
            for k, pair in enumerate(zip(kind, value, strict=True)):
                yield from self._parameters(f"{name}[{k}]", (*path, k), *pair)
            return
        yield name, value
        if kind.startswith("tensordesc"):
            yield from ((name, extent) for extent in (*value.shape, *value.strides))


@cache
def _binder(kernel: Any) -> Any:
    return create_function_from_signature(kernel.signature, kernel.params, _backend())


def compile_launch(kernel: Any, args: Any, kwargs: dict[str, Any]) -> CompiledLaunch:
    kwargs = {**kwargs, "debug": kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug}
    bound, specialization, rest = _binder(kernel)(*args, **kwargs)
    options, signature, constants, attributes = kernel._pack_args(_backend(), kwargs, bound, specialization, rest)
    return CompiledLaunch(Specialization(ASTSource(kernel, signature, constants, attributes), options), bound)


def compile_source(source: Any, options: dict[str, Any], given: dict[str, Any]) -> CompiledLaunch:
    """For a caller that has chosen the type of each argument itself."""
    return CompiledLaunch(Specialization(source, _backend().parse_options(options)), given)
