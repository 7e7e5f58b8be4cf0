"""The module that `convert` and `load` return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opwright._torch.eager import is_plain_eager
from opwright.quant._passes.lower import lower
from opwright.quant._program import Program, spelt
from opwright.quant._signature import Signature


@dataclass(frozen=True)
class Layer:
    """One call of the model."""

    #: The module that made the call. It is "" for the model's own `forward`.
    name: str
    op: str
    int8: bool
    #: Why it stayed float, or what it was merged into.
    reason: str = ""
    #: The signal-to-noise ratio of its result in decibels, given right inputs. None unless it rounds.
    snr: float | None = None


class QuantizedModule(torch.nn.Module):
    """An int8 model, for inference on the CPU. It is called as the float model was, and records no gradients."""

    def __init__(
        self, program: Program, constants: dict[str, Tensor], signature: Signature, layers: list[Layer]
    ) -> None:
        super().__init__()
        self.eval()
        self._program, self._signature, self._layers = program, signature, layers
        for name, tensor in constants.items():
            self.register_buffer(name, tensor)
        self._direct: Callable[..., list[Any]] | None = None
        self.register_load_state_dict_post_hook(_unpack)

    @property
    def _constants(self) -> dict[str, Tensor]:
        return dict(self.named_buffers(remove_duplicate=False))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        by_name = self._signature.tensors_of(args, kwargs)
        inputs = [by_name[name] for name in self._program.inputs]
        direct = is_plain_eager(*inputs)
        if direct and self._direct is None:
            self._direct = lower(self._program, self._constants, direct=True)
        # A tracer may swap the buffers for stand-ins, so its function is not kept.
        run = self._direct if direct and self._direct else lower(self._program, self._constants)
        # The graph's dtypes are fixed, and autocast would change them.
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return self._signature.result_from(run(*inputs))

    def extra_repr(self) -> str:
        return "\n".join(spelt(step.op) for step in self._program.steps)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights cannot be copied. They are made again at the next call.
        return {**self.__dict__, "_direct": None}


def _unpack(module: QuantizedModule, _: object) -> None:
    module._direct = None
