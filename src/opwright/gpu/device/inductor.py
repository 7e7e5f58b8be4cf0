"""The parts of Inductor that need a real GPU, and that decide only how fast its code is."""

from collections.abc import Callable
from typing import Any

from torch._inductor import compile_fx, config
from torch._inductor.runtime.benchmarking import benchmarker


def _without_graph(model: Callable[..., Any], *_: Any, **__: Any) -> Callable[..., Any]:
    return model


def _not_timed(*_: Any, **__: Any) -> float:
    return 1.0


def install() -> None:
    compile_fx.cudagraphify = _without_graph
    vars(benchmarker)["benchmark_gpu"] = _not_timed
    # Its pool of processes would compile each kernel for a real GPU.
    config.compile_threads = 1
