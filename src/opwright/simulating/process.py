"""Giving one process of a simulated program its GPU, once it imports torch."""

import importlib
import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import wrapt

from opwright.gpu.budget import Budget
from opwright.gpu.coverage import Coverage
from opwright.gpu.faults import KernelFault, Stopped
from opwright.gpu.models import GPUS
from opwright.gpu.tuning import Tuning
from opwright.simulating.request import Request, current_request

if TYPE_CHECKING:
    from opwright.gpu.session import Session


@cache
def request() -> Request:
    """It is read once, since a test may clear the environment."""
    return current_request()


@cache
def coverage() -> Coverage:
    return Coverage(Path(request().folder))


def new_session(configuration: int = 0, seconds: float = math.inf) -> "Session":
    from opwright.gpu.device.heap import DeviceHeap
    from opwright.gpu.device.installing import install
    from opwright.gpu.session import Session

    heap, tuning = DeviceHeap(install(GPUS[request().gpu])), Tuning(configuration, is_always_rehearsed=False)
    return Session(heap, True, tuning, Budget(seconds), coverage(), explains_errors=False)


def note_stop(stopped: Stopped) -> None:
    """Outside any test."""
    if isinstance(stopped, KernelFault):
        coverage().fault(str(stopped))
    else:
        coverage().unjudged(str(stopped))


def _start(_: object) -> None:
    session = new_session()
    session.on_stopped = note_stop
    session.stay_open()


def prepare() -> None:
    request()
    wrapt.register_post_import_hook(_start, "torch")
    # Some programs import Triton first, and ask it for the GPU.
    wrapt.register_post_import_hook(lambda _: importlib.import_module("torch"), "triton")
