"""Finding out from a user's source whether it is written for a GPU and has kernels, and getting ready to run it."""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any

from opwright._torch import defining_function
from opwright.core.errors import UsageError
from opwright.core.loading import INSTALLED, is_for_gpu, text_of
from opwright.execution.cuda_on_cpu import cuda_on_cpu
from opwright.execution.kernel_faults import CannotSimulate
from opwright.execution.kernel_watch import KernelUse, current_watch

_DEFINES_KERNEL = re.compile(r"^\s*@(triton\.jit|triton\.autotune)\b", re.MULTILINE)
_NOT_SEARCHED = frozenset({"torch", "triton", "opwright", "numpy", "scipy", "pytest", *sys.stdlib_module_names})
#: How many modules deep an installed library is searched for kernels.
_LIBRARY_DEPTH = 3


class _Extension:
    """A module from `torch.utils.cpp_extension`, whose calls count as launches. It has none if it needs a GPU."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        function = getattr(self._module, name) if self._module else _needs_gpu
        return partial(_call_extension, name, function) if inspect.isroutine(function) else function

    def __deepcopy__(self, memo: Any) -> "_Extension":
        return self


def _needs_gpu(*_: Any, **__: Any) -> None:
    reason = "it calls CUDA C++, which is not simulated"
    raise CannotSimulate(reason) if current_watch() else RuntimeError(reason)


def _call_extension(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    watch = current_watch()
    return watch.call_extension(name, function, *args, **kwargs) if watch else function(*args, **kwargs)


@cache
def _take_over_extensions(device: str) -> None:
    from torch.utils import cpp_extension

    def watched(load: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(load)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(load).bind(*args, **kwargs).arguments
            is_cuda = (
                given.get("cuda_sources") or given.get("with_cuda") or re.search(r"\.cuh?\b", str(given.get("sources")))
            )
            if is_cuda and device == "cpu":
                return _Extension(None)
            module = load(*args, **kwargs)
            return _Extension(module) if isinstance(module, ModuleType) else module

        return wrapper

    cpp_extension.load, cpp_extension.load_inline = watched(cpp_extension.load), watched(cpp_extension.load_inline)


def take_over_triton(device: str) -> None:
    if importlib.util.find_spec("triton"):
        launch = importlib.import_module("opwright.execution.triton.launch")
        launch.take_over_launches()
        if device == "cpu":
            launch.stand_in_for_the_driver()


@contextmanager
def importing_kernels(text: str, device: str) -> Iterator[None]:
    """Surrounds the import of a user's file, which has this text and is to run on `device`."""
    if "cpp_extension" in text:
        _take_over_extensions(device)
    if is_for_gpu(text):
        take_over_triton(device)
    try:
        with cuda_on_cpu() if is_for_gpu(text) and device == "cpu" else nullcontext():
            yield
    except UsageError as error:
        if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "triton":
            raise UsageError(f"{error}. Install opwright with its `triton` extra") from error
        raise


def _imported_late(text: str) -> Iterator[Any]:
    """What the functions in a file import. That would otherwise be unknown until they had run."""
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        with suppress(Exception):
            if isinstance(node, ast.Import):
                yield from (importlib.import_module(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                module = importlib.import_module(node.module)
                yield from (getattr(module, alias.name, module) for alias in node.names)


def is_kernel(value: Any) -> bool:
    names = ((kind.__module__, kind.__name__) for kind in type(value).__mro__)
    return isinstance(value, _Extension) or ("triton.runtime.jit", "KernelInterface") in names


def _home(value: Any) -> ModuleType | None:
    if isinstance(value, ModuleType):
        return None if value.__name__.partition(".")[0] in _NOT_SEARCHED else value
    function = defining_function(value) if type(value).__name__ == "CustomOpDef" else value
    owner = function if inspect.isroutine(function) or isinstance(function, type) else type(function)
    module = sys.modules.get(getattr(owner, "__module__", None) or "")
    return module and _home(module)


def _depth_of_kernels(values: list[Any]) -> int | None:
    """How many modules of installed libraries lie between these values and the nearest kernel."""
    seen: set[int] = set()
    for depth in range(_LIBRARY_DEPTH + 1):
        deeper: list[Any] = []
        while values:
            if is_kernel(value := values.pop()):
                return depth
            if (home := _home(value)) and id(home) not in seen:
                seen.add(id(home))
                is_installed = (vars(home).get("__file__") or INSTALLED[0]).startswith(INSTALLED)
                (deeper if is_installed else values).extend(vars(home).values())
        values = deeper
    return None


def _function_of(candidate: Any) -> Any:
    function = candidate.func if isinstance(candidate, partial) else defining_function(candidate)
    return inspect.unwrap(getattr(function, "forward", function))


def text_defining(candidate: Any) -> str:
    """The source of a user's own file in which a function or a module's `forward` is defined."""
    file = getattr(getattr(_function_of(candidate), "__code__", None), "co_filename", "")
    return "" if file.startswith(INSTALLED) else text_of(file)


def kernel_use(candidate: Any, device: str, file: ModuleType | None = None) -> KernelUse:
    """`file` is the module that it was named in, if any. This also prepares Triton for a candidate that needs it."""
    text = text_of(getattr(file, "__file__", None)) or text_defining(candidate)
    names = vars(file) if file else getattr(_function_of(candidate), "__globals__", {})
    values = [] if str(names.get("__name__")).partition(".")[0] in _NOT_SEARCHED else list(names.values())
    with suppress(SyntaxError), importing_kernels(text, device):
        values += _imported_late(text)
    depth = _depth_of_kernels([candidate, *values])
    # A large library may hold kernels that have nothing to do with what was imported from it.
    has_kernel = depth in (0, 1) or bool(_DEFINES_KERNEL.search(text))
    use = KernelUse(is_for_gpu(text) or (depth is not None and "cpp_extension" not in text), has_kernel)
    if use.is_for_gpu:
        take_over_triton(device)
    return use
