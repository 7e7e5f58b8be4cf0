"""torchax, in its accuracy mode: torch calls become JAX calls, which `jax.jit` compiles."""

from collections.abc import Sequence
from typing import Any

import torch

from opwright.backends._jax import prepare_environment
from opwright.backends._standalone import dense_copies, needing_extra
from opwright.core.backend import Arithmetic, Backend, Compiled, Evidence, TensorFunction, stage
from opwright.core.quoting import quoted

_RESET_AFTER = 100


def import_torchax() -> Any:
    import os

    prepare_environment()
    os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
    import torchax

    torchax.enable_accuracy_mode()
    return torchax


def to_jax(tensors: Any) -> list[Any]:
    return import_torchax().default_env().t2j_copy(dense_copies(tensors))


def in_jax(f: TensorFunction, on_cpu: set[int]) -> Any:
    """`f` as a function of a seed and JAX arrays. `on_cpu` collects the outputs that torch made without JAX."""
    import jax

    torchax = import_torchax()
    env = torchax.default_env()

    def function(seed: Any, *arrays: Any) -> list[Any]:
        with env.override_property(prng=jax.random.key(seed)), env:
            if arrays:
                outputs = f(*env.j2t_iso(arrays))
            else:
                with torch.device("jax"):
                    outputs = f()
            outputs = [
                out.jax() if isinstance(out, (torchax.tensor.Tensor, torchax.view.View)) else out for out in outputs
            ]
        on_cpu.update(k for k, out in enumerate(outputs) if isinstance(out, torch.Tensor))
        return [to_jax([out])[0] if isinstance(out, torch.Tensor) else out for out in outputs]

    return function


def try_jit(function: Any, tensors: Any) -> Any:
    """The function under `jax.jit`, or None if it needs the values of its inputs and so must run call by call."""
    import jax

    jitted = jax.jit(function)
    try:
        jitted.lower(0, *to_jax(tensors))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None
    return jitted


def in_torch(function: Any) -> TensorFunction:
    """A function of JAX arrays as one of tensors, whose gradients are JAX's."""
    import jax

    def to_torch(arrays: Any) -> tuple[torch.Tensor, ...]:
        return tuple(dense_copies(import_torchax().default_env().j2t_copy(list(arrays))))

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: torch.Tensor) -> Any:
            ctx.seed, ctx.arrays = torch.initial_seed() % 2**31, to_jax(tensors)
            return to_torch(function(ctx.seed, *ctx.arrays))

        @staticmethod
        def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
            wanted = [i for i, needed in enumerate(ctx.needs_input_grad) if needed]
            inexact = [k for k, t in enumerate(cotangents) if t.is_floating_point() or t.is_complex()]

            def varying(moved: dict[int, Any]) -> list[Any]:
                outputs = function(ctx.seed, *(moved.get(i, array) for i, array in enumerate(ctx.arrays)))
                return [outputs[k] for k in inexact]

            # JAX's complex gradients are the conjugates of PyTorch's.
            _, pull_back = jax.vjp(varying, {i: ctx.arrays[i] for i in wanted})
            (found,) = pull_back(to_jax([cotangents[k].conj() for k in inexact]))
            return tuple(to_torch([found[i].conj()])[0] if i in found else None for i in range(len(ctx.arrays)))

    return Bridge.apply


class Torchax(Backend):
    capabilities = frozenset({"grad"})
    batch_size = 8
    arithmetic = Arithmetic(flush_to_zero=True)
    packages = ("torchax", "jax", "jaxlib")

    def __init__(self) -> None:
        with needing_extra("torchax", "torchax"):
            self._torchax = import_torchax()
        self._compiled = 0

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        self._compiled += 1
        on_cpu: set[int] = set()
        function = in_jax(fn, on_cpu)
        with stage("lowering"):
            jitted = try_jit(function, inputs)
        return Compiled(in_torch(jitted or function), Evidence(native=True if jitted and not on_cpu else None))

    def refuses(self, error: BaseException) -> bool:
        return isinstance(error, self._torchax.tensor.OperatorNotFound) or super().refuses(error)

    def script(self, inputs: str, dynamic: bool) -> str:
        return (
            quoted(import_torchax, dense_copies, to_jax, in_jax, try_jit, in_torch)
            + f"import_torchax()\nfunction = in_jax(f, set())\nf = in_torch(try_jit(function, {inputs}) or function)"
        )

    def describe(self) -> dict[str, str]:
        import jax

        return {"device": "jax", "device_name": jax.devices()[0].device_kind}

    def reset(self) -> None:
        import jax

        # JAX's own functions are slow to trace again, so its caches are kept for a while.
        if self._compiled >= _RESET_AFTER:
            self._compiled = 0
            jax.clear_caches()
