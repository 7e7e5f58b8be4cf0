"""Streams, events and graphs under the names that `torch.cuda` has for them."""

import itertools
import time
from typing import Any

import torch

from opwright.gpu.device import graphs
from opwright.gpu.device.answers import answer_with

_C: Any = torch._C
_CUDA_TYPE = 1
_pools = itertools.count(1)


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **ids: int) -> "Stream":
        if "stream_id" in ids:
            return super().__new__(cls, ids["stream_id"], 0, _CUDA_TYPE)
        return super().__new__(cls, "cuda", priority=priority)

    priority = 0

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        return super().__new__(cls, stream_id=stream_ptr)


class Event(torch.Event):
    _is_timed: bool
    _time: float | None

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> "Event":
        event = super().__new__(cls, "cuda", enable_timing=enable_timing, blocking=blocking)
        event._is_timed, event._time = enable_timing, None
        return event

    def record(self, stream: Any = None) -> None:
        super().record(stream or torch.cuda.current_stream())
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Any) -> float:
        """PyTorch's own takes no subclass of its events."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1000 * (end_event._time - self._time)

    @property
    def cuda_event(self) -> int:
        return self.event_id


def _current_id() -> int:
    return _C._accelerator_getStream(0).stream_id


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    _C._accelerator_setStream(Stream(stream_id=stream_id))


def install() -> None:
    answer_with(
        {
            "_cuda_getCurrentStream": lambda index: (_current_id(), 0, _CUDA_TYPE),
            "_cuda_getDefaultStream": lambda index: (0, 0, _CUDA_TYPE),
            "_cuda_getStreamFromExternal": lambda pointer, index: (pointer, 0, _CUDA_TYPE),
            "_cuda_getCurrentRawStream": lambda index: _current_id(),
            "_cuda_setStream": _set_stream,
            "_cuda_isCurrentStreamCapturing": lambda: graphs.capturing() is not None,
            "_graph_pool_handle": lambda: (0, next(_pools)),
        }
    )
    for name in ("_cuda_isCurrentStreamCapturing", "_graph_pool_handle"):
        setattr(torch.cuda.graphs, name, getattr(_C, name))
    classes = [(torch.cuda.streams, each) for each in (Stream, ExternalStream, Event)]
    for home, kind in (*classes, (torch.cuda.graphs, graphs.CUDAGraph)):
        setattr(home, kind.__name__, kind)
        setattr(torch.cuda, kind.__name__, kind)
