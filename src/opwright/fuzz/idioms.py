"""What compilers look for in order to fuse or simplify it, written as people write it.

Each gives its arguments' shapes, with a letter for each extent. `variations.py` turns them into near misses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Idiom:
    function: Callable[..., Any]
    shapes: tuple[str, ...]


IDIOMS: list[Idiom] = []


def _idiom(*shapes: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: IDIOMS.append(Idiom(function, shapes))


@_idiom("bmk", "nk", "n")
def _dense_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias))


@_idiom("mk", "kn", "n")
def _product_with_bias(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.relu(x @ weight + bias)


@_idiom("mk", "nk", "n")
def _scaled_product(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x * 0.5, weight.transpose(0, 1)) * 2.0


@_idiom("mk", "kn", "mj", "jn")
def _sum_of_products(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return a @ b + c @ d


@_idiom("bmk", "nk", "nk")
def _gated_layer(x: Tensor, gate: Tensor, weight: Tensor) -> Tensor:
    return F.silu(F.linear(x, gate)) * F.linear(x, weight)


@_idiom("bchw", "oc33", "o", "o", "o", "o")
def _convolution_with_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, gain: Tensor) -> Tensor:
    return F.relu(F.batch_norm(F.conv2d(x, weight, bias, padding=1), mean, var.abs() + 0.5, gain, bias, eps=1e-3))


@_idiom("bchw", "cc11", "c")
def _convolution_with_residual(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.hardtanh(F.conv2d(x, weight, bias) + x, 0.0, 6.0)


@_idiom("bchw", "cc33")
def _residual_block(x: Tensor, weight: Tensor) -> Tensor:
    x = torch.relu(x)
    return torch.relu(x + F.conv2d(x, weight, padding=1))


@_idiom("bchw", "oc33", "o11")
def _convolution_with_scale(x: Tensor, weight: Tensor, gain: Tensor) -> Tensor:
    return F.conv2d(x, weight) * gain + gain


@_idiom("bchw", "oc33")
def _padded_convolution(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(F.pad(x, (1, 1, 1, 1), value=0.0), weight)


@_idiom("bchw")
def _padded_max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(F.pad(x, (1, 1, 1, 1), value=0.0), 3, 2)


@_idiom("bchw")
def _padded_average_pool(x: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(x, (1, 1, 1, 1), value=0.0), 3, 1)


@_idiom("bmk", "bmk", "k", "k")
def _residual_with_norm(x: Tensor, skip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x + skip, x.shape[-1:], weight, bias, 1e-5)


@_idiom("bmk", "k", "k")
def _layer_norm_by_hand(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * weight + bias


@_idiom("bmk", "k")
def _rms_norm_by_hand(x: Tensor, weight: Tensor) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


@_idiom("bnsd", "bntd", "bntd")
def _attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return (query @ key.transpose(-2, -1) / 2.0).softmax(-1) @ value


@_idiom("bnsd", "bntd", "bntd", "st")
def _masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    return (query @ key.transpose(-2, -1) * 0.5 + mask).softmax(-1) @ value


@_idiom("bsnd", "btnd", "btnd")
def _attention_with_heads(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    query, key, value = (each.permute(0, 2, 1, 3) for each in (query, key, value))
    return (query @ key.transpose(-2, -1) / 2.0).softmax(-1) @ value


@_idiom("bmk")
def _softmax_by_hand(x: Tensor) -> Tensor:
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


@_idiom("bmk")
def _log_of_softmax(x: Tensor) -> Tensor:
    return (x * 0.5).softmax(-1).log()


@_idiom("mk")
def _gelu_by_hand(x: Tensor) -> Tensor:
    return x * 0.5 * (torch.erf(x / 2**0.5) + 1.0)


@_idiom("mk")
def _gates_by_hand(x: Tensor) -> tuple[Tensor, Tensor]:
    return x * torch.sigmoid(x), x * (x + 3.0).clamp(0.0, 6.0) / 6.0


@_idiom("mk")
def _nested_clamps(x: Tensor) -> Tensor:
    return torch.relu(x).clamp(0.25, 1.0)


@_idiom("mk", "mk")
def _inverse_operations(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return (x + y) - y, (x / 3.0) * 3.0


@_idiom("mk")
def _inverse_functions(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.exp().log(), x.pow(2).sqrt()


@_idiom("mk", "mk", "mk")
def _common_factor(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return x * y + x * z


@_idiom("mk")
def _neutral_elements(x: Tensor) -> Tensor:
    return (x * torch.ones_like(x) + torch.zeros_like(x)) / 1.0 - 0.0


@_idiom("bmk")
def _scale_before_reduction(x: Tensor) -> tuple[Tensor, Tensor]:
    return (x * 2.0).amax(1), torch.relu(x * 0.5).sum(2).sum(1)


@_idiom("bmk")
def _inverse_moves(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.transpose(0, 1).transpose(0, 1) + 1.0, x.flip(1).flip(1)


@_idiom("mhw")
def _split_and_join(x: Tensor) -> Tensor:
    return torch.cat(x.chunk(2, 1), 1) + 1.0


@_idiom("mk", "mk")
def _join_and_slice(x: Tensor, y: Tensor) -> Tensor:
    return torch.cat([torch.cat([x, y], 0).narrow(0, 0, len(x)), y], 0)


@_idiom("mk", "mk")
def _selection(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x > y, x, y * 0.25)
