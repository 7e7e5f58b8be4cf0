"""False alarms, power and speed of `opwright verify` on KernelBench's tasks, beside KernelBench's own rule.

python benchmarks/verify.py KERNELBENCH {itself,rewrites,inductor,power} [--tasks N] [--seed N] [--dtype D,...]
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import torch
from graph_edits import FAULTS, REWRITES, Editing, edited

from opwright.core.errors import UsageError
from opwright.core.settings import Pair
from opwright.execution.gpus import Placement
from opwright.subjects.pairing import build, state_of
from opwright.subjects.scaling import workable_examples
from opwright.subjects.structure import flatten
from opwright.subjects.task import task_from_files

_CANDIDATE = """import runpy, sys
sys.path.insert(0, {folder!r})
from graph_edits import edited
ModelNew = edited(runpy.run_path({task!r})["Model"], {name!r}, {site!r})
"""
#: A fault changes the function if it moves some output by this much of the largest, which is about 80 ulps of float32.
_CHANGE = 1e-5


def candidate(folder, task, name, site=None):
    path = folder / f"{task.parent.name}_{task.stem}_{name}.py"
    path.write_text(_CANDIDATE.format(folder=str(Path(__file__).parent), task=str(task), name=name, site=site))
    return path


def verify(folder, pairs, *flags):
    """The lines that the command prints for (reference, candidate) pairs."""
    lines = [json.dumps({"reference": str(task), "candidate": other and str(other)}) for task, other in pairs]
    (folder / "pairs.jsonl").write_text("\n".join(lines))
    command = [sys.executable, "-m", "opwright", "verify", "--pairs", "pairs.jsonl", "--json", "--no-shrink", *flags]
    return list(
        map(json.loads, subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout.splitlines())
    )


def show(lines):
    for line in lines:
        if line["verdict"] != "right":
            name = Path(line["candidate"] or line["reference"]).name
            print(f"  {line['verdict']:<9} {name}: {'; '.join(line['causes'])[:200]}")
    print(dict(Counter(line["verdict"] for line in lines)))
    if seconds := [line["seconds"] for line in lines if "level3" not in line["reference"]]:
        print(f"median for a level 1 or 2 task: {statistics.median(seconds):.2f} s of one single-threaded worker")


def _outputs(model_class, init, call, randomise=False):
    model = build(model_class, init, 0)
    with torch.no_grad():
        for name, tensor in state_of(model).items() if randomise else ():
            if tensor.is_floating_point() and "running" not in name:
                tensor.add_(torch.randn_like(tensor) * (tensor.std().nan_to_num() or 0.3))
        inputs = call.map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf)
        return list(flatten(inputs.apply(model)).values())


def _redrawn(call, draw):
    return call.map(lambda leaf: draw(leaf) if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() else leaf)


def changes_the_function(reference, faulty, examples):
    """Decided apart from opwright's cases and bound: on four scales of input, with two sets of parameters."""
    for scale in (1, 1e-3, 30, None):
        call = _redrawn(examples.calls[0], lambda x, scale=scale: torch.randn_like(x) * scale if scale else x)
        for randomise in (False, True):
            right, other = (_outputs(each, examples.init, call, randomise) for each in (reference, faulty))
            if any((a - b).abs().max() > _CHANGE * a.abs().max() for a, b in zip(right, other, strict=True)):
                return True
    return False


def allclose_catches(task, faulty, examples, tolerance):
    """KernelBench's rule, at the sizes that opwright scaled the task to."""
    for seed in range(5):
        call = workable_examples(task, seed).calls[0]
        right, other = (_outputs(each, examples.init, call) for each in (task.reference, faulty))
        if not all(torch.allclose(a, b, atol=tolerance, rtol=tolerance) for a, b in zip(right, other, strict=True)):
            return True
    return False


def planted(path, rng):
    """One fault for a task, by a random rule that applies to it and at a random site. None if it changes nothing."""
    task = task_from_files(Pair("", str(path), None, ()), Placement())
    examples, sites = workable_examples(task, 0), {}
    for name, rule in FAULTS.items():
        model = build(task.reference, examples.init, 0)
        with torch.no_grad(), Editing(rule, only=-1) as counting:
            _redrawn(examples.calls[0], torch.clone).apply(model)
        sites[name] = counting.sites
    if not any(sites.values()):
        return None
    name = rng.choice([name for name, count in sites.items() if count])
    faulty = edited(task.reference, name, site := rng.randrange(sites[name]))
    # A dropped tail shows only at other sizes, so its rule is tried here on a tail of one.
    probe = edited(task.reference, "dropped_last", site) if name == "dropped_tail" else faulty
    if not changes_the_function(task.reference, probe, examples):
        return None
    return name, site, [allclose_catches(task, faulty, examples, tolerance) for tolerance in (1e-4, 1e-2)]


def power(folder, tasks, dtypes, rng):
    faults = {}
    for task in tasks:
        with suppress(UsageError):
            faults[task] = planted(task, rng)
    faults = {task: fault for task, fault in faults.items() if fault}
    print(f"{len(faults)} faults change the function: {dict(Counter(fault[0] for fault in faults.values()))}")
    for k, tolerance in enumerate(("1e-4", "1e-2")):
        print(f"allclose at {tolerance}, float32: catches {sum(fault[2][k] for fault in faults.values())}")
    for dtype in dtypes:
        # Rounding to float16 is no fault in a half type.
        kept = {task: fault for task, fault in faults.items() if dtype == "float32" or fault[0] != "half_intermediate"}
        lines = verify(
            folder, [(task, candidate(folder, task, *fault[:2])) for task, fault in kept.items()], "--dtype", dtype
        )
        missed = [line for line in lines if line["verdict"] != "wrong"]
        print(f"opwright, {dtype}: catches {len(lines) - len(missed)} of {len(lines)}")
        for line in missed:
            print(f"  {line['verdict']:<9} {Path(line['candidate']).stem} {'; '.join(line['causes'])[:150]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernelbench", type=Path)
    parser.add_argument("part", choices=["itself", "rewrites", "inductor", "power"])
    parser.add_argument("--tasks", type=int, help="take this many at random")
    parser.add_argument("--levels", default="123")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--keep", type=Path, help="a folder to keep the candidates and results in")
    options = parser.parse_args()
    rng, tasks = (
        random.Random(options.seed),
        sorted(options.kernelbench.resolve().glob(f"level[{options.levels}]/*.py")),
    )
    tasks = rng.sample(tasks, options.tasks or len(tasks))
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory() as temporary:
        folder, flags = (options.keep or Path(temporary)).resolve(), ["--dtype", options.dtype]
        folder.mkdir(exist_ok=True)
        if options.part == "itself":
            show(verify(folder, [(task, f"{task}:Model") for task in tasks], *flags))
        elif options.part == "rewrites":
            show(
                verify(folder, [(task, candidate(folder, task, rng.choice(list(REWRITES)))) for task in tasks], *flags)
            )
        elif options.part == "inductor":
            show(verify(folder, [(task, None) for task in tasks], *flags, "--backend", "inductor", "--depth", "quick"))
        else:
            power(folder, tasks, options.dtype.split(","), rng)


if __name__ == "__main__":
    main()
