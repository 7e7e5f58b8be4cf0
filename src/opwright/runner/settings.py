"""The settings that every way in shares, and the one place where they become a run's configuration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opwright.core.errors import UsageError
from opwright.core.limits import check_query_length, checked_seed
from opwright.core.names import depth_name, device_in, gpu_name
from opwright.core.settings import Limits, Policy, Selection, available_cores
from opwright.core.setup import Setup
from opwright.core.shards import Shard
from opwright.core.source import Source
from opwright.gpu.budget import DEFAULT_SECONDS
from opwright.gpu.models import DEFAULT_GPU
from opwright.runner.config import RunConfig


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each is as its flag takes it. docs/command.md says what they mean."""

    backend: str = "cpu"
    simulate: bool = False
    gpu: str = DEFAULT_GPU
    imports: Sequence[str] | None = None
    case: str | None = None
    depth: str = "standard"
    seed: int = 0
    jobs: int | None = None
    devices: str | None = None
    timeout: float | None = None
    memory: float | None = None
    expect: Path | None = None
    update_expectations: bool = False
    allow_fallback: bool = False
    strict: bool = False
    no_batch: bool = False
    no_shrink: bool = False
    out: Path = Path("opwright-results")
    resume: bool = False
    shard: str = "1/1"
    scheduler: str | None = None
    verbose: bool = False

    def config(self, source: Source, selection: Selection, command: Sequence[str] = ()) -> RunConfig:
        """`selection` has what is particular to the source. Only a run with a `command` can be rerun by one."""
        check_query_length(self.case or "", "--case")
        shard, devices = Shard.parse(self.shard), self._device_indices()
        if self.simulate and device_in(self.backend) == "cpu":
            raise UsageError("--simulate stands in for a GPU, so it needs a backend such as cuda or inductor:cuda")
        setup = Setup(
            source,
            tuple(self.imports or ()),
            self.backend,
            checked_seed(self.seed),
            self.simulate,
            gpu_name(self.gpu),
            self.timeout or DEFAULT_SECONDS,
            batch=not self.no_batch,
            devices=devices,
            show_output=self.case is not None,
        )
        return RunConfig(
            setup,
            replace(selection, depth=depth_name(self.depth), case=self.case, shard=shard),
            self._limits(devices),
            self._policy(shard),
            triage=not self.no_shrink,
            command=command,
            rerun_flags=setup.rerun_flags if command else (),
            resume=self.resume,
        )

    def _device_indices(self) -> tuple[int, ...]:
        try:
            return tuple(map(int, self.devices.split(","))) if self.devices is not None else ()
        except ValueError:
            raise UsageError(f"--devices takes indices such as 0,1, not {self.devices!r}") from None

    def _limits(self, devices: Sequence[int]) -> Limits:
        for flag, value in (("--timeout", self.timeout), ("--memory", self.memory)):
            if value is not None and not 0 < value < float("inf"):
                raise UsageError(f"{flag} must be a positive number, not {value:g}")
        memory = int(self.memory * 2**30) if self.memory else None
        return Limits(self.jobs or len(devices) or available_cores(), self.timeout, memory, bool(self.jobs or devices))

    def _policy(self, shard: Shard) -> Policy:
        if self.update_expectations and self.expect is None:
            raise UsageError("--update-expectations needs the file to write: add --expect FILE")
        if self.update_expectations and shard.count > 1:
            raise UsageError("--update-expectations has to see every case of an operator, so it cannot go with --shard")
        return Policy(self.expect, self.update_expectations, self.allow_fallback, self.strict)
