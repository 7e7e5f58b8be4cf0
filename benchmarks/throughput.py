"""Results a second for the whole catalog on the CPU, at each depth.

python benchmarks/throughput.py [DEPTH[/N] ...] [--keep DIR]

With /N, only every Nth operator is run. The default is `quick standard deep/40`. Failures are not shrunk.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from opwright.catalog import builtin
from opwright.core.store import read_results, read_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depths", nargs="*", default=["quick", "standard", "deep/40"])
    parser.add_argument("--keep", type=Path, help="keep each run in a folder under this one")
    options = parser.parse_args()
    names = sorted(op.name for op in builtin.OPS)
    for wanted in options.depths:
        depth, _, step = wanted.partition("/")
        ops = names[:: int(step or 1)]
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / depth
            selection = ops if step else []
            command = [sys.executable, "-m", "opwright", "run", *selection, "--depth", depth, "--no-shrink"]
            subprocess.run([*command, "--out", folder], capture_output=True)
            seconds, counts = read_run(folder).seconds, Counter(r.status for r in read_results(folder))
        print(
            f"{depth:<9} {len(ops)} operators, {counts.total():,} results in {seconds / 60:.1f} min:"
            f" {counts.total() / seconds:.0f} a second, {counts['inconclusive'] / counts.total():.2%} inconclusive",
            flush=True,
        )


if __name__ == "__main__":
    main()
