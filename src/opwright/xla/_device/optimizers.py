"""The kernels of fused optimizers and of `GradScaler`, as plain calls. XLA fuses those with the rest of the step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

Tensors = Sequence[Tensor]


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _gradients(
    grads: Tensors, *, maximize: bool, grad_scale: Tensor | None = None, found_inf: Tensor | None = None
) -> Iterator[tuple[int, Tensor]]:
    """Each gradient to descend along, with its position. There is none in a step that overflowed."""
    if found_inf is not None and found_inf.item():
        return
    for k, grad in enumerate(grads):
        if grad_scale is not None:
            grad.div_(grad_scale)
        yield k, -_wide(grad) if maximize else _wide(grad)


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    # A factor may change from step to step without a new compile, and the base of a power may not.
    return 1 - (torch.ones_like(step, dtype=torch.float64) * beta) ** step.double()


def _adam(
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    largest_squares: Tensors,
    steps: Tensors,
    *,
    decoupled: bool,
    lr: float | Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    **scaling: Any,
) -> None:
    for k, given in _gradients(grads, **scaling):
        param, grad = _wide(params[k]), given
        if decoupled:
            param = param * (1 - lr * weight_decay)
        elif weight_decay:
            grad = grad + param * weight_decay
        mean = _wide(means[k]).lerp(grad, 1 - beta1)
        square = _wide(squares[k]) * beta2 + grad * grad * (1 - beta2)
        means[k].copy_(mean)
        squares[k].copy_(square)
        if amsgrad:
            square = square.maximum(_wide(largest_squares[k]))
            largest_squares[k].copy_(square)
        spread = square.sqrt() / _bias_correction(beta2, steps[k]).sqrt().to(param.dtype) + eps
        params[k].copy_(param - mean / _bias_correction(beta1, steps[k]).to(param.dtype) * lr / spread)


def _sgd(
    params: Tensors,
    grads: Tensors,
    velocities: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: float | Tensor,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **scaling: Any,
) -> None:
    for k, given in _gradients(grads, **scaling):
        grad = given + _wide(params[k]) * weight_decay if weight_decay else given
        if momentum:
            velocity = grad if is_first_step else _wide(velocities[k]) * momentum + grad * (1 - dampening)
            velocities[k].copy_(velocity)
            grad = grad + velocity * momentum if nesterov else velocity
        params[k].copy_(_wide(params[k]) - grad * lr)


def _adagrad(
    params: Tensors,
    grads: Tensors,
    sums: Tensors,
    steps: Tensors,
    *,
    lr: float | Tensor,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    **scaling: Any,
) -> None:
    for k, given in _gradients(grads, **scaling):
        grad = given + _wide(params[k]) * weight_decay if weight_decay else given
        total = _wide(sums[k]) + grad * grad
        sums[k].copy_(total)
        decay = 1 + (steps[k].to(grad.dtype) - 1) * lr_decay
        params[k].copy_(_wide(params[k]) - grad * lr / decay / (total.sqrt() + eps))


def _unscale(grads: Tensors, found_inf: Tensor, inverse_scale: Tensor) -> None:
    for grad in grads:
        found_inf.masked_fill_(~grad.isfinite().all(), 1)
        grad.mul_(inverse_scale.reshape(()))


def _update_scale(
    scale: Tensor, good_steps: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    overflowed = found_inf.reshape(()) != 0
    count = torch.where(overflowed, 0, good_steps + 1)
    grown = torch.where((count == interval) & (scale * growth).isfinite(), scale * growth, scale)
    good_steps.copy_(torch.where(count == interval, 0, count))
    return scale.copy_(torch.where(overflowed, scale * backoff, grown))


_FUSED: dict[str, Callable[..., None]] = {
    "_fused_adam_": partial(_adam, decoupled=False),
    "_fused_adamw_": partial(_adam, decoupled=True),
    "_fused_sgd_": _sgd,
    "_fused_adagrad_": _adagrad,
}
OPTIMIZER_KERNELS: dict[str, Callable[..., Any]] = {
    **_FUSED,
    **{f"{name}.tensor_lr": kernel for name, kernel in _FUSED.items()},
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    "_amp_update_scale_": _update_scale,
}
