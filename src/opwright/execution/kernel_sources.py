"""Finding out whether a user's code has kernels, and getting ready to run it."""

import ast
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwright._files import INSTALLED, is_users_file
from opwright._torch import defining_function
from opwright.core.errors import UsageError
from opwright.core.source_code import (
    NOT_SEARCHED,
    has_cuda_source,
    imports_kernels,
    names_gpu,
    syntax_tree,
    words_in_code,
)
from opwright.execution.extensions import Extension, take_over_extensions
from opwright.execution.gpus import Placement, is_real_gpu, simulate_gpu
from opwright.execution.kernel_watch import KernelUse
from opwright.execution.on_host import GpuNeed
from opwright.gpu.device.native import simulated_device

#: How many modules deep an installed library is searched for kernels.
_LIBRARY_DEPTH = 3
#: By their names, since importing them takes time.
_GPU_KERNELS = frozenset({("triton.runtime.jit", "KernelInterface"), ("opwright.gpu.cuda.loading", "CudaExtension")})


def prepare_gpu(placement: Placement) -> None:
    """For code that may launch kernels. The simulated GPU takes Triton over by itself."""
    if placement.spare_gpu:
        simulate_gpu(placement.spare_gpu)
    elif is_real_gpu(placement.device) and importlib.util.find_spec("triton"):
        importlib.import_module("opwright.gpu.triton.launch").take_over_launches()


@contextmanager
def having_gpu(name: str) -> Iterator[None]:
    """Code inside finds a GPU. If that has to be the simulated one, code that comes afterwards no longer finds it."""
    if torch.cuda.is_available():
        prepare_gpu(Placement("cuda"))
        yield
        return
    device = simulate_gpu(name)
    try:
        yield
    finally:
        device.set_visible(False)


@contextmanager
def importing_kernels(file: Path | None, placement: Placement, need: GpuNeed) -> Iterator[None]:
    """Surrounds the import of a user's file. If that may look for a GPU, it finds one."""
    words, obstacle = words_in_code(file), None
    if "cpp_extension" in words:
        take_over_extensions(has_real_gpu=is_real_gpu(placement.device))
    need.names_gpu |= names_gpu(words)
    need.imports_kernels |= placement.spare_gpu is not None and imports_kernels(file)
    try:
        if need.is_possible:
            prepare_gpu(placement)
    except UsageError as error:
        # It may well do without.
        obstacle = error
    device = simulated_device()
    allocations = device.allocations if device else 0
    try:
        with nullcontext() if device or is_real_gpu(placement.device) else need.on_host():
            yield
    except UsageError as error:
        if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "triton":
            raise UsageError(f"{error}. Install opwright with its `triton` extra") from error
        if obstacle:
            raise UsageError(f"{error}. Also, {obstacle}") from error
        raise
    need.has_asked |= bool(device and device.allocations > allocations)


def _imported_late(tree: ast.Module) -> Iterator[Any]:
    """What the functions in a file import. That would otherwise be unknown until they had run."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        with suppress(Exception):
            if isinstance(node, ast.Import):
                yield from (importlib.import_module(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                module = importlib.import_module(node.module)
                yield from (getattr(module, alias.name, module) for alias in node.names)


def is_kernel(value: Any) -> bool:
    names = ((kind.__module__, kind.__name__) for kind in type(value).__mro__)
    return isinstance(value, Extension) or not _GPU_KERNELS.isdisjoint(names)


def _home(value: Any) -> ModuleType | None:
    if isinstance(value, ModuleType):
        return None if value.__name__.partition(".")[0] in NOT_SEARCHED else value
    function = defining_function(value) if type(value).__name__ == "CustomOpDef" else value
    owner = function if inspect.isroutine(function) or isinstance(function, type) else type(function)
    module = sys.modules.get(getattr(owner, "__module__", None) or "")
    return module and _home(module)


def _nearest_kernels(values: list[Any]) -> tuple[list[Any], int]:
    """The kernels nearest to these values, and how many modules of installed libraries lie between."""
    seen: set[int] = set()
    for depth in range(_LIBRARY_DEPTH + 1):
        kernels, deeper = list[Any](), list[Any]()
        while values:
            if is_kernel(value := values.pop()):
                kernels.append(value)
            elif (home := _home(value)) and id(home) not in seen:
                seen.add(id(home))
                is_installed = (vars(home).get("__file__") or INSTALLED[0]).startswith(INSTALLED)
                (deeper if is_installed else values).extend(vars(home).values())
        if kernels:
            return kernels, depth
        values = deeper
    return [], 0


def _defines_kernel(tree: ast.Module) -> bool:
    """One inside a function or a class is not among the module's own names."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    decorators = (ast.unparse(each) for function in functions for each in function.decorator_list)
    return any(each.partition("(")[0] in ("triton.jit", "triton.autotune") for each in decorators) or has_cuda_source(
        tree
    )


def _function_of(candidate: Any) -> Any:
    function = candidate.func if isinstance(candidate, partial) else defining_function(candidate)
    return inspect.unwrap(getattr(function, "forward", function))


def file_defining(candidate: Any) -> Path | None:
    """The user's own file in which a function or a module's `forward` is defined."""
    file = getattr(getattr(_function_of(candidate), "__code__", None), "co_filename", "")
    return Path(file) if is_users_file(file) else None


def kernel_use(candidate: Any, placement: Placement, need: GpuNeed, module: ModuleType | None = None) -> KernelUse:
    """`module` is the one that it was named in, if any. This also prepares a GPU for a candidate that needs it."""
    file = Path(module.__file__) if module and getattr(module, "__file__", None) else file_defining(candidate)  # type: ignore[arg-type]
    tree = syntax_tree(file) if file else ast.parse("")
    names = vars(module) if module else getattr(_function_of(candidate), "__globals__", {})
    values = [] if str(names.get("__name__")).partition(".")[0] in NOT_SEARCHED else list(names.values())
    with importing_kernels(file, placement, need):
        values += _imported_late(tree)
    kernels, depth = _nearest_kernels([candidate, *values])
    defines_one = _defines_kernel(tree)
    if defines_one or any(not isinstance(each, Extension) for each in kernels):
        need.is_certain = True
        prepare_gpu(placement)
    # A large library may hold kernels that have nothing to do with what was imported from it.
    return KernelUse(need, defines_one or (bool(kernels) and depth <= 1), file and file.resolve())
