"""What has run where, and what it cost."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_LOCK = threading.Lock()
_OPS: Counter[str] = Counter()
_EVENTS: Counter[str] = Counter()
_SECONDS: defaultdict[str, float] = defaultdict(float)
_KINDS = (
    "compiles",
    "cache hits",
    "executions",
    "transfers to XLA",
    "transfers from XLA",
    "reused buffers",
    "CPU fallbacks",
)

#: Set while `hlo` runs a function only to see its programs. Each program adds its text, and nothing is counted.
listing: ContextVar[list[str] | None] = ContextVar("listing", default=None)


def list_program(lowered: Any) -> None:
    if (texts := listing.get()) is not None:
        texts.append(lowered.as_text(dialect="hlo", debug_info=True))


def events(kind: str) -> int:
    return _EVENTS[kind]


def count_ops(counts: Mapping[str, int]) -> None:
    if listing.get() is None:
        with _LOCK:
            _OPS.update(counts)


def count_event(kind: str, count: int = 1, seconds: float = 0.0) -> None:
    if listing.get() is None:
        with _LOCK:
            _EVENTS[kind] += count
            _SECONDS[kind] += seconds


@contextmanager
def timed(kind: str, count: int = 1) -> Iterator[None]:
    start = time.perf_counter()
    yield
    count_event(kind, count, time.perf_counter() - start)


def counters() -> dict[str, int]:
    """How often each operator has run: as `xla::NAME` in an XLA program, and as `aten::NAME` on the CPU."""
    with _LOCK:
        return dict(sorted(_OPS.items()))


def clear_metrics() -> None:
    """Set every counter and time back to zero. Compiled programs are kept."""
    with _LOCK:
        for each in (_OPS, _EVENTS, _SECONDS):
            each.clear()


def metrics_report() -> str:
    """Compiles, cache hits, executions and transfers with their times, and then the counters."""
    with _LOCK:
        events = [f"{kind:<20}{_EVENTS[kind]:>9}{_SECONDS[kind] * 1e3:>12.1f} ms" for kind in _KINDS]
    return "\n".join([*events, "", *(f"{name:<44}{count:>9}" for name, count in counters().items())]).rstrip()
