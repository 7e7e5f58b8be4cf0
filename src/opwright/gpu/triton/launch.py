"""What takes the place of Triton's launcher."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from opwright._torch import tree_leaves, without_modes
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.device.graphs import capturing
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.device.native import simulated_device
from opwright.gpu.faults import Stopped, Unjudged
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.memory import whole_of
from opwright.gpu.session import Session, Written, current_session
from opwright.gpu.triton.accesses import Descriptor
from opwright.gpu.triton.arithmetic import dtype_of, element_dtype
from opwright.gpu.triton.autotuning import tune
from opwright.gpu.triton.frontend import CompiledLaunch, compile_launch
from opwright.gpu.triton.ir import Module, Operation, Type
from opwright.gpu.triton.lines import report_lines
from opwright.gpu.triton.simulator import Simulator

_REAL_LAUNCH = JITFunction.run
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
#: Beside a real GPU the simulator only checks memory, so it is left out when the arguments have more elements.
_MOST_ELEMENTS_BESIDE_A_GPU = 1 << 20


class _Kernel:
    """What a launch or a warm-up returns. Hosts read its resources to size their grids."""

    n_regs, n_spills, metadata = 32, 0, SimpleNamespace(shared=1024)

    def __init__(self, kernel: Any, kwargs: dict[str, Any]) -> None:
        self._kernel, self._kwargs = kernel, kwargs

    def _init_handles(self) -> None:
        """There is nothing to load."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, stream: Any = None) -> Any:
            given = self._kernel.arg_names[: len(args)]
            return self._kernel[grid](*args, **{key: value for key, value in self._kwargs.items() if key not in given})

        return launch


def _tensor_of(value: Any) -> Any:
    """A descriptor, and a tensor that has been reinterpreted, each wrap their `base`."""
    return value if isinstance(value, torch.Tensor) or not hasattr(value, "base") else _tensor_of(value.base)


def _tensors_of(compiled: CompiledLaunch) -> dict[int, torch.Tensor]:
    """By their positions among the parameters."""
    values = enumerate(_tensor_of(value) for _, value in compiled.parameters)
    return {position: value for position, value in values if isinstance(value, torch.Tensor)}


def _argument(memory: CheckedMemory, name: str, value: Any, kind: Type, *, whole_storage: bool) -> Any:
    if not isinstance(tensor := _tensor_of(value), torch.Tensor):
        if hasattr(value, "data_ptr"):
            dtype = value.dtype if isinstance(value.dtype, torch.dtype) else torch.uint8
            return np.array([memory.space.pointer_at(name, value.data_ptr(), dtype)])
        return np.array([value]).astype(dtype_of(kind))
    if whole_storage:
        start = memory.space.pointer_to(name, whole_of(tensor.untyped_storage(), tensor.dtype))
        return np.array([start + tensor.storage_offset() * tensor.itemsize])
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


def _tf32_products(module: Module) -> list[Operation]:
    dots = (op for op in module.operations if op.name == "tt.dot" and op.types[0].element == "f32")
    return [op for op in dots if op.attribute("inputPrecision") == "tf32"]


def _simulate(
    session: Session, name: str, compiled: CompiledLaunch, grid: tuple[int, ...], *, whole_storages: bool = False
) -> Written:
    memory, module = CheckedMemory(name, grid, session.heap), compiled.module
    kinds = zip(compiled.parameters, module.kernel.argument_types, strict=True)
    simulator = Simulator(module, memory, session.budget)
    try:
        with without_modes():
            simulator.launch([_argument(memory, *pair, kind, whole_storage=whole_storages) for pair, kind in kinds])
    finally:
        if session.coverage:
            session.coverage.launch(name)
        if session.coverage and simulator.reached_new_code and not whole_storages:
            report_lines(session.coverage, module, compiled.sources)
    return {each.storage: each.writer for each in memory.space.allocations.values() if each.writer}


@contextmanager
def reporting_to(kernel: str) -> Iterator[Session]:
    """The open session. A file may launch a kernel outside any, as it is imported, and a constructor may too."""
    if session := current_session():
        with session.launching(kernel):
            yield session
        return
    device = simulated_device()
    try:
        # So does a reference, which runs on the host.
        yield Session(DeviceHeap(device) if device else GuardedHeap(), is_simulated=True, takes_host_tensors=True)
    except Stopped as stopped:
        raise RuntimeError(str(stopped)) from None


def launch_compiled(
    session: Session, kernel: Any, compiled: CompiledLaunch, grid: Any, *, whole_storages: bool = False
) -> None:
    """On the simulated GPU."""
    tensors = _tensors_of(compiled)
    for position, tensor in tensors.items():
        if not (tensor.is_cuda or session.takes_host_tensors or not tensor.data_ptr() or tensor.is_pinned()):
            name = compiled.parameters[position][0]
            raise ValueError(f"Pointer argument {name} (at {position}) cannot be accessed from Triton (cpu tensor?)")
    if not all(sizes := _grid(grid, compiled)):
        return
    simulate = partial(_simulate, name=kernel.__name__, compiled=compiled, grid=sizes, whole_storages=whole_storages)
    with _captured(list(tensors.values()), kernel.__name__, simulate):
        session.launched(kernel.__name__, simulate(session))
    for op in _tf32_products(compiled.module):
        advice = 'It was judged as exact, which `input_precision="ieee"` would make it'
        session.notes[f"the float32 tl.dot at {op.place} will be TF32 on NVIDIA GPUs. {advice}"] = None


@contextmanager
def _captured(tensors: list[torch.Tensor], kernel: str, simulate: Callable[[Session], Written]) -> Iterator[None]:
    """Adds the launch to a CUDA graph, if one is being captured."""
    if (capture := capturing()) is None:
        yield
        return

    def launch_again() -> None:
        with reporting_to(kernel) as session:
            session.launched(kernel, simulate(session))

    with capture.step(tensors) as steps:
        yield
        steps.append(launch_again)


def _given_tensors(args: Sequence[Any], kwargs: Any) -> list[torch.Tensor]:
    return [each for each in map(_tensor_of, tree_leaves((args, kwargs))) if isinstance(each, torch.Tensor)]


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
        session.used_tf32 |= bool(_tf32_products(compiled.module))
        # The real launch refuses a tensor on the host.
        if all(each.is_cuda for each in tensors) and sum(map(torch.numel, tensors)) <= _MOST_ELEMENTS_BESIDE_A_GPU:
            torch.cuda.synchronize()
            written = _simulate(session, kernel.__name__, compiled, _grid(grid, compiled))
    except Unjudged as reason:
        session.notes[f"some accesses of {kernel.__name__} were checked by guard zones alone, as {reason}"] = None
    result = _REAL_LAUNCH(kernel, *args, grid=grid, warmup=False, **kwargs)
    session.launched(kernel.__name__, written)
    return result


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    session = current_session()
    if not _is_simulated(session, args, kwargs):
        if session is None or warmup:
            return _REAL_LAUNCH(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        with session.launching(kernel.__name__):
            return _launch_on_gpu(session, kernel, args, kwargs, grid)
    with reporting_to(kernel.__name__) as session:
        for hook in kernel.pre_run_hooks:
            hook(*args, **kwargs)
        compiled = compile_launch(kernel, args, kwargs)
        if not warmup:
            launch_compiled(session, kernel, compiled, grid)
    return _Kernel(kernel, kwargs)


@cache
def take_over_launches() -> None:
    # Triton's interpreter checks no access, and would take kernels out of our hands.
    os.environ.pop("TRITON_INTERPRET", None)
    triton.knobs.runtime.interpret = False
    JITFunction.run, Autotuner.run = _launch, tune
