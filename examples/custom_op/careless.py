"""A custom operator whose fake kernel promises other strides than its real one gives."""

import torch
import torch.nn.functional as F

from opwright import call, opinfo


@torch.library.custom_op("example::careless_swiglu", mutates_args=())
def careless_swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return (F.silu(gate) * up).contiguous()


@careless_swiglu.register_fake
def _(gate, up):
    return torch.empty_like(gate)


@opinfo(careless_swiglu, reference=lambda gate, up: F.silu(gate) * up)
def declaration(draw):
    gate = draw.tensor("gate")
    return call(gate, draw.tensor("up", gate.shape))
