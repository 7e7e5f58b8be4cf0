"""Whether the generic profiler detector sees the fallbacks that torch_xla's own counters see, case by case.

.venv-oldest/bin/python benchmarks/detector_agreement.py [OP ...] [--depth quick|standard]

It takes the `values` cases that a run on xla plans. Each call is traced on the device, and its answer is not fetched,
because a fallback happens in the call itself. Each operator gets a process of its own, since some calls crash.
"""

import argparse
import multiprocessing
import os
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial

import torch

from opwright import catalog
from opwright._torch.profiler import marked
from opwright.backends._device import watch_with_profiler
from opwright.backends.torch_xla import TorchXla, fallbacks, import_torch_xla
from opwright.checks._check import load_check
from opwright.core.query import Query
from opwright.inputs.sample import make_sample
from opwright.inputs.spec import TensorSpec
from opwright.sources.operators.plans import plan


def compare(name: str, depth: str, outcomes) -> None:
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    op, backend, metrics = OPS[name], TorchXla(), import_torch_xla().debug.metrics
    # Cases that differ only in their values take the same path.
    for recipe, *_ in plan(op, load_check("values"), depth, compiles=True):
        outcome = "raised"
        with suppress(Exception):
            placed = {key: backend.place(values) for key, values in make_sample(recipe, 0).values.items()}
            call = recipe.call.map(lambda leaf, on=placed: on[leaf.name] if isinstance(leaf, TensorSpec) else leaf)
            metrics.clear_counters()
            run = partial(call.apply, op.fn, **({} if placed else {"device": backend.device}))
            with watch_with_profiler() as profiled:
                marked(lambda *_, run=run: run())(*placed.values())
            counted = fallbacks(metrics)
            outcome = "native" if not counted else "fell back"
            if bool(counted) != bool(profiled.fell_back):
                outcome = f"DISAGREE {name}: counters {counted}, profiler {profiled.fell_back}"
        outcomes.send(outcome)


def outcomes_of(name: str, depth: str) -> Counter[str]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process, found = context.Process(target=compare, args=(name, depth, theirs)), Counter()
    process.start()
    theirs.close()
    with suppress(EOFError):
        while ours.poll(120):
            found[ours.recv()] += 1
        process.kill()
    process.join()
    if process.exitcode:
        found[f"crashed {name}"] += 1
    return found


OPS = catalog.load(["opwright.catalog.builtin"])

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("ops", nargs="*", default=["*"], type=str)
    parser.add_argument("--depth", default="quick")
    arguments = parser.parse_args()
    import_torch_xla()
    names = [name for name in OPS if any(Query.parse(query).matches_op(name) for query in arguments.ops)]
    totals = sum((outcomes_of(name, arguments.depth) for name in names), Counter())
    for outcome, count in sorted(totals.items()):
        print(f"{count:>7,} {outcome}")
