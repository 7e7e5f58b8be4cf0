"""C++ extensions that a user's file builds: each in a folder of its own content, and with its calls watched."""

import fcntl
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwright._torch import without_modes
from opwright.core.heartbeat import untimed
from opwright.execution.calls import storages_in
from opwright.gpu.device.native import simulated_device
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.session import current_session


class Extension:
    """A module from `torch.utils.cpp_extension`, whose calls count as launches."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        function = getattr(self._module, name)
        return partial(_call, name, function) if inspect.isroutine(function) else function

    def __deepcopy__(self, memo: Any) -> "Extension":
        return self


def _call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """It may have written to any tensor that it is given or returns."""
    if (session := current_session()) is None:
        return function(*args, **kwargs)
    with session.launching(name):
        if session.sampling:
            raise CannotSimulate("a kernel in C++ for the CPU cannot be run in part")
        result = function(*args, **kwargs)
    with without_modes():
        session.launched(name, dict.fromkeys(storages_in((args, kwargs, result)), ""))
    return session.on_returned(result)


def _digest(given: Mapping[str, Any]) -> str:
    """Of all that decides what is built. Ninja follows the headers that the sources include."""
    options = {name: value for name, value in given.items() if name not in ("verbose", "build_directory")}
    sources = given.get("sources", [])
    files = [Path(each).resolve() for each in ([sources] if isinstance(sources, (str, os.PathLike)) else sources)]
    folders = [os.path.abspath(each) for each in given.get("extra_include_paths") or ()]
    tools = (sys.version, torch.__file__, torch.__version__, os.environ.get("CXX"))
    digest = hashlib.sha256(repr((sorted(options.items()), files, folders, tools)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


@contextmanager
def _build_folder(root: str, given: Mapping[str, Any]) -> Iterator[Path]:
    """Held by a lock that the system releases when its process ends, as PyTorch's own lock file is not."""
    folder = Path(root, "opwright", _digest(given))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "in-use").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "lock").unlink(missing_ok=True)
        yield folder


@cache
def take_over_extensions(*, has_real_gpu: bool) -> None:
    from torch.utils import cpp_extension

    from opwright.gpu.cuda.loading import CudaExtension

    def watched(load: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(load)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(load).bind(*args, **kwargs).arguments
            is_cuda = (
                given.get("cuda_sources") or given.get("with_cuda") or re.search(r"\.cuh?\b", str(given.get("sources")))
            )
            if is_cuda and not (has_real_gpu or simulated_device()):
                return CudaExtension(None, "it calls CUDA C++, and this backend has no GPU")
            root = os.environ.get("TORCH_EXTENSIONS_DIR") or cpp_extension.get_default_build_root()
            with untimed(), _build_folder(root, given) as folder:
                module = load(**{**given, "build_directory": str(folder)})
            return Extension(module) if isinstance(module, ModuleType) else module

        return wrapper

    cpp_extension.load, cpp_extension.load_inline = watched(cpp_extension.load), watched(cpp_extension.load_inline)
