"""What is under test, and where."""

import logging
from dataclasses import dataclass, field

from opwright.core.flags import flag, flags_of
from opwright.core.source import Source
from opwright.gpu.budget import DEFAULT_SECONDS
from opwright.gpu.models import DEFAULT_GPU


@dataclass(frozen=True)
class Setup:
    """Every worker loads this first."""

    source: Source
    #: Modules to import before anything else, such as a vendor's device plugin.
    imports: tuple[str, ...] = flag("--import", (), repeated=True)
    backend: str = flag("--backend", "cpu")
    seed: int = flag("--seed", 0)
    #: CUDA is the simulated GPU. That is of this model, also where it is simulated without having been asked for.
    simulate: bool = flag("--simulate", False)
    gpu: str = flag("--gpu", DEFAULT_GPU)
    #: The CPU time that simulating one run of the code under test may take.
    simulation_seconds: float = DEFAULT_SECONDS
    #: From Python callers: a cloudpickle of what the source is given, and of a Backend or None.
    objects: bytes | None = None
    batch: bool = True
    #: Workers take these device indices in turn.
    devices: tuple[int, ...] = ()
    #: Let what the code under test prints reach the terminal.
    show_output: bool = False
    #: Workers send the parent their log records of this level and above. The default is the level in force here.
    log_level: int = field(default_factory=logging.getLogger("opwright").getEffectiveLevel)

    @property
    def rerun_flags(self) -> list[str]:
        return [*flags_of(self.source), *flags_of(self)]
