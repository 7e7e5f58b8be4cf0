"""What a worker has loaded, which every handler is given."""

import pkgutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cloudpickle
import torch

from opwright.backends import open_backend
from opwright.core.backend import Backend
from opwright.core.errors import DeviceSpoilt, describe
from opwright.core.heartbeat import Heartbeat
from opwright.core.loading import load_module
from opwright.core.opinfo import OpInfo
from opwright.core.result import Result
from opwright.core.settings import Chunk
from opwright.core.setup import Setup
from opwright.execution.batching import Compiler
from opwright.execution.gpus import simulate_gpu
from opwright.execution.kernel_watch import KernelUse
from opwright.execution.process_state import State, ignore_warnings, set_state, standard_state, undoing_changes
from opwright.inputs.recipe import Recipe
from opwright.sources.loaded import LoadedSource
from opwright.worker.messages import UnloadableObjects


@dataclass
class WorkerContext:
    setup: Setup
    source: LoadedSource
    #: The state of the process that every case starts in.
    state: State
    compiler: Compiler
    heartbeat: Heartbeat
    #: Sends a reply at once, from code that may crash before it could yield one.
    send: Callable[[Any], None]
    #: The last plan, by operator, check and case. The worker that made it usually runs it, and need not draw again.
    planned: dict[tuple[str, str, str], Recipe | None] = field(default_factory=dict)
    #: The chunks whose programs the compiler holds in shared batches.
    compiled_together: set[Chunk] = field(default_factory=set)
    #: The programs whose failure in a batch has been repeated alone, by operator, check, status and cause.
    confirmed: defaultdict[tuple[str, ...], set[object]] = field(default_factory=lambda: defaultdict(set))
    #: An error has left the device unusable, or may have left its memory full.
    is_spoilt: bool = False

    @property
    def backend(self) -> Backend:
        return self.source.backend

    def kernel_use(self, op: OpInfo) -> KernelUse | None:
        """A user's kernels are watched in eager mode. A compiler would trace the watch itself."""
        if self.backend.compiles or torch.device(self.backend.device).type not in ("cpu", "cuda"):
            return None
        return self.source.kernel_use(op)

    @cached_property
    def _spare_gpu(self) -> Backend:
        simulate_gpu(self.setup.gpu)
        return open_backend("cuda")

    def backend_for(self, op: OpInfo) -> Backend:
        """Code that needs a GPU gets the simulated one, if it was to run on the CPU."""
        use = self.kernel_use(op)
        return self._spare_gpu if use and use.need.is_certain and self.source.placement.spare_gpu else self.backend

    def blank(self, op: str, check: str, case: str = "") -> Result:
        """A result for which nothing has to be drawn."""
        return Result(op=op, case=case, check=check, backend=self.setup.backend, dtype="", status="pass")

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
    if setup.simulate:
        simulate_gpu(setup.gpu)
    # Each import may change the state, even the folder in which the next file is looked for.
    for module in setup.imports:
        with undoing_changes():
            load_module(module, "--import")
    with undoing_changes():
        given, own_backend = _unpickle(setup.objects) if setup.objects else (None, None)

    def opened() -> Backend:
        spelling = f"{setup.backend}:{setup.devices[slot % len(setup.devices)]}" if setup.devices else setup.backend
        with undoing_changes():
            return own_backend or open_backend(spelling, slot)

    source: LoadedSource = pkgutil.resolve_name(setup.source.loaded_by)(setup, opened, given)
    heartbeat = heartbeat or Heartbeat()
    compiler = Compiler(source.backend, heartbeat, unrelated=setup.source.is_generated)
    return WorkerContext(setup, source, state, compiler, heartbeat, send)


def _unpickle(objects: bytes) -> Any:
    try:
        return cloudpickle.loads(objects)
    except Exception as error:
        raise UnloadableObjects(describe(error)) from error
