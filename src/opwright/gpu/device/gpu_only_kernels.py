"""The ATen operators that PyTorch calls on a GPU alone, and for which the CPU therefore has no kernel."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opwright.gpu.device.flash_attention import flash_dot_product, flash_forward

#: Its kernels last as long as it does.
_libraries: list[torch.library.Library] = []


def _in_float(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For the overloads of products that take an `out_dtype`."""

    def kernel(*arguments: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
        *operands, dtype = arguments
        result = product(*(each.float() for each in operands), **factors).to(dtype)
        return result if out is None else out.resize_as_(result).copy_(result)

    return kernel


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    i, f, g, o = (_biased(of_input, input_bias) + _biased(of_hidden, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(
    d_hidden: Tensor | None, d_cell: Tensor | None, old_cell: Tensor, cell: Tensor, gates: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    (i, f, g, o), squashed = gates.chunk(4, 1), cell.tanh()
    d_hidden = torch.zeros_like(cell) if d_hidden is None else d_hidden
    d_cell = _biased(d_hidden * o * (1 - squashed**2), d_cell)
    parts = [d_cell * g * i * (1 - i), d_cell * old_cell * f * (1 - f), d_cell * i * (1 - g**2)]
    d_gates = torch.cat([*parts, d_hidden * squashed * o * (1 - o)], 1)
    return d_gates, d_cell * f, d_gates.sum(0) if has_bias else None


def _gru_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    input_r, input_z, input_n = _biased(of_input, input_bias).chunk(3, 1)
    hidden_r, hidden_z, hidden_n = _biased(of_hidden, hidden_bias).chunk(3, 1)
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    return n + z * (hidden - n), torch.cat([r, z, n, hidden, hidden_n], 1)


def _gru_cell_backward(d_out: Tensor, saved: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    r, z, n, hidden, hidden_n = saved.chunk(5, 1)
    d_n = d_out * (1 - z) * (1 - n**2)
    d_r, d_z = d_n * hidden_n * r * (1 - r), d_out * (hidden - n) * z * (1 - z)
    d_input, d_hidden = torch.cat([d_r, d_z, d_n], 1), torch.cat([d_r, d_z, d_n * r], 1)
    biases = (d_input.sum(0), d_hidden.sum(0)) if has_bias else (None, None)
    return d_input, d_hidden, d_out * z, *biases


def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> tuple[Tensor, Tensor]:
    """torch 2.9 has no decomposition of it."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = wide.square().mean(list(range(-len(shape), 0)), keepdim=True)
    inverse = (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    normalized = wide * inverse
    return (normalized if weight is None else normalized * weight).to(x.dtype).contiguous(), inverse


def _decomposed(name: str) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        from torch._decomp import decompositions

        return getattr(decompositions, name)(*args, **kwargs)

    return kernel


def install() -> None:
    kernels: dict[str, Any] = {
        "_flash_attention_forward": flash_forward,
        "_scaled_dot_product_flash_attention": flash_dot_product,
        "_thnn_fused_lstm_cell": _lstm_cell,
        "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
        "_thnn_fused_gru_cell": _gru_cell,
        "_thnn_fused_gru_cell_backward": _gru_cell_backward,
        "_fused_rms_norm": _rms_norm,
        "_fused_rms_norm_backward": _decomposed("_fused_rms_norm_backward"),
    }
    for question in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
        if hasattr(torch.ops.aten, question):
            kernels |= dict.fromkeys((question, f"{question}.Tensor"), lambda *_: False)
    for product in (torch.mm, torch.bmm, torch.addmm, torch.baddbmm):
        kernels |= {f"{product.__name__}.{overload}": _in_float(product) for overload in ("dtype", "dtype_out")}
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    # Replacing a kernel warns.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, kernel in kernels.items():
            library.impl(name, kernel, "CUDA", allow_override=True)
    # Users' libraries may replace these in turn, as they may PyTorch's own.
    torch.library._impls.difference_update(library._op_impls)
