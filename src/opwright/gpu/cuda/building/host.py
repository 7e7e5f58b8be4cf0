"""Compiling and linking host code. Light headers serve nearly all files in a second, and PyTorch's own the rest."""

import re
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path

from opwright.gpu.cuda.building.tools import INCLUDE, BuildError, cached, cxx, run, toolkit, torch_folder

_FLAGS = ("-std=c++20", "-O0", "-fPIC", "-w", "-DTORCH_API_INCLUDE_EXTENSION_H")
#: The headers that the light ones stand in for, and those that only make an operator's header heavy.
_REPLACED = re.compile(
    r"^#include <(torch/(extension|types|torch|all|python)\.h|ATen/ATen\.h|pybind11/(pybind11|stl)\.h)>", re.M
)
_EMPTIED = ("Context.h", "DeviceGuard.h", "TensorUtils.h", "TracerMode.h")
#: A file that names one of these needs more of PyTorch than the light headers have.
_HEAVY = re.compile(r"\btorch\s*::\s*(autograd|nn|jit|indexing)\b|requires_grad|\bclass_\b")
_LACKING = re.compile(r"torch|\bat\b|c10|\bpy\b|pybind|Tensor|opwright|not declared|incomplete type|No such file|ATen")
_OPERATOR = re.compile(r"\b(?:torch|at)\s*::\s*([a-z_]\w*)")
_RUNTIME_FUNCTION = re.compile(r"(?:CUDARTAPI|CUBLASAPI)\s+((?:cuda|cublas)\w+)\s*\(")


def _includes() -> list[str]:
    torch, cuda = torch_folder() / "include", toolkit() / "include"
    folders = [INCLUDE, torch, torch / "torch/csrc/api/include", cuda, cuda / "cccl", sysconfig.get_path("include")]
    # Conda keeps torch's headers under its prefix.
    return [f"-I{each}" for each in (*folders, Path(sys.prefix, "include"))]


def _support(on_build: Callable[[str], None]) -> Path:
    """The light headers, precompiled, and the functions that lead from CUDA's runtime to Python."""

    def make(folder: Path) -> None:
        on_build("precompiling the headers for CUDA C++, once for this torch")
        (folder / "ATen").mkdir(exist_ok=True)
        for name in _EMPTIED:
            (folder / "ATen" / name).touch()
        (folder / "light.h").write_text("#include <opwright/light.h>\n")
        run([*cxx(), *_FLAGS, f"-I{folder}", *_includes(), "-x", "c++-header", "light.h", "-o", "light.h.gch"], folder)
        headers = (toolkit() / "include" / "cuda_runtime_api.h", INCLUDE / "cublas_v2.h")
        names = sorted(
            {name for each in headers for name in _RUNTIME_FUNCTION.findall(each.read_text(errors="replace"))}
        )
        names = [each for each in names if "GetDeviceProperties" not in each]
        names += ["cudaProfilerStart", "cudaProfilerStop", "opwrightLaunch"]
        text = "".join(["#include <opwright/forwarding.h>\n", *(f"FORWARD({name})\n" for name in dict.fromkeys(names))])
        (folder / "runtime.cpp").write_text(text)
        (folder / "properties.cpp").write_text("#include <opwright/properties.h>\n")
        run([*cxx(), *_FLAGS, *_includes(), "-c", "runtime.cpp", "properties.cpp"], folder)

    return cached("cuda-headers", (), make)


class HostCompiler:
    def __init__(self, folder: Path, flags: Sequence[str], on_build: Callable[[str], None]) -> None:
        self._folder, self._flags, self._on_build = folder, flags, on_build
        self._support = _support(on_build)

    def _compile(self, text: str, name: str, *flags: object) -> Path:
        (self._folder / f"{name}.cpp").write_text(text, encoding="utf-8")
        run([*cxx(), *_FLAGS, *flags, *_includes(), *self._flags, "-c", f"{name}.cpp", "-o", f"{name}.o"], self._folder)
        return self._folder / f"{name}.o"

    def with_light_headers(self, text: str, name: str) -> Path | None:
        """None if PyTorch's own headers might take what these have refused."""
        if _HEAVY.search(text):
            return None
        if not re.search(r"^#include <(torch|ATen|c10|pybind11)/", text, re.MULTILINE):
            return self._compile(text, name)
        operators = sorted(set(_OPERATOR.findall(text)))
        headers = [each for name in operators for each in (name, name.removesuffix("_out"), name.removesuffix("_"))]
        ops = torch_folder() / "include" / "ATen" / "ops"
        prelude = "".join(
            f"#include <ATen/ops/{each}.h>\n" for each in dict.fromkeys(headers) if (ops / f"{each}.h").exists()
        )
        if "TORCH_LIBRARY" in text:
            prelude += "#include <torch/library.h>\n"
        try:
            return self._compile(
                prelude + _REPLACED.sub("", text), name, f"-I{self._support}", "-include", self._support / "light.h"
            )
        except BuildError as error:
            if _LACKING.search(str(error)):
                return None
            raise

    def compile(self, text: str, name: str) -> Path:
        if light := self.with_light_headers(text, name):
            return light
        self._on_build("compiling host code against all of PyTorch's headers, which can take a minute")
        return self._compile(text, name)

    def link(self, objects: Sequence[Path], flags: Sequence[str]) -> None:
        folders = [f"-L{torch_folder() / 'lib'}", f"-L{Path(sys.prefix, 'lib')}"]
        libraries = ["-lc10", "-ltorch_cpu", "-ltorch_python", *flags]
        # Two extensions may have functions and variables of one name.
        command = [*cxx(), "-shared", "-Wl,-Bsymbolic", *objects, *self._support.glob("*.o"), *folders, *libraries]
        run([*command, "-o", "host.so"], self._folder)
