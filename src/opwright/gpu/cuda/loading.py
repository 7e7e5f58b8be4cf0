"""What takes the place of PyTorch's build of an extension that has CUDA sources."""

import importlib.util
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwright._torch import tree_leaves
from opwright._torch.extensions import nvcc_flags, replace_builder
from opwright.gpu.cuda.building.extension import built, request_for
from opwright.gpu.cuda.building.tools import BuildError, failed_builds
from opwright.gpu.cuda.places import INLINE_NAMES, Places, calling_files
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.device.native import simulated_device
from opwright.gpu.device.sessions import reporting_to
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.session import compiling, current_session

_WHERE = re.compile(r"^(?P<file>[^:(]+)[:(](?P<line>\d+)[\d:)]*")
_loaded: dict[Path, ModuleType | str] = {}


class CudaExtension:
    """A module whose kernels are simulated. With none, it says why they cannot be, once it is called."""

    def __init__(self, module: ModuleType | None, obstacle: str = "") -> None:
        self._module, self._obstacle = module, obstacle

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self._module is None:
            return partial(_refuse, name, self._obstacle)
        function = getattr(self._module, name)
        return partial(_call_host_code, function) if type(function) is type(len) else function

    def __deepcopy__(self, memo: Any) -> "CudaExtension":
        return self


def _refuse(name: str, obstacle: str, /, *_: Any, **__: Any) -> None:
    with reporting_to(name):
        raise CannotSimulate(obstacle)


def _call_host_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from opwright.gpu.cuda.runtime import runtime

    session, own = current_session(), runtime()
    own.error = None
    if session and isinstance(session.heap, DeviceHeap):
        tensors = (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
        session.heap.seen.update(each.untyped_storage() for each in tensors if each.layout == torch.strided)
    try:
        result = function(*args, **kwargs)
    except Exception:
        if stopped := own.error or (session and session.sampling and session.sampling.refusal):
            raise stopped from None
        raise
    return session.on_returned(result) if session else result


def _located(message: str, places: Places) -> str:
    if (found := _WHERE.match(message)) and (place := places(found["file"], int(found["line"]))):
        return f"{place}:{message[found.end() :]}"
    return message


def _imported(name: str, folder: Path, places: Places, *, is_python_module: bool) -> ModuleType | str:
    # These need the packages of the extra.
    from opwright.gpu.cuda.library import Library
    from opwright.gpu.cuda.runtime import runtime

    runtime().libraries.append(library := Library(folder, places))
    try:
        _ = library.host
    except OSError as error:
        if symbol := re.search(r"undefined symbol: (cu[A-Z]\w+|nvtx\w+|\w*(?:3c10|2at)4cuda\w+)", str(error)):
            raise CannotSimulate(f"{symbol[1]} is not simulated") from None
        raise BuildError(f"error: {str(error).rpartition('host.so: ')[2]}") from None
    if not is_python_module:
        return str(library.path)
    spec = importlib.util.spec_from_file_location(name, library.path)
    assert spec is not None and spec.loader is not None
    try:
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    except ImportError as error:
        raise BuildError(f"error: {error}") from None
    return module


def _load(given: Mapping[str, Any]) -> Any:
    device, name, paths = simulated_device(), given["name"], [Path(each).resolve() for each in given["sources"]]
    assert device is not None
    home = Path(given["build_directory"]).resolve()
    inline = {each.name: each for each in paths if each.name in INLINE_NAMES and each.parent == home}
    sources = [(each, each.name if each in inline.values() else str(each)) for each in paths]
    cflags, cuda_flags, link_flags = (given[f"extra_{each}"] or [] for each in ("cflags", "cuda_cflags", "ldflags"))
    (major, minor), places = device.model.capability, Places(inline, calling_files())
    flags = cflags, [*nvcc_flags(), *cuda_flags], link_flags
    try:
        with compiling():
            request = request_for(name, sources, flags, given["extra_include_paths"] or [], 10 * major + minor)
            folder = built(request, device.on_build)
        if folder not in _loaded:
            _loaded[folder] = _imported(name, folder, places, is_python_module=given["is_python_module"])
    except BuildError as error:
        message = f"Error building extension '{name}': {_located(str(error), places)}"
        for file in calling_files():
            failed_builds.setdefault(Path(file).resolve(), message)
        raise RuntimeError(message) from None
    except CannotSimulate as error:
        if not given["is_python_module"]:
            _refuse(name, str(error.fields["reason"]))
        return CudaExtension(None, str(error.fields["reason"]))
    module = _loaded[folder]
    return module if isinstance(module, str) else CudaExtension(module)


def install() -> None:
    def builder(given: Mapping[str, Any], usual: Callable[[], Any]) -> Any:
        sources = given["sources"] if isinstance(given["sources"], list) else [given["sources"]]
        is_cuda = given["with_cuda"] or any(str(each).endswith((".cu", ".cuh")) for each in sources)
        return _load({**given, "sources": sources}) if is_cuda and not given["is_standalone"] else usual()

    replace_builder(builder)
