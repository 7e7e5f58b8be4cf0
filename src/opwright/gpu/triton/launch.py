"""What takes the place of Triton's launcher."""

import math
import operator
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from opwright._torch import tree_leaves, without_function_modes
from opwright.gpu.access import Place
from opwright.gpu.device.native import simulated_device
from opwright.gpu.device.sessions import captured, multiprocessors, reporting_to
from opwright.gpu.faults import Unjudged
from opwright.gpu.models import require_grid
from opwright.gpu.session import Session, Written, compiling, current_session
from opwright.gpu.triton.autotuning import tune
from opwright.gpu.triton.frontend import CompiledLaunch, Specialization, compile_launch
from opwright.gpu.triton.hardware import Hardware
from opwright.gpu.triton.llvm import vector_widths
from opwright.gpu.triton.precision import approximations, tf32_products
from opwright.gpu.triton.resources import allocate_scratch, loadable_metadata, resident_programs
from opwright.gpu.triton.running import Launch, tensor_of, tensors_of

_REAL_LAUNCH = JITFunction.run
#: Beside a real GPU the simulator only checks memory, so it is left out when the arguments have more elements.
_MOST_ELEMENTS_BESIDE_A_GPU = 1 << 20


class _Kernel:
    """What a launch returns. It is Triton's compiled kernel, which is made only if someone looks at it."""

    def __init__(self, kernel: Specialization) -> None:
        self._kernel = kernel

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_kernel":
            raise AttributeError(name)
        self._kernel.binary()._init_handles()
        return getattr(self._kernel.binary(), name)

    def __getitem__(self, grid: Any) -> Any:
        return self._kernel.binary()[grid]


def _sizes_of(grid: Any, compiled: CompiledLaunch) -> tuple[int, ...]:
    return (*map(operator.index, grid(compiled.bound) if callable(grid) else grid), 1, 1)[:3]


def _grid(grid: Any, compiled: CompiledLaunch) -> tuple[int, ...]:
    require_grid(sizes := _sizes_of(grid, compiled))
    return sizes


def _numbers_in(compiled: CompiledLaunch) -> set[int]:
    blocks = {size for op in compiled.kernel.module.operations for kind in op.types for size in kind.shape}
    return blocks | {each for each in tree_leaves(compiled.bound) if type(each) is int}


def _hardware(kernel: Specialization, shared: int = 0) -> Hardware:
    reported, real = multiprocessors()
    capacity = resident_programs(kernel, real, shared)

    def vector_width(place: Place) -> int:
        return vector_widths(kernel.binary().asm.get("llir", "")).get(place[1:], 0)

    return Hardware(reported, kernel.target.arch >= 90, 32 * kernel.options.num_warps, capacity, vector_width)


def launch_compiled(
    session: Session, compiled: CompiledLaunch, grid: Any, metadata: Any = None, *, is_generated: bool = False
) -> None:
    """On the simulated GPU. `metadata` is that of Triton's later stages, if they have been run."""
    tensors = tensors_of(compiled)
    for position, tensor in tensors.items():
        if not (tensor.is_cuda or session.takes_host_tensors or not tensor.data_ptr() or tensor.is_pinned()):
            name = compiled.parameters[position][0]
            raise ValueError(f"Pointer argument {name} (at {position}) cannot be accessed from Triton (cpu tensor?)")
    if not all(sizes := _grid(grid, compiled)):
        return
    launch = Launch(compiled, sizes, _hardware(compiled.kernel, metadata.shared if metadata else 0), is_generated)
    if metadata:
        allocate_scratch(metadata, math.prod(sizes))
    if compiled.kernel.options.launch_cooperative_grid and math.prod(sizes) > launch.hardware.capacity:
        raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")
    if session.on_launch:
        session.on_launch(launch.recorded(session.budget))
    with captured(list(tensors.values()), launch.name, launch.simulate):
        session.launched(launch.name, launch.simulate(session))
    for op in tf32_products(compiled.kernel.module):
        advice = 'It was judged as exact, which `input_precision="ieee"` would make it'
        session.notes[f"the float32 tl.dot at {op.place} will be TF32 on NVIDIA GPUs. {advice}"] = None
    for name, place, bits in approximations(compiled.kernel.module):
        session.notes[f"{name} at {place} keeps about {bits} bits on a GPU. It was judged as exact"] = None


def _given_tensors(args: Sequence[Any], kwargs: Any) -> list[torch.Tensor]:
    return [each for each in map(tensor_of, tree_leaves((args, kwargs))) if isinstance(each, torch.Tensor)]


def _is_simulated(session: Session | None, args: Sequence[Any], kwargs: Any) -> bool:
    if session:
        return session.is_simulated
    tensors = _given_tensors(args, kwargs)
    is_on_host = bool(tensors) and all(each.is_cpu and not each.is_pinned() for each in tensors)
    return is_on_host or simulated_device() is not None


def _launch_on_gpu(session: Session, kernel: Any, args: Sequence[Any], kwargs: Any, grid: Any) -> Any:
    """The simulator goes first, on copies, so that a bad access is reported and never made."""
    tensors = _given_tensors(args, kwargs)
    written: Written = dict.fromkeys((each.untyped_storage() for each in tensors), "")
    try:
        compiled = compile_launch(kernel, args, kwargs)
        if session.numbers is not None:
            session.numbers |= _numbers_in(compiled)
        session.used_tf32 |= bool(tf32_products(compiled.kernel.module))
        launch = Launch(compiled, _grid(grid, compiled), _hardware(compiled.kernel))
        if session.on_launch:
            session.on_launch(launch.recorded(session.budget))
        # The real launch refuses a tensor on the host.
        elif all(each.is_cuda for each in tensors) and sum(map(torch.numel, tensors)) <= _MOST_ELEMENTS_BESIDE_A_GPU:
            torch.cuda.synchronize()
            written = launch.simulate(session)
    except Unjudged as reason:
        session.notes[f"some accesses of {kernel.__name__} were checked by guard zones alone, as {reason}"] = None
    # The first launch compiles.
    with compiling():
        result = _REAL_LAUNCH(kernel, *args, grid=grid, warmup=False, **kwargs)
    session.launched(kernel.__name__, written)
    return result


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    session = current_session()
    if not _is_simulated(session, args, kwargs):
        if session is None or warmup:
            return _REAL_LAUNCH(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        with session.launching(kernel.__name__), without_function_modes():
            return _launch_on_gpu(session, kernel, args, kwargs, grid)
    with reporting_to(kernel.__name__) as session, without_function_modes():
        for hook in kernel.pre_run_hooks:
            hook(*args, **kwargs)
        compiled = compile_launch(kernel, args, kwargs)
        if session.sampling and not (session.sampling.runs_programs or warmup):
            session.sampling.grids.append(_sizes_of(grid, compiled))
            return _Kernel(compiled.kernel)
        # The front end's errors come first.
        _ = compiled.kernel.module
        if session.numbers is not None:
            session.numbers |= _numbers_in(compiled)
        if warmup:
            return compiled.kernel.binary()
        is_loaded = not session.takes_host_tensors and not session.is_a_probe
        launch_compiled(session, compiled, grid, loadable_metadata(compiled.kernel) if is_loaded else None)
    return _Kernel(compiled.kernel)


@cache
def take_over_launches() -> None:
    # Triton's interpreter checks no access, and would take kernels out of our hands.
    os.environ.pop("TRITON_INTERPRET", None)
    triton.knobs.runtime.interpret = False
    JITFunction.run, Autotuner.run = _launch, tune
