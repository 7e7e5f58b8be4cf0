"""Turning a function of tensors into an exported graph, for every backend that starts from `torch.export`."""

from collections.abc import Sequence
from typing import Any

import torch

from opwright.core.backend import TensorFunction, stage


class FunctionModule(torch.nn.Module):
    """Exporters take modules only."""

    def __init__(self, fn: TensorFunction) -> None:
        super().__init__()
        self.fn = fn

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.fn(*tensors)


def capture(fn: TensorFunction, inputs: Sequence[torch.Tensor], *, dynamic: bool = False) -> Any:
    """The `ExportedProgram` of `fn`, not yet decomposed. With `dynamic`, every extent varies unless `fn` fixes it."""
    shapes = (tuple([torch.export.Dim.AUTO] * tensor.ndim for tensor in inputs),) if dynamic else None
    with stage("capture"):
        return torch.export.export(FunctionModule(fn), tuple(inputs), dynamic_shapes=shapes, strict=False)


def capture_source(inputs: str, *, dynamic: bool = False) -> str:
    """Source for repro scripts that does what `capture` does to `f`, and names the result `exported`."""
    shapes = f", dynamic_shapes=(tuple([torch.export.Dim.AUTO] * t.ndim for t in {inputs}),)" if dynamic else ""
    return (
        "class Module(torch.nn.Module):\n"
        "    def forward(self, *tensors, f=f):\n"
        "        return f(*tensors)\n"
        f"exported = torch.export.export(Module(), {inputs}{shapes}, strict=False)\n"
    )
