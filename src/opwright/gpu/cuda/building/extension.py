"""Building a whole extension, or finding that it was built before."""

import ctypes
import itertools
import json
import re
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from opwright.gpu.cuda.building.host import HostCompiler
from opwright.gpu.cuda.building.reading import expanded, with_own_headers
from opwright.gpu.cuda.building.splitting import device_half, host_half
from opwright.gpu.cuda.building.tools import INCLUDE, BuildError, cached, cxx, run, toolkit, torch_folder
from opwright.gpu.faults import CannotSimulate

_STUB = re.compile(rb"Z(\w+)E14OpwrightKernel\0")
_MACRO_FLAG = re.compile(r"-[DU].")
#: These choose a GPU or a host compiler, or only change how long a build takes.
_DROPPED = re.compile(r"-{1,2}(gencode|generate-code|arch|gpu-architecture|code|gpu-code|ccbin|threads|t|std|rdc)(=|$)")
_WITH_NO_VALUE = ("-G", "-g", "--device-debug", "-dc", "-dlto", "")
_OWN_LIBRARIES = re.compile(r"-l(cu|nv|c10_cuda|torch_cuda)|$")
#: Parts of CUDA's toolkit that the extra does not bring.
_OTHER_LIBRARIES = re.compile(
    r"\b(cudnn|curand|cusparse|cusolver|cufft|cublas|nccl|nvrtc|nvToolsExt|nvtx|ATen/cuda|c10/cuda)[\w/.]*"
)
_LOST_IN_SPLITTING = re.compile(
    r'identifier "(\w+)" is undefined|has no member|must be a class or namespace|that the host launches'
)


@dataclass(frozen=True)
class Request:
    name: str
    #: For each file: whether it is CUDA, and its text with the user's headers in place.
    texts: tuple[tuple[bool, str], ...]
    cflags: tuple[str, ...]
    cuda_flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    #: Such as 90.
    architecture: int
    #: The first file only declares and binds what the second defines, as with `load_inline`.
    is_inline: bool = False


def request_for(
    name: str,
    sources: Sequence[tuple[Path, str]],
    flags: tuple[Sequence[str], Sequence[str], Sequence[str]],
    include_paths: Sequence[str],
    architecture: int,
) -> Request:
    """Each source comes with what messages call it. The flags are the host's, nvcc's and the linker's."""
    cflags, cuda_flags, link_flags = (tuple(word for flag in some for word in str(flag).split()) for some in flags)
    words = [*cflags, *cuda_flags]
    named = [flag[2:] or after for flag, after in itertools.pairwise([*words, ""]) if flag.startswith("-I")]
    folders = [Path(each).resolve() for each in (*include_paths, *named)]
    texts = tuple((path.suffix in (".cu", ".cuh"), with_own_headers(path, label, folders)) for path, label in sources)
    is_inline = [label for _, label in sources] == ["main.cpp", "cuda.cu"]
    return Request(name, texts, cflags, cuda_flags, link_flags, architecture, is_inline)


@cache
def _demangler() -> Callable[..., bytes | None]:
    function = ctypes.CDLL("libstdc++.so.6").__getattr__("__cxa_demangle")
    function.restype = ctypes.c_char_p
    return function


def demangled(symbol: str) -> str:
    found = _demangler()(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return found.decode() if found else symbol


def signature_in(stub: str) -> str:
    """From the name of the type that is local to a kernel's stub."""
    return demangled("_Z" + stub.lstrip("*").removeprefix("Z").removesuffix("E14OpwrightKernel"))


class _Builder:
    def __init__(self, request: Request, folder: Path, on_build: Callable[[str], None]) -> None:
        self._request, self._folder, self._on_build = request, folder, on_build
        self._named = f"-DTORCH_EXTENSION_NAME={request.name}"
        self._host = HostCompiler(folder, [], on_build)

    def _expanded(self, text: str, *, is_cuda: bool, for_device: bool = False) -> str:
        flags = self._request.cuda_flags if is_cuda else self._request.cflags
        macros = [self._named, *filter(_MACRO_FLAG.match, flags), *(["-D__CUDACC__", "-D__NVCC__"] if is_cuda else [])]
        if for_device:
            macros.append(f"-D__CUDA_ARCH__={self._request.architecture}0")
        return expanded(text, macros, self._folder)

    def _for_host(self, is_cuda: bool, text: str) -> str:
        text = self._expanded(text, is_cuda=is_cuda)
        return f"#include <opwright/launching.h>\n{host_half(text)}" if is_cuda else text

    def _objects(self) -> list[Path]:
        """One for each file."""
        texts = [self._for_host(*each) for each in self._request.texts]
        if self._request.is_inline:
            # The declarations come first and so see nothing of the rest. One run of the compiler saves a second.
            try:
                if both := self._host.with_light_headers("\n".join(texts), "both"):
                    return [both, both]
            except BuildError:
                pass
        return [self._host.compile(text, f"host{number}") for number, text in enumerate(texts)]

    def _nvcc_flags(self) -> list[str]:
        kept, is_value = [], False
        for flag in self._request.cuda_flags:
            if not (is_value or _DROPPED.match(flag) or flag in _WITH_NO_VALUE):
                kept.append(flag)
            is_value = bool(_DROPPED.match(flag)) and "=" not in flag
        architecture = self._request.architecture
        torch = torch_folder() / "include"
        includes = [
            f"-I{each}" for each in (INCLUDE, torch, torch / "torch/csrc/api/include", sysconfig.get_path("include"))
        ]
        target = f"-arch=sm_{architecture}{'a' if architecture >= 90 else ''}"
        return [*kept, target, "-std=c++20", "-lineinfo", "-w", self._named, *includes, "-ccbin", cxx()[0]]

    def _compile_for_device(self, text: str, name: str) -> None:
        (self._folder / f"{name}.cu").write_text(text, encoding="utf-8")
        run(
            [toolkit() / "bin" / "nvcc", *self._nvcc_flags(), "-cubin", "-Xptxas=-O0", "--keep", f"{name}.cu"],
            self._folder,
        )

    def _device(self, text: str, host: Path, name: str) -> None:
        stubs = {each.decode() for each in _STUB.findall(host.read_bytes())}
        kernels = sorted({signature_in(f"Z{each}") for each in stubs})
        text = self._expanded(text, is_cuda=True, for_device=True)
        half = device_half(text, kernels)
        try:
            self._compile_for_device(half, name)
        except BuildError as error:
            lost = _LOST_IN_SPLITTING.search(str(error))
            if not lost or (
                lost[1] and len(re.findall(rf"\b{lost[1]}\b", text)) == len(re.findall(rf"\b{lost[1]}\b", half))
            ):
                raise
            self._on_build("compiling device code against all of PyTorch's headers, which can take minutes")
            self._compile_for_device(text, name)

    def build(self) -> None:
        objects = self._objects()
        for number, ((is_cuda, text), host) in enumerate(zip(self._request.texts, objects, strict=True)):
            if is_cuda:
                self._device(text, host, f"device{number}")
        flags = [each for each in self._request.link_flags if not _OWN_LIBRARIES.match(each)]
        self._host.link(list(dict.fromkeys(objects)), flags)


def _make(request: Request, on_build: Callable[[str], None], folder: Path) -> None:
    builder, outcome = _Builder(request, folder, on_build), {}
    try:
        builder.build()
    except BuildError as error:
        if "No space left" in error.output or "Killed signal" in error.output:
            raise CannotSimulate(f"its compiler was stopped: {error}") from None
        outcome = {"error": error.output}
    for each in folder.iterdir():
        if each.suffix not in (".ptx", ".so") and each.name != "lock":
            each.unlink()
    (folder / "outcome.json").write_text(json.dumps(outcome))


def built(request: Request, on_build: Callable[[str], None]) -> Path:
    """A folder with host.so and the PTX of each CUDA file. Raises `BuildError` and `CannotSimulate`."""
    folder = cached("cuda", request, partial(_make, request, on_build))
    if output := json.loads((folder / "outcome.json").read_text()).get("error"):
        error = BuildError(output)
        if library := _OTHER_LIBRARIES.search(str(error).partition("error")[2]):
            raise CannotSimulate(f"{library[0]} is not simulated")
        raise error
    return folder
