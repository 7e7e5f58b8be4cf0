"""Time and peak memory of `report` and `diff` as the results grow, and how quick the page is in Chromium.

    python benchmarks/reports.py [COUNT ...]

The results are made up: 700 operators, every check, 12 dtypes, and a twentieth of the operators failing a tenth of
their cases. A fiftieth of those failures differ between the two runs. The page needs playwright and chromium.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opwright.checks import CHECKS
from opwright.core.names import DTYPES
from opwright.core.result import ErrorMap, Inventory, RunInfo
from opwright.core.row import Row
from opwright.runner.results_writer import RunFolder

OPS = [f"family{number % 20}.operator{number}" for number in range(700)]
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
WRONG = {
    "status": "fail",
    "cause": "wrong values",
    "message": "wrong values: at [2, 66] expected 0.761594156, got 0 (off by 0.76, allowed 1.4e-06)",
    "details": ("call      op(x, -1)", "x         float32[3, 67] = [..., 0.1, 0.2, 0.3, 0.4, 0.5, 0.6]") * 2,
    "error_map": ErrorMap((3, 67), ("0" * 46 + "99",) * 3, (2, 47)),
}


def store(folder: Path, count: int, changed: float) -> None:
    info = RunInfo(command=[], seed=0, depth="deep", backend="cpu", versions={}, machine={}, started="", finished=True)
    draw = random.Random(0)
    with RunFolder(folder, info) as run:
        run.write_inventory(Inventory(selected=dict.fromkeys(OPS, DTYPES[:12])))
        for number in range(count):
            op, dtype = number * len(OPS) // count, draw.choice(DTYPES[:12])
            case = f"dtype={dtype},x={number % 67}x{number // 67 % 67},x.layout=transposed,dim=-1"
            failure_rate = 0.1 + changed if op % 20 == 0 else 0.0
            outcome = WRONG if draw.random() < failure_rate else {"status": "pass"}
            fields = {"op": OPS[op], "case": case, "check": draw.choice(CHECKS[3:] + CHECKS[:2]), "dtype": dtype}
            run.append(Row(backend="cpu", native=True, **fields, **outcome).result())


def measured(*words: object) -> str:
    process = subprocess.Popen([sys.executable, "-m", "opwright", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def in_chromium(file: Path) -> str:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split()).new_page()
        seconds = []
        for step in (
            lambda: page.goto(file.as_uri()),
            lambda: page.fill("#search", "operator1"),
            lambda: page.locator("#matrix td").first.click(),
        ):
            start = time.perf_counter()
            step()
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            seconds.append(time.perf_counter() - start)
    return ", ".join(f"{each:.2f} s" for each in seconds)


def main() -> None:
    print("| Results | `report`, all three files | `diff` | Page | Load, search, open a cell |")
    for count in map(int, sys.argv[1:] or (100_000, 300_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            old, new, page = (Path(scratch, name) for name in ("old", "new", "report.html"))
            store(old, count, 0), store(new, count, 0.002)
            report = measured("report", new, "--html", page, "--junit", f"{page}.xml", "--markdown", f"{page}.md")
            diff, size = measured("diff", old, new), page.stat().st_size / 2**20
            print(f"| {count:,} | {report} | {diff} | {size:.1f} MB | {in_chromium(page)} |", flush=True)


if __name__ == "__main__":
    main()
