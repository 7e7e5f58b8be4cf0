"""Fused optimizer steps and loss scaling. The references follow the algorithms that torch.optim documents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, as_exact
from opwright.catalog.families._lists import list_shapes, tensor_list
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, FINITE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.spec import TensorSpec, literal_spec, shaped
from opwright.judge.bound import pointwise, rounded

_aten: Any = torch.ops.aten
_SQUARES = Domain(low=0, finite=True)
_BETAS = {"usual": (0.9, 0.999), "short": (0.25, 0.5), "none": (0.0, 0.0)}
Arrays = Sequence[Array]


def _descents(
    grads: Arrays, maximize: bool, grad_scale: Any = None, found_inf: Any = None
) -> Iterator[tuple[int, Array]]:
    """Each parameter's position and the gradient to descend. A scaled gradient is left unscaled for the caller."""
    if found_inf is not None and found_inf.item():
        return
    for i, grad in enumerate(grads):
        if grad_scale is not None:
            grad /= grad_scale.item()
        yield i, -grad if maximize else grad


def _decayed(grad: Array, param: Array, weight_decay: float) -> Array:
    return grad + weight_decay * param if weight_decay else grad


def _adam(
    params: Arrays,
    grads: Arrays,
    means: Arrays,
    squares: Arrays,
    peaks: Arrays,
    steps: Arrays,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    decoupled: bool = False,
    **how: Any,
) -> tuple[()]:
    for i, grad in _descents(grads, **how):
        param, step = params[i], steps[i].item()
        if decoupled:
            param *= 1 - lr * weight_decay
        else:
            grad = _decayed(grad, param, weight_decay)
        means[i][...] = beta1 * means[i] + (1 - beta1) * grad
        squares[i][...] = beta2 * squares[i] + (1 - beta2) * grad**2
        if amsgrad:
            peaks[i][...] = np.maximum(peaks[i], squares[i])
        square = (peaks if amsgrad else squares)[i] / (1 - beta2**step)
        param -= lr * means[i] / (1 - beta1**step) / (np.sqrt(square) + eps)
    return ()


def _sgd(
    params: Arrays,
    grads: Arrays,
    velocities: Arrays,
    *,
    weight_decay: float,
    momentum: float,
    lr: float,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **how: Any,
) -> tuple[()]:
    for i, grad in _descents(grads, **how):
        grad = _decayed(grad, params[i], weight_decay)
        if momentum:
            velocities[i][...] = grad if is_first_step else momentum * velocities[i] + (1 - dampening) * grad
            grad = grad + momentum * velocities[i] if nesterov else velocities[i]
        params[i][...] -= lr * grad
    return ()


def _adagrad(
    params: Arrays,
    grads: Arrays,
    sums: Arrays,
    steps: Arrays,
    *,
    lr: float,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    **how: Any,
) -> tuple[()]:
    for i, grad in _descents(grads, **how):
        grad = _decayed(grad, params[i], weight_decay)
        sums[i][...] += grad**2
        params[i][...] -= lr / (1 + (steps[i].item() - 1) * lr_decay) * grad / (np.sqrt(sums[i]) + eps)
    return ()


def _number(name: str, value: Any, dtype: torch.dtype = torch.float32) -> TensorSpec:
    """A setting that is passed as a tensor, so that a device need not wait for it."""
    return OMIT if value is OMIT else as_exact(literal_spec(name, torch.tensor(value, dtype=dtype)))


def _parameters(draw: Draw, grad: Domain = ANY, **state: Domain) -> list[list[TensorSpec]]:
    """The parameters, their gradients and each kind of state.

    Training lays all of them out as the parameter is. One that is assigned or loaded has a layout of its own.
    """
    shapes = list_shapes(draw, "param", FLOATS)
    lists = [tensor_list(draw, "param", shapes, domain=FINITE)]
    apart = draw.option("apart", "grad", *list(state)[:1])
    for name, domain in {"grad": grad, **state}.items():
        first, *following = tensor_list(draw, name, shapes, domain=domain, contiguous=name != apart)
        if name != apart:
            first = replace(first, layout=lists[0][0].layout, only_contiguous=False)
        lists.append([first, *following])
    return lists


def _steps(draw: Draw, count: int) -> list[TensorSpec]:
    """A parameter that has sometimes had no gradient has taken fewer steps than the others."""
    first = draw.choice("step", (3, 1, 1000))
    return [_number(f"step{i}", first + 2 * i) for i in range(count)]


def _shared_options(draw: Draw) -> dict[str, Any]:
    return {
        "lr": draw.choice("lr", (0.5, 1e-3)),
        "weight_decay": draw.choice("weight_decay", (0.0, 0.3)),
        "maximize": draw.choice("maximize", (False, True)),
        "grad_scale": _number("grad_scale", draw.option("grad_scale", 1024.0, 3.0)),
        "found_inf": _number("found_inf", draw.option("found_inf", False, True)),
    }


def _adam_inputs(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    amsgrad = draw.choice("amsgrad", (False, True))
    state = {"mean": FINITE, "square": _SQUARES} | ({"peak": _SQUARES} if amsgrad else {})
    beta1, beta2 = draw.choice("betas", _BETAS)
    # A mean that is interpolated from the nearer end turns an infinite gradient into NaN if that end is the gradient.
    params, grads, means, squares, *peaks = _parameters(draw, ANY if beta1 > 0.5 else FINITE, **state)
    options = {"beta1": beta1, "beta2": beta2, "eps": draw.choice("eps", (1e-8, 0.1)), **_shared_options(draw)}
    steps = _steps(draw, len(params))
    return call(params, grads, means, squares, peaks[0] if amsgrad else [], steps, amsgrad=amsgrad, **options)


def _sgd_inputs(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    momentum, is_first_step = draw.choice("momentum", (0.9, 0.0)), draw.choice("is_first_step", (False, True))
    # Before the first step the velocity is uninitialised, and may hold anything.
    state = {"velocity": ANY if is_first_step else FINITE} if momentum else {}
    params, grads, *velocities = _parameters(draw, **state)
    options = {"dampening": draw.choice("dampening", (0.0, 0.25)), "nesterov": draw.choice("nesterov", (False, True))}
    options |= {"momentum": momentum, "is_first_step": is_first_step, **_shared_options(draw)}
    return call(params, grads, velocities[0] if momentum else [], **options)


def _adagrad_inputs(draw: Draw) -> Call:
    params, grads, sums = _parameters(draw, total=_SQUARES)
    options = {"lr_decay": draw.choice("lr_decay", (0.0, 0.1)), "eps": draw.choice("eps", (1e-10, 0.1))}
    return call(params, grads, sums, _steps(draw, len(params)), **options, **_shared_options(draw))


def _step(op: Any, inputs: Function, numpy: Function, invalid: Mapping[str, Call]) -> OpInfo:
    name = str(op).removeprefix("aten.").removesuffix(".default")
    return OpInfo(op, inputs, numpy=numpy, judge=pointwise, invalid=invalid, name=name)


_PLAIN: dict[str, Any] = {"lr": 0.5, "weight_decay": 0.0, "maximize": False}
_PLAIN_ADAM = _PLAIN | {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_PLAIN_SGD = _PLAIN | {"momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False}
_NO_PEAKS = {
    "amsgrad without its state": call(
        *([shaped(3)] for _ in range(4)), [], [torch.ones(())], amsgrad=True, **_PLAIN_ADAM
    )
}
_NO_VELOCITY = {"momentum without its state": call([shaped(3)], [shaped(3)], [], **_PLAIN_SGD)}
_NO_GRADIENT = {
    "no gradient": call([shaped(3)], [], [shaped(3)], [torch.ones(())], lr_decay=0.0, eps=1e-10, **_PLAIN),
}

OPS = [
    _step(_aten._fused_adam_.default, _adam_inputs, _adam, _NO_PEAKS),
    _step(_aten._fused_adamw_.default, _adam_inputs, partial(_adam, decoupled=True), _NO_PEAKS),
    _step(_aten._fused_sgd_.default, _sgd_inputs, _sgd, _NO_VELOCITY),
    _step(_aten._fused_adagrad_.default, _adagrad_inputs, _adagrad, _NO_GRADIENT),
]


def _unscale(grads: Arrays, found_inf: Array, inverse_scale: Array) -> tuple[()]:
    for grad in grads:
        if not np.isfinite(grad).all():
            found_inf[...] = 1
        grad *= inverse_scale.item()
    return ()


@opinfo(
    _aten._amp_foreach_non_finite_check_and_unscale_.default,
    name="_amp_foreach_non_finite_check_and_unscale_",
    numpy=_unscale,
    judge=rounded,
    invalid={"several scales": call([shaped(3)], torch.zeros(()), torch.ones(3))},
)
def unscale(draw: Draw) -> Call:
    grads = tensor_list(draw, "grad", list_shapes(draw, "grad", FLOATS), domain=EXTREME)
    found_inf = _number("found_inf", draw.choice("found_inf", (False, True)))
    return call(grads, found_inf, _number("inverse_scale", draw.choice("inverse_scale", (0.3, 1.0, 2.0**-16))))


def _update_scale(scale: Array, streak: Array, found_inf: Array, growth: float, backoff: float, interval: int) -> Array:
    """`streak` counts the steps since the scale last changed. A scale never grows to infinity."""
    if found_inf:
        scale *= backoff
        streak[...] = 0
    elif streak + 1 == interval:
        if np.isfinite(np.float32(scale * growth)):
            scale *= growth
        streak[...] = 0
    else:
        streak += 1
    return scale


@opinfo(
    _aten._amp_update_scale_.default,
    name="_amp_update_scale_",
    numpy=_update_scale,
    judge=rounded,
    invalid={"a count in floats": call(torch.ones(()), torch.zeros(()), torch.zeros(()), 2.0, 0.5, 3)},
)
def update_scale(draw: Draw) -> Call:
    dtype = draw.dtype((torch.float32,))
    scale = _number("scale", draw.choice("scale", {"usual": 65536.0, "small": 0.3, "largest": 2.0**127}), dtype)
    interval = draw.choice("interval", (3, 1, 2000))
    streak = _number("streak", interval - draw.integer("steps_left", 1, interval), torch.int32)
    found_inf = _number("found_inf", draw.choice("found_inf", (False, True)))
    return call(
        scale, streak, found_inf, draw.choice("growth", (2.0, 1.1)), draw.choice("backoff", (0.5, 0.9)), interval
    )
