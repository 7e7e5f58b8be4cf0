"""Padding. A negative amount cuts elements off."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from opwright.xla._lowerings._shared import Array, Ints, cast, pulled_back
from opwright.xla._table import Out, lowers


def _sides(padding: Ints, rank: int) -> list[tuple[int, int]]:
    """PyTorch lists the last dimension first."""
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


@lowers("constant_pad_nd")
def _constant_pad(out: Out, x: Array, pad: Ints, value: Any = 0) -> Array:
    return lax.pad(x, cast(value, x.dtype), [(*pair, 0) for pair in _sides(pad, x.ndim)])


def _extended(mode: str, padding: Ints, x: Array) -> Array:
    sides = _sides(padding, x.ndim)
    # Cutting comes last, since the other side may be made from elements that are cut.
    grown = jnp.pad(x, [(max(before, 0), max(after, 0)) for before, after in sides], mode)
    return lax.pad(grown, jnp.zeros((), x.dtype), [(min(before, 0), min(after, 0), 0) for before, after in sides])


def _backward(mode: str) -> Callable[..., Array]:
    return lambda out, gradient, x, padding: pulled_back(partial(_extended, mode, padding), out, gradient)


for _name, _mode in (("replication", "edge"), ("reflection", "reflect")):
    _names = [f"{_name}_pad{count}d" for count in (1, 2, 3)]
    lowers(" ".join(_names))(lambda out, x, padding, mode=_mode: _extended(mode, padding, x))
    lowers(" ".join(f"{name}_backward" for name in _names))(_backward(_mode))
