"""A custom operator, `silu(gate) * up`. Its kernel is in NumPy, which is as opaque to PyTorch as C or CUDA."""

import torch
from scipy.special import expit
from torch import Tensor


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    if gate.shape != up.shape:
        raise ValueError(f"gate is {list(gate.shape)} and up is {list(up.shape)}")
    g, u = (tensor.double().numpy(force=True) for tensor in (gate, up))
    return gate.new_empty(gate.shape).copy_(torch.as_tensor(g * expit(g) * u))


@swiglu.register_fake
def _fake(gate: Tensor, up: Tensor) -> Tensor:
    return gate.new_empty(gate.shape)


def _save_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def _backward(ctx, grad: Tensor) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(grad.dtype, torch.float32)
    gate, up = (tensor.to(wide) for tensor in ctx.saved_tensors)
    on, off = gate.sigmoid(), (-gate).sigmoid()
    return (grad * up * on * (1 + gate * off)).to(grad.dtype), (grad * gate * on).to(grad.dtype)


swiglu.register_autograd(_backward, setup_context=_save_inputs)


@swiglu.register_vmap
def _vmap(info, in_dims, gate: Tensor, up: Tensor) -> tuple[Tensor, int]:
    gate, up = (
        tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip((gate, up), in_dims, strict=True)
    )
    return swiglu(gate, up), 0
