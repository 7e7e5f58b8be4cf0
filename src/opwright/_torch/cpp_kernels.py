"""Building the C++ kernels of one Inductor graph as one file.

The C++ compiler takes about a second to start on Inductor's header, which is more than most kernels add. The kernels'
source and the flags stay as they are, and a repro script builds them one by one, as Inductor does.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

_HEADER = "#include <torch/csrc/inductor/cpp_prefix.h>"
_DEFINITION = re.compile(r'extern "C"\s+void\s+kernel\(')
#: Fewer than this are built apart, and so can be found in Inductor's cache.
_WORTH_JOINING = 3

_Build = Callable[[list[str], str], Callable[..., None]]


@dataclass
class _Kernel:
    types: list[str]
    source: str
    build: _Build
    built: Callable[..., None] | None = None

    def __call__(self, *arguments: Any) -> None:
        # Autotuning calls a kernel at once, and Inductor keeps the module of a graph whose build has failed.
        self.built = self.built or self.build(self.types, self.source)
        self.built(*arguments)

    @property
    def can_be_joined(self) -> bool:
        takes_only_tensors = all(each.endswith("*") for each in self.types)
        return takes_only_tensors and self.source.count("#include") == len(_DEFINITION.findall(self.source)) == 1


def _joined_source(kernels: Sequence[_Kernel]) -> str:
    parts, cases = [_HEADER], []
    for number, kernel in enumerate(kernels):
        body = _DEFINITION.sub("[[gnu::noinline]] void kernel(", kernel.source.replace(_HEADER, ""))
        parts.append(f"namespace part{number} {{\n{body}\n}}")
        arguments = ", ".join(f"({each})addresses[{k}]" for k, each in enumerate(kernel.types))
        cases.append(f"case {number}: return part{number}::kernel({arguments});")
    entry = 'extern "C" void kernel(int64_t number, const int64_t* addresses)'
    return "\n".join([*parts, f"{entry} {{ switch (number) {{", *cases, "} }\n"])


def _call(joined: Callable[..., None], number: int, *tensors: torch.Tensor) -> None:
    joined(number, torch.tensor([each.data_ptr() for each in tensors], dtype=torch.int64, device="cpu"))


def _build(kernels: Sequence[_Kernel], build: _Build) -> None:
    if len(joinable := [each for each in kernels if each.can_be_joined]) >= _WORTH_JOINING:
        # If this fails, building each alone gives the error that a user would see.
        with suppress(Exception):
            joined = build(["int64_t", "const int64_t*"], _joined_source(joinable))
            for number, kernel in enumerate(joinable):
                kernel.built = partial(_call, joined, number)
    for kernel in kernels:
        kernel.built = kernel.built or build(kernel.types, kernel.source)


@contextmanager
def building_together() -> Iterator[None]:
    """Kernels that are asked for inside are built on leaving."""
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    kernels: list[_Kernel] = []

    def put_off(_: Any, types: list[str], source: str) -> _Kernel:
        kernels.append(_Kernel(types, source, CppPythonBindingsCodeCache.load_pybinding))
        return kernels[-1]

    with patch.object(AsyncCompile, "cpp_pybinding", put_off):
        yield
    _build(kernels, CppPythonBindingsCodeCache.load_pybinding)
