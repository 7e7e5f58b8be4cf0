"""Results a second for the whole catalog on the CPU, at each depth.

python benchmarks/throughput.py [DEPTH[/N] ...]

With /N, only every Nth operator is run. The default is `quick standard deep/40`. Failures are not shrunk.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from opwright import catalog
from opwright.core.store import read_results, read_run


def main() -> None:
    names = sorted(catalog.load())
    for wanted in sys.argv[1:] or ("quick", "standard", "deep/40"):
        depth, _, step = wanted.partition("/")
        ops = names[:: int(step or 1)]
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "opwright", "run", *ops * bool(step), "--depth", depth, "--no-shrink"]
            subprocess.run([*command, "--out", folder], capture_output=True)
            seconds, counts = read_run(Path(folder)).seconds, Counter(r.status for r in read_results(Path(folder)))
        print(
            f"{depth:<9} {len(ops)} operators, {counts.total():,} results in {seconds / 60:.1f} min:"
            f" {counts.total() / seconds:.0f} a second, {counts['inconclusive'] / counts.total():.2%} inconclusive",
            flush=True,
        )


if __name__ == "__main__":
    main()
