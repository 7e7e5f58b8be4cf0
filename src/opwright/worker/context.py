"""What a worker has loaded, which every handler is given."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cloudpickle
import torch

from opwright import catalog
from opwright.backends import open_backend
from opwright.checks._check import load_check
from opwright.core.backend import Backend
from opwright.core.errors import DeviceSpoilt, UsageError, describe
from opwright.core.heartbeat import Heartbeat
from opwright.core.loading import load_attribute, load_module, source_file, split_name
from opwright.core.opinfo import OpInfo
from opwright.core.settings import Chunk, Setup
from opwright.execution.batching import Compiler
from opwright.execution.cuda_on_cpu import Pretence
from opwright.execution.kernel_sources import importing_kernels, kernel_use
from opwright.execution.kernel_watch import KernelUse
from opwright.execution.process_state import State, ignore_warnings, set_state, standard_state, undoing_changes
from opwright.fuzz.programs import programs
from opwright.inputs.recipe import Recipe
from opwright.subjects.subject import Subject, Subjects
from opwright.worker.messages import UnloadableObjects


@dataclass
class WorkerContext:
    setup: Setup
    backend: Backend
    ops: Mapping[str, OpInfo]
    impl: Callable[..., Any] | None
    #: Operators that came from installed packages. They run only when they are named.
    installed: frozenset[str]
    #: The state of the process that every case starts in.
    state: State
    compiler: Compiler
    heartbeat: Heartbeat
    #: Sends a reply at once, from code that may crash before it could yield one.
    send: Callable[[Any], None]
    #: Other names of built-in operators. No glob selects one, as it would repeat what it stands for.
    aliases: frozenset[str] = frozenset()
    #: The last plan, by operator, check and case. The worker that made it usually runs it, and need not draw again.
    planned: dict[tuple[str, str, str], Recipe] = field(default_factory=dict)
    #: The chunks whose programs the compiler holds in shared batches.
    compiled_together: set[Chunk] = field(default_factory=set)
    #: The programs whose failure in a batch has been repeated alone, by operator, check, status and cause.
    confirmed: defaultdict[tuple[str, ...], set[object]] = field(default_factory=lambda: defaultdict(set))
    #: An error has left the device unusable, or may have left its memory full.
    is_spoilt: bool = False
    impl_pretence: Pretence = field(default_factory=Pretence)

    @cached_property
    def _impl_kernels(self) -> KernelUse | None:
        with undoing_changes():
            use = kernel_use(self.impl, self.backend.device, self.impl_pretence)
        return use if use.is_for_gpu or use.pretence.may_begin or use.has_kernel else None

    def kernel_use(self, op: OpInfo) -> KernelUse | None:
        """A user's kernels are watched in eager mode. A compiler would trace the watch itself."""
        if self.backend.compiles or torch.device(self.backend.device).type not in ("cpu", "cuda"):
            return None
        if isinstance(op, Subject):
            return op.space.task.kernel_use
        return None if self.impl is None else self._impl_kernels

    def require_device(self) -> None:
        if self.is_spoilt:
            raise DeviceSpoilt

    def reset_state(self) -> None:
        set_state(self.state)
        ignore_warnings()


def load_context(
    setup: Setup, slot: int = 0, heartbeat: Heartbeat | None = None, send: Callable[[Any], None] = lambda _: None
) -> WorkerContext:
    """`slot` is the worker's number, which picks its device."""
    state = standard_state()
    set_state(state)
    ignore_warnings()
    # Each import may change the state, even the folder in which the next file is looked for.
    for module in setup.imports:
        with undoing_changes():
            load_module(module, "--import")
    with undoing_changes():
        own_ops, impl, backend = _unpickle(setup.objects) if setup.objects else (None, None, None)
    if setup.fuzzes and setup.catalogs:
        # One file may declare both the operators and the compiler that is fuzzed on them.
        catalog.load(setup.catalogs)
    spelling = f"{setup.backend}:{setup.devices[slot % len(setup.devices)]}" if setup.devices else setup.backend
    with undoing_changes():
        backend = backend or open_backend(spelling, slot)
    ops: Mapping[str, OpInfo]
    if setup.fuzzes:
        # Only inputs are moved to a device.
        ops = catalog.by_name([programs(setup.catalogs, setup.seed, has_constants=backend.device == "cpu")])
    elif setup.pairs:
        # It binds its clock as it is imported, which has to be before any candidate can patch that.
        load_check("speed")
        ops = Subjects(setup, own_ops, backend.device)
    else:
        ops = catalog.by_name(own_ops) if own_ops else catalog.load(setup.catalogs)
    installed = frozenset(() if own_ops or setup.catalogs or setup.pairs else (op.name for op in catalog.installed()))
    aliases = {} if own_ops or setup.catalogs or setup.pairs or setup.fuzzes else catalog.aliases(ops)
    ops = {**ops, **aliases} if aliases else ops
    pretence = Pretence()
    if setup.impl:
        with undoing_changes(), importing_kernels(source_file(split_name(setup.impl)[0]), backend.device, pretence):
            impl = load_attribute(setup.impl, "--impl")
        if not callable(impl):
            raise UsageError(f"--impl: {setup.impl} is not a function")
    heartbeat = heartbeat or Heartbeat()
    compiler = Compiler(backend, heartbeat, fuzzes=setup.fuzzes)
    return WorkerContext(
        setup,
        backend,
        ops,
        impl,
        installed,
        state,
        compiler,
        heartbeat,
        send,
        frozenset(aliases),
        impl_pretence=pretence,
    )


def _unpickle(objects: bytes) -> Any:
    try:
        return cloudpickle.loads(objects)
    except Exception as error:
        raise UnloadableObjects(describe(error)) from error
