"""The module that `convert` and `load` return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opwright.quant._passes.lower import lower
from opwright.quant._program import Program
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
        self._run: Callable[..., list[Any]] | None = None
        self.register_load_state_dict_post_hook(_unpack)

    @property
    def _constants(self) -> dict[str, Tensor]:
        return dict(self.named_buffers(remove_duplicate=False))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = self._signature.tensors_of(args, kwargs)
        self._run = self._run or lower(self._program, self._constants)
        # The graph's dtypes are fixed, and autocast would change them.
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            outputs = self._run(*[inputs[name] for name in self._program.inputs])
        return self._signature.result_from(outputs)

    def extra_repr(self) -> str:
        names = (step.op.removesuffix(".default").replace(".", "::", 1) for step in self._program.steps)
        return "\n".join(names)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights cannot be copied. They are made again at the next call.
        return {**self.__dict__, "_run": None}


def _unpack(module: QuantizedModule, _: object) -> None:
    module._run = None
