"""Two workers beside one, on this machine and through a Dask cluster on 127.0.0.1. It needs two idle cores.

python benchmarks/scaling.py [OP ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

from opwright.core.store import read_results

OPS = ("a?os*", "a?in*", "atan*", "cos*", "sin*", "exp*", "--check", "values,layout,grad")


def seconds_and_results(*flags: str) -> tuple[float, set]:
    with tempfile.TemporaryDirectory() as folder:
        ops = sys.argv[1:] or OPS
        start = time.perf_counter()
        command = [sys.executable, "-m", "opwright", "run", *ops, "--no-shrink", "--out", folder, *flags]
        subprocess.run(command, capture_output=True, check=False)
        return time.perf_counter() - start, {
            (each.op, each.check, each.case, each.status) for each in read_results(Path(folder))
        }


def on_dask(workers: int) -> tuple[float, set]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
        return seconds_and_results("--scheduler", cluster.scheduler_address)


def main() -> None:
    print("| Where | Results | One worker | Two | Speed-up |")
    seen = []
    for where, run in (("-j", lambda workers: seconds_and_results("-j", str(workers))), ("--scheduler", on_dask)):
        (one, first), (two, second) = run(1), run(2)
        seen += [first, second]
        assert all(each == seen[0] for each in seen), "the results differ"
        print(f"| `{where}` | {len(first):,} | {one:.0f} s | {two:.0f} s | {one / two:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
