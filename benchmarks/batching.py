"""What batching saves on a whole command, and whether a worker's memory stays bounded.

python benchmarks/batching.py [BACKEND ...] [--memory]

Each command has one worker and empty caches. The verdicts of the two are compared.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from opwright.core.settings import Chunk, Selection
from opwright.core.setup import Setup
from opwright.sources.operators.source import Operators
from opwright.worker.messages import ListOps, Plan, RunCases

BACKENDS = ("onnxruntime", "export", "inductor")
ELEMENTWISE = ("abs", "neg", "exp", "sin", "cos", "tanh", "sigmoid", "relu", "sqrt", "floor", "ceil", "square")
SHAPE = ("transpose", "permute", "reshape", "flatten", "unsqueeze", "expand", "narrow", "select", "t", "clone")
OPS = (*ELEMENTWISE, "mul", "sub", *SHAPE)
COMMAND = ("run", *OPS, "--check", "values", "--dtype", "float32", "--depth", "quick", "--no-shrink", "-j", "1")
SELECTION = Selection(dtypes=("float32", "float64"))
MEMORY_CASES = 10_000


def timed(backend: str, *flags: str) -> tuple[float, dict[tuple[str, str], str]]:
    """The command's seconds, and each case's status."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "opwright", *COMMAND, "--backend", backend, "--out", f"{folder}/run", *flags]
        before = time.perf_counter()
        subprocess.run(command, env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": folder}, capture_output=True, check=False)
        seconds = time.perf_counter() - before
        results = map(json.loads, Path(folder, "run", "results.jsonl").read_text(encoding="utf-8").splitlines())
        return seconds, {(result["op"], result["case"]): result["status"] for result in results}


def saving(backend: str) -> str:
    (batched, statuses), (alone, single) = timed(backend), timed(backend, "--no-batch")
    agree = sum(single[case] == status for case, status in statuses.items())
    return f"{batched:.1f} s against {alone:.1f} s: {alone / batched:.1f}x. {agree} of {len(statuses)} verdicts agree"


def started(backend: str):
    from opwright.worker.context import load_context
    from opwright.worker.handlers import handle
    from opwright.worker.startup import prepare_process

    prepare_process()
    context = load_context(Setup(Operators(), backend=backend))
    ask = partial(handle, context)
    list(ask(RunCases(Chunk("tanh", "values", ("dtype=float32,x=67",)))))
    return ask


def planned(ask, ops) -> Iterator[Chunk]:
    return (chunk for op in ops for chunk in list(ask(Plan(op, "values", SELECTION))))


def memory(backend: str) -> str:
    ask, marks, count = started(backend), [], 0
    for chunk in planned(ask, [op.name for op in ask(ListOps(Selection())) if op.name.startswith("aten.")]):
        count += sum(1 for _ in ask(RunCases(chunk, batch=True)))
        if count >= (len(marks) + 1) * MEMORY_CASES / 5:
            marks.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB at {count:,}")
        if count >= MEMORY_CASES:
            break
    return ", ".join(marks)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("backends", nargs="*", default=BACKENDS)
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    for backend in arguments.backends:
        print(f"{backend:<12} {(memory if arguments.memory else saving)(backend)}", flush=True)


if __name__ == "__main__":
    main()
