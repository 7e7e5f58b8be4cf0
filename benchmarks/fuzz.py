"""What `opwright fuzz` finds, and what it costs.

python benchmarks/fuzz.py cost [--programs N]        generating and judging, without any compiler
python benchmarks/fuzz.py rewrites [--programs N]    how many of wrong_rewrites.py it finds
python benchmarks/fuzz.py groups [--programs N]      how many groups each of them makes, all in one compiler
python benchmarks/fuzz.py run --backend B [flags]    a run, and then its groups with each script run again
"""

import argparse
import contextlib
import io
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from opwright.core.settings import Chunk
from opwright.core.setup import Setup
from opwright.report.summary import summarise
from opwright.sources.programs.source import Programs
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import RunCases


def cost(options, flags):
    context, times = load_context(Setup(Programs(), seed=1)), []
    for index in range(options.programs):
        started = time.perf_counter()
        list(handle(context, RunCases(Chunk("program", "outputs", (f"program={index}",)))))
        times.append(1000 * (time.perf_counter() - started))
    print(f"{statistics.median(times):.0f} ms at the median, and {statistics.mean(times):.0f} ms on average")


def fuzz(folder, *flags):
    subprocess.run([sys.executable, "-m", "opwright", "fuzz", "--out", folder, *flags], check=False)
    return summarise(folder)


def script_fails(path):
    torch.compiler.reset()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            runpy.run_path(str(path), run_name="__main__")
    except SystemExit as ended:
        return ended.code == 1


def rewrites(options, flags):
    """All of them start in one compiler, and each is taken out once it is found, as its author would mend it.

    A group is put down to each rewrite with which alone its script fails.
    """
    import wrong_rewrites

    plugin = ["--import", wrong_rewrites.__file__, "--backend", "compile:wrong_all", "--resume"]
    left, found, explained, count = list(wrong_rewrites.REWRITES), {}, {}, 0
    while left and count < options.programs:
        count = min(options.programs, count + max(48, count // 32 * 16))
        os.environ["WRONG_REWRITES"] = " ".join(left)
        groups = fuzz(options.out, *plugin, "--programs", str(count), *flags).groups
        for key, example in ((key, group.example) for key, group in groups.items() if key not in explained):
            explained[key] = causes(options.out / example.explanation.repro, left) if example.explanation.repro else []
            for name in explained[key]:
                found.setdefault(name, []).append((len(example.explanation.culprit.ops), count))
        left = [name for name in left if name not in found or min(found[name])[0] > 5]
    for name in wrong_rewrites.REWRITES:
        print(name, "{} operators, within {} programs".format(*min(found[name])) if name in found else "missed")
    total = len(wrong_rewrites.REWRITES)
    print(f"{len(found)} of {total} found, {total - len(left)} in 5 operators or fewer")
    print(f"{sum(not each for each in explained.values())} of {len(explained)} groups are explained by no one rewrite")


def groups(options, flags):
    """Every script is put down to the rewrites with which alone it fails, and every group to its scripts' rewrites."""
    import wrong_rewrites

    names = os.environ.get("WRONG_REWRITES", "").split() or list(wrong_rewrites.REWRITES)
    plugin = ["--import", wrong_rewrites.__file__, "--backend", "compile:wrong_all"]
    summary = fuzz(options.out, *plugin, "--programs", str(options.programs), *flags)
    headed, mixed, found = Counter(), 0, set()
    for group in summary.unexpected:
        own = group.example.explanation.repro
        blamed = {script: causes(options.out / script, names) for script in {*group.scripts, own} if script}
        headed.update(blamed.get(own, ()))
        in_group = {name for each in blamed.values() for name in each}
        mixed += len(in_group) > 1
        found |= in_group
    for name in names:
        print(name, f"{headed[name]} groups" if name in found else "missed")
    count = len(summary.unexpected)
    print(f"{len(found)} of {len(names)} found, and {len(headed)} of them head a group")
    print(f"{count} groups, {count / max(len(headed), 1):.2f} for each. {mixed} hold more than one rewrite")


def causes(script, names):
    import wrong_rewrites

    def fails_with(*chosen):
        os.environ["WRONG_REWRITES"] = " ".join(chosen)
        return script_fails(script)

    wrong_rewrites.APPLIED.clear()
    return [name for name in sorted(wrong_rewrites.APPLIED) if fails_with(name)] if fails_with(*names) else []


def run(options, flags):
    summary = fuzz(options.out, *flags)
    kinds = Counter()
    for example in (group.example for group in summary.unexpected):
        command = [sys.executable, options.out / (example.explanation.repro or "")]
        is_shown = (
            example.explanation.repro and subprocess.run(command, capture_output=True, check=False).returncode == 1
        )
        size = (
            "several operators"
            if example.explanation.culprit and len(example.explanation.culprit.ops) > 1
            else "one operator"
        )
        kinds[example.status, size, "shown by its script" if is_shown else "not shown"] += 1
    for kind, count in sorted(kinds.items()):
        print(f"{count} groups: {', '.join(kind)}")
    share = summary.totals["inconclusive"] / summary.totals.total()
    print(f"{summary.programs / summary.info.seconds * 60:.0f} programs a minute; {share:.1%} inconclusive")


def main():
    commands = {function.__name__: function for function in (cost, rewrites, groups, run)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=commands)
    parser.add_argument("--out", type=Path, default=Path(tempfile.mkdtemp(), "results"))
    if sys.argv[1:2] != ["run"]:
        parser.add_argument("--programs", type=int, default=2000)
    options, flags = parser.parse_known_args()
    torch.set_num_threads(1)
    commands[options.what](options, flags)


if __name__ == "__main__":
    main()
