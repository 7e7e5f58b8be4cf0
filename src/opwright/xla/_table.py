"""The one table of lowerings, and what a lowering can ask of the program that it is traced into."""

import functools
import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import torch

from opwright._torch import OpOverload, registered_op

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}
_UNDEFINED: dict[str, Callable[..., Any]] = {}
#: Each is called with every overload that a user gives a lowering.
LISTENERS: list[Callable[[Any], None]] = []


def register_lowering(op: Any) -> Callable[[Lowering], Lowering]:
    """Decorates `lowering(out, *args, **kwargs)`, which computes `op` with JAX.

    Tensors arrive as JAX arrays. `out` has the `shape` and `dtype` that torch gives the result, or is a tuple of such
    for several results. What is returned is cast to that dtype. Raise `NotImplementedError` to decline some
    arguments, and that call runs on the CPU.

    Args:
        op: An overload, all overloads of an operator, or a function made by `torch.library.custom_op`.
    """
    found = registered_op(op)
    if found is None:
        raise TypeError(f"a lowering is for an operator of torch.ops or torch.library, and {op!r} is neither")
    overloads = [found] if isinstance(found, OpOverload) else [getattr(found, name) for name in found.overloads()]

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(overloads, lowering))
        for listener, overload in itertools.product(LISTENERS, overloads):
            listener(overload)
        return lowering

    return register


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    """For ATen overloads spelt like "add.Tensor neg". One that torch has not defined is kept for later."""

    def register(lowering: Lowering) -> Lowering:
        _UNDEFINED.update((name, lowering) for name in names.split() if not _registered(name, lowering))
        return lowering

    return register


def _registered(name: str, lowering: Callable[..., Any]) -> bool:
    namespace, _, name = name.rpartition("::")
    base, _, overload = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), base, None)
    if op := getattr(packet, overload or "default", None):
        LOWERINGS[op] = lowering
    return op is not None


def register_newly_defined() -> None:
    """Some operators exist only once a part of torch has been imported, as `prims.fma` does with Inductor."""
    for name in [name for name, lowering in _UNDEFINED.items() if _registered(name, lowering)]:
        del _UNDEFINED[name]


@functools.cache
def jax_dtype(dtype: torch.dtype) -> Any:
    # XLA has no complex32, so such a tensor is widened as it crosses.
    name = str(dtype).removeprefix("torch.").replace("complex32", "complex64")
    if not hasattr(jnp, name):
        raise NotImplementedError(f"XLA has no {name}")
    return jnp.dtype(getattr(jnp, name))


@dataclass(frozen=True)
class Out:
    """What torch says of a result."""

    shape: tuple[int, ...]
    dtype: Any
    #: The call's arguments, with a fake tensor for each array.
    examples: Sequence[Any] = ()


@dataclass
class Trace:
    seed: Any
    draws: int = 0
    #: What to raise for each flag that comes back true.
    faults: list[tuple[type[Exception], str]] = field(default_factory=list)
    flags: list[Any] = field(default_factory=list)


current: ContextVar[Trace] = ContextVar("trace")


def raise_if(is_bad: Any, kind: type[Exception], message: str) -> None:
    """XLA cannot raise, so the program returns a flag, and the error is raised once it has run."""
    trace = current.get()
    trace.faults.append((kind, message))
    trace.flags.append(jnp.any(is_bad))


def random_key() -> Any:
    """Each execution takes a new seed from torch's generator."""
    trace = current.get()
    trace.draws += 1
    return jax.random.fold_in(jax.random.wrap_key_data(trace.seed, impl="threefry2x32"), trace.draws)
