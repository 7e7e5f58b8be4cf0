"""A built extension in this process: its host code, its kernels, and its variables on the device."""

import ctypes
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import torch

from opwright._torch import without_modes
from opwright.gpu.cuda.building.extension import demangled, signature_in
from opwright.gpu.cuda.running.module import Locate, Module
from opwright.gpu.cuda.running.program import Kernel
from opwright.gpu.faults import CannotSimulate


def _plain(signature: str) -> str:
    """The host and the device each have their own names for what is private to a file."""
    return re.sub(r"\(anonymous namespace\)::|_GLOBAL__N_\w*::|_INTERNAL_\w*::|\s", "", signature)


def _short(signature: str) -> str:
    return re.split(r"[<(]", _plain(signature.removeprefix("void ")))[0].rpartition("::")[2]


class Library:
    def __init__(self, folder: Path, locate: Locate) -> None:
        self.path, self.locate, self._folder = folder / "host.so", locate, folder
        self._kernels: dict[str, Kernel] = {}
        self._variables: dict[tuple[Module, str], torch.Tensor] = {}

    @cached_property
    def host(self) -> ctypes.CDLL:
        return ctypes.CDLL(str(self.path))

    @cached_property
    def _modules(self) -> list[Module]:
        texts = (each.read_text(encoding="utf-8", errors="replace") for each in sorted(self._folder.glob("*.ptx")))
        return [Module(text, self.locate) for text in texts]

    def kernel(self, stub: str) -> Kernel:
        """By the name of the type in its stub."""
        if stub not in self._kernels:
            signature = signature_in(stub)
            entries = ((module, name) for module in self._modules for name in module.kernels)
            found = next(
                (
                    each
                    for each in entries
                    if _plain(demangled(each[1])) == _plain(signature) or each[1] == _short(signature)
                ),
                None,
            )
            if found is None or (function := found[0].function(found[1])) is None:
                raise CannotSimulate(f"the device code of {_short(signature)} was not found")
            self._kernels[stub] = Kernel(found[0], function, _short(signature))
        return self._kernels[stub]

    def variable(self, module: Module, name: str) -> torch.Tensor:
        """The bytes of one in global or constant memory. Where the host has it too, that copy is the only one."""
        if (module, name) not in self._variables:
            variable = module.variables[name]
            try:
                memory = (ctypes.c_char * variable.size).in_dll(self.host, name)
            except ValueError:
                memory = ctypes.create_string_buffer(variable.initial, max(variable.size, 1))
            with without_modes():
                self._variables[module, name] = torch.frombuffer(memory, dtype=torch.uint8)
        return self._variables[module, name]

    def variables(self) -> Iterator[tuple[str, torch.Tensor]]:
        for module in self._modules:
            for name in (name for name, each in module.variables.items() if each.space in ("global", "const")):
                yield demangled(name), self.variable(module, name)
