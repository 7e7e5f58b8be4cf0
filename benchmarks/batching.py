"""What batching saves, beside one compile for each case, and whether a worker's memory stays bounded.

python benchmarks/batching.py [BACKEND ...] [mixed|plain|memory ...]

Each side runs in a new process with empty caches, after one warm-up compile of another operator. Compiling every
case alone takes too long, so that side runs an evenly spaced sample, on which the verdicts are compared too.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import psutil

from opwright.core.settings import Chunk, Selection, Setup
from opwright.worker.messages import ListOps, Plan, RunCases

BACKENDS = ("onnxruntime", "export", "inductor")
#: Each failure is compiled again alone, so the saving depends on how much of an operator a backend gets wrong.
OPS = {"mixed": ("softmax", "add", "mean"), "plain": ("mul", "sigmoid", "transpose")}
SELECTION = Selection(dtypes=("float32", "float64"))
SAMPLE = 24
MEMORY_CASES = 10_000


def started(backend: str):
    from opwright.worker.context import load_context
    from opwright.worker.handlers import handle
    from opwright.worker.startup import prepare_process

    prepare_process()
    context = load_context(Setup(backend=backend))
    ask = partial(handle, context)
    list(ask(RunCases(Chunk("tanh", "values", ("dtype=float32,x=67",)))))
    return ask


def planned(ask, ops) -> Iterator[Chunk]:
    return (chunk for op in ops for chunk in list(ask(Plan(op, "values", SELECTION))))


def timed(backend: str, ops: str, batch: bool) -> tuple[float, dict[tuple[str, str], str]]:
    """Seconds for each case, and each case's status."""
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        ask = started(backend)
        chunks = list(planned(ask, OPS[ops]))
        if not batch:
            singles = [replace(chunk, cases=(case,)) for chunk in chunks for case in chunk.cases]
            chunks = singles[:: len(singles) // SAMPLE]
        before = time.perf_counter()
        statuses = {(r.op, r.case): r.status for chunk in chunks for r in ask(RunCases(chunk, batch))}
        return (time.perf_counter() - before) / len(statuses), statuses


def memory(backend: str) -> str:
    ask, marks, count = started(backend), [], 0
    for chunk in planned(ask, [op.name for op in ask(ListOps(Selection())) if op.name.startswith("aten.")]):
        count += sum(1 for _ in ask(RunCases(chunk, batch=True)))
        if count >= (len(marks) + 1) * MEMORY_CASES / 5:
            marks.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB at {count:,}")
        if count >= MEMORY_CASES:
            break
    return ", ".join(marks)


def in_new_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def saving(backend: str, ops: str) -> str:
    (batched, statuses), (alone, sampled) = (in_new_process(timed, backend, ops, batch) for batch in (True, False))
    agree = sum(statuses[case] == status for case, status in sampled.items())
    confirmed = sum(status not in ("pass", "inconclusive") for status in statuses.values())
    return (
        f"{batched * 1e3:.1f} ms a case over {len(statuses):,} ({confirmed} confirmed alone), against"
        f" {alone * 1e3:.0f} ms: {alone / batched:.1f}x. The verdicts agree on {agree} of {len(sampled)}"
    )


def main() -> None:
    parts = [word for word in sys.argv[1:] if word in (*OPS, "memory")]
    for backend in [word for word in sys.argv[1:] if word not in parts] or BACKENDS:
        for part in parts or OPS:
            found = in_new_process(memory, backend) if part == "memory" else saving(backend, part)
            print(f"{backend:<12} {part:<7} {found}", flush=True)


if __name__ == "__main__":
    main()
