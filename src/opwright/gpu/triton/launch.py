"""What takes the place of Triton's launcher, autotuner and driver."""

import copy
import math
import operator
import os
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from opwright._torch import without_modes
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.device.pretence import PROPERTIES
from opwright.gpu.faults import Stopped, Unjudged
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.session import Session, Written, current_session
from opwright.gpu.triton.accesses import Descriptor
from opwright.gpu.triton.arithmetic import dtype_of, element_dtype
from opwright.gpu.triton.frontend import TARGET, CompiledLaunch, compile_launch
from opwright.gpu.triton.ir import Type
from opwright.gpu.triton.simulator import Simulator

_REAL_LAUNCH, _REAL_TUNING = JITFunction.run, Autotuner.run
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
#: Beside a real GPU the simulator only checks memory, so it is left out when the arguments have more elements.
_MOST_ELEMENTS_BESIDE_A_GPU = 1 << 20


class _Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda _: {
            "multiprocessor_count": PROPERTIES.multi_processor_count,
            "max_shared_mem": PROPERTIES.shared_memory_per_block_optin,
            "max_num_regs": PROPERTIES.regs_per_multiprocessor,
            "warpSize": PROPERTIES.warp_size,
        }
    )

    def get_current_target(self) -> Any:
        return TARGET

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_current_device(self, *_: Any) -> int:
        return 0

    get_current_stream = get_current_device


class _Kernel:
    """What a launch or a warm-up returns. Hosts read its resources to size their grids."""

    n_regs, n_spills, metadata = 32, 0, SimpleNamespace(shared=1024)

    def __init__(self, kernel: Any, kwargs: dict[str, Any]) -> None:
        self._kernel, self._kwargs = kernel, kwargs

    def _init_handles(self) -> None:
        """There is nothing to load."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any) -> Any:
            given = self._kernel.arg_names[: len(args)]
            return self._kernel[grid](*args, **{key: value for key, value in self._kwargs.items() if key not in given})

        return launch


def _tensor_of(value: Any) -> Any:
    """A descriptor, and a tensor that has been reinterpreted, each wrap their `base`."""
    return value if isinstance(value, torch.Tensor) or not hasattr(value, "base") else _tensor_of(value.base)


def _argument(memory: CheckedMemory, name: str, value: Any, kind: Type) -> Any:
    if not isinstance(tensor := _tensor_of(value), torch.Tensor):
        return np.array([value]).astype(dtype_of(kind))
    pointer = np.array([memory.space.pointer_to(name, tensor)])
    if not hasattr(value, "block_shape"):
        return pointer
    shape, strides = ([np.array([each]) for each in extents] for extents in (value.shape, value.strides))
    padding = np.full(1, np.nan if value.padding == "nan" else 0, element_dtype(kind.element))
    return Descriptor(pointer, shape, strides, tuple(value.block_shape), padding)


def _grid(grid: Any, compiled: CompiledLaunch) -> tuple[int, ...]:
    sizes = (*map(operator.index, grid(compiled.bound) if callable(grid) else grid), 1, 1)[:3]
    if any(not 0 <= size <= most for size, most in zip(sizes, _LARGEST_GRID, strict=True)):
        raise RuntimeError(f"CUDA refuses the grid {sizes}, whose limits are {_LARGEST_GRID}")
    return sizes


def _simulate(session: Session, kernel: Any, compiled: CompiledLaunch, grid: tuple[int, ...]) -> Written:
    memory, module = CheckedMemory(kernel.__name__, grid, session.heap), compiled.module
    kinds = zip(compiled.parameters, module.kernel.argument_types, strict=True)
    with without_modes():
        arguments = [_argument(memory, name, value, kind) for (name, value), kind in kinds]
        Simulator(module, memory, session.budget).launch(arguments)
    for op in module.operations:
        if op.name == "tt.dot" and op.attribute("inputPrecision") == "tf32" and op.types[0].element == "f32":
            advice = 'It was judged as exact, which `input_precision="ieee"` would make it'
            session.notes[f"the float32 tl.dot at {op.place} will be TF32 on NVIDIA GPUs. {advice}"] = None
    return {each.storage: each.writer for each in memory.space.allocations.values() if each.writer}


def _launch_simulated(session: Session, kernel: Any, args: Any, kwargs: Any, grid: Any, warmup: bool) -> Any:
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    compiled = compile_launch(kernel, args, kwargs)
    if not warmup and all(sizes := _grid(grid, compiled)):
        session.launched(kernel.__name__, _simulate(session, kernel, compiled, sizes))
    return _Kernel(kernel, kwargs)


def _launch_on_gpu(session: Session, kernel: Any, args: Any, kwargs: Any, grid: Any, warmup: bool) -> Any:
    """The simulator goes first, on copies, so that a bad access is reported and never made."""
    given = map(_tensor_of, (*args, *kwargs.values()))
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    written: Written = dict.fromkeys((each.untyped_storage() for each in tensors), kernel.__name__)
    if not warmup and sum(each.numel() for each in tensors) <= _MOST_ELEMENTS_BESIDE_A_GPU:
        torch.cuda.synchronize()
        try:
            compiled = compile_launch(kernel, args, kwargs)
            written = _simulate(session, kernel, compiled, _grid(grid, compiled))
        except Unjudged as reason:
            session.notes[f"some accesses of {kernel.__name__} were checked by guard zones alone, as {reason}"] = None
    result = _REAL_LAUNCH(kernel, *args, grid=grid, warmup=warmup, **{"default_dot_input_precision": "ieee", **kwargs})
    if not warmup:
        session.launched(kernel.__name__, written)
    return result


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    if session := current_session():
        with session.launching(kernel.__name__):
            return (_launch_simulated if session.is_simulated else _launch_on_gpu)(
                session, kernel, args, kwargs, grid, warmup
            )
    if any(getattr(each, "is_cuda", False) for each in (*args, *kwargs.values())):
        return _REAL_LAUNCH(kernel, *args, grid=grid, warmup=warmup, **kwargs)
    # A file may launch a kernel as it is imported, and a constructor may too.
    try:
        return _launch_simulated(Session(GuardedHeap(), is_simulated=True), kernel, args, kwargs, grid, warmup)
    except Stopped as stopped:
        raise RuntimeError(str(stopped)) from None


def _run_once(call: Callable[[], None], **_: Any) -> list[float]:
    call()
    return [0.0]


def _tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch with the configuration that the session asks for, where a GPU would take the fastest."""
    session = current_session()
    if len(tuner.configs) < 2 or (session is None and not isinstance(triton.runtime.driver.active, _Driver)):
        return _REAL_TUNING(tuner, *args, **kwargs)
    session, tuner.nargs = (
        session or Session(GuardedHeap(), is_simulated=True),
        dict(zip(tuner.arg_names, args, strict=False)),
    )
    configs = list(tuner.prune_configs(kwargs))
    first = session.tuning.choose(len(configs))
    for config in [*configs[first:], *configs[:first]]:
        single = copy.copy(tuner)
        single.configs, single.do_bench, tuner.best_config = [config], _run_once, config
        session.tuning.chosen[tuner.base_fn.__name__] = str(config.kwargs)
        try:
            if len(configs) > 1 and not first:
                # Tuning runs a kernel on the caller's tensors, so one that accumulates needs `reset_to_zero`.
                if math.isinf(single._bench(*args, config=config, **kwargs)[0]):
                    continue
                single.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()}, reset_only=True)
            return _REAL_TUNING(single, *args, **kwargs)
        except (CompileTimeAssertionFailure, triton.OutOfResources):
            continue  # Tuning passes over these too.
    return _REAL_TUNING(single, *args, **kwargs)


@cache
def take_over_launches() -> None:
    # Triton's interpreter checks no access, and would take kernels out of our hands.
    os.environ.pop("TRITON_INTERPRET", None)
    triton.knobs.runtime.interpret = False
    JITFunction.run, Autotuner.run = _launch, _tune


@cache
def stand_in_for_the_driver() -> None:
    triton.runtime.driver.set_active(_Driver())
    triton.testing.do_bench = _run_once_for_timing


def _run_once_for_timing(call: Callable[[], None], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """Files often time their kernels as they are imported."""
    call()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0
