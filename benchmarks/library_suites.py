"""Run tests of a kernel library's own suite, unchanged and chosen by a seed, and count how they end.

    python benchmarks/library_suites.py CHECKOUT PATH... [--tests 100] [--seed 0] [--timeout 20] [--out FILE]
    python benchmarks/library_suites.py CHECKOUT PATH... --only FILE --with 'OTHER/bin/python -m pytest -p ...'

Each PATH is a folder or a file of tests under the checkout. With --only it runs the tests of an earlier --out.
This file is also the pytest plugin that chooses the tests and notes how each ended.
"""

import argparse
import itertools
import json
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

_SETTINGS = "LIBRARY_SUITE"


def pytest_collection_modifyitems(config, items):
    settings = json.loads(os.environ[_SETTINGS])
    ids = sorted(item.nodeid for item in items if not _is_marked_skipped(item))
    if settings["each"]:
        cases = itertools.groupby(ids, lambda name: name.partition("[")[0])
        by_hash = (
            sorted(group, key=lambda name: zlib.crc32(f"{settings['seed']}{name}".encode())) for _, group in cases
        )
        ids = [name for group in by_hash for name in group[: settings["each"]]]
    chosen = set(settings["only"] or random.Random(settings["seed"]).sample(ids, min(settings["tests"], len(ids))))
    items[:] = [item for item in items if item.nodeid in chosen]


def _is_marked_skipped(item):
    conditions = (mark.args[0] for mark in item.iter_markers("skipif") if mark.args)
    return item.get_closest_marker("skip") or any(each is True for each in conditions)


def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" in os.environ or (report.passed and report.when != "call"):
        return
    crash = getattr(report.longrepr, "reprcrash", None)
    why = report.longrepr[2] if isinstance(report.longrepr, tuple) else crash.message if crash else report.longreprtext
    line = {"id": report.nodeid, "outcome": report.outcome, "why": why[:600], "seconds": round(report.duration, 2)}
    with open(json.loads(os.environ[_SETTINGS])["out"], "a") as file:
        file.write(json.dumps(line) + "\n")


def kind_of(line):
    why = line["why"]
    if line["outcome"] == "passed":
        return "passed"
    if "of CPU time to simulate" in why or "Timeout" in why:
        return "too costly"
    if "cannot be run without a GPU" in why:
        return "not simulated"
    if line["outcome"] == "skipped":
        return "skipped by the suite"
    return "failed for a kernel's fault" if "KernelFault" in why else "failed otherwise"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--tests", type=int, default=100)
    parser.add_argument("--each", type=int, help="Take so many cases of each test function, in place of --tests.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", default="20")
    parser.add_argument("--out", type=Path, default=Path(tempfile.mkdtemp(), "outcomes.jsonl"))
    parser.add_argument("--only", type=Path)
    parser.add_argument("--pytest", default="", help="More flags for pytest.")
    parser.add_argument("--with", dest="command", help="Another command that runs pytest.")
    options = parser.parse_args()
    only = [json.loads(line)["id"] for line in options.only.read_text().splitlines()] if options.only else []
    options.out.write_text("")
    settings = {"tests": sys.maxsize if options.each else options.tests, "each": options.each, "seed": options.seed}
    settings |= {"out": str(options.out.absolute()), "only": only}
    folders = [Path(__file__).parent, options.checkout, options.checkout / "src"]
    search = os.pathsep.join([*(str(each.absolute()) for each in folders), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, _SETTINGS: json.dumps(settings), "PYTHONPATH": search, "OMP_NUM_THREADS": "1"}
    ours = [sys.executable, "-m", "opwright", "simulate", "--timeout", options.timeout, "-m", "pytest"]
    paths = sorted({each.partition("::")[0] for each in only}) or options.paths
    flags = ["-q", "-p", Path(__file__).stem, "-p", "no:cacheprovider", "--continue-on-collection-errors", "--tb=short"]
    started = time.perf_counter()
    with options.out.with_suffix(".log").open("w") as log:
        command = [
            *(shlex.split(options.command) if options.command else ours),
            *flags,
            *shlex.split(options.pytest),
            *paths,
        ]
        subprocess.run(command, cwd=options.checkout, env=env, stdout=log, stderr=log, check=False)
    lines = list({line["id"]: line for line in map(json.loads, options.out.read_text().splitlines())}.values())
    reasons = Counter((kind_of(line), re.sub(r"\d+", "N", line["why"].partition("\n")[0])[:170]) for line in lines)
    for (kind, why), count in sorted(reasons.items()):
        if kind != "passed":
            print(f"{count:>4} {kind}: {why}")
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(map(kind_of, lines)).most_common())
    print(f"{len(lines)} tests in {time.perf_counter() - started:.0f} s: {counts}")


if __name__ == "__main__":
    main()
