"""What `opwright verify` says of four real models, and what it costs beside eager PyTorch and a plain compile.

python benchmarks/whole_models.py judging [--models M,...]
python benchmarks/whole_models.py verify --backends B,... [--models M,...] [--exported] [--import FILE] [--depth D]
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import resource
import runpy
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pretrained
import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import opwright


class Activations(TorchDispatchMode):
    """Counts the bytes of every intermediate tensor."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.size += sum(each.nbytes for each in tree_leaves(result) if torch.is_tensor(each) and not func.is_view)
        return result


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@torch.no_grad()
def judging():
    torch.set_num_threads(1)
    inputs = pretrained.get_inputs()
    opwright.assert_close(torch.ones(2).exp(), torch.exp, torch.ones(2))
    before = psutil.Process().memory_info().rss
    model = pretrained.Model()
    with Activations() as activations:
        answer = model(*inputs)
    eager = min(seconds(lambda: model(*inputs)) for _ in range(5))
    judge = seconds(lambda: opwright.assert_close(answer, model, *inputs))
    size = activations.size + sum(each.nbytes for each in model.parameters())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    return f"eager {eager:.3f} s, judging {judge / eager:.0f}x; {size / 2**20:.0f} MiB, judging {peak / size:.1f}x"


def export(path):
    torch.export.save(torch.export.export(pretrained.load(), tuple(pretrained.get_inputs())), path)


@torch.no_grad()
def compile_and_run(backend, imports):
    torch.set_num_threads(1)
    for file in imports:
        runpy.run_path(file)
    model, inputs = pretrained.Model(), pretrained.get_inputs()
    return seconds(lambda: torch.compile(model, backend=backend)(*inputs))


def verify(folder, reference, backend, flags):
    command = [sys.executable, "-m", "opwright", "verify", reference, "--backend", backend, "--out", folder, *flags]
    started, peak, process = time.perf_counter(), 0, psutil.Popen([*command, "-j", "1"])
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max([peak, *(child.memory_info().rss for child in process.children(recursive=True))])
        time.sleep(0.2)
    results = list(map(json.loads, Path(folder, "results.jsonl").read_text().splitlines()))
    nearest = max((each["nearness"] or 0 for each in results if each["status"] == "pass"), default=0)
    took = time.perf_counter() - started
    return f"exit {process.returncode}, {took:.0f} s, largest process {peak / 2**20:.0f} MiB, {nearest} of the bound"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["judging", "verify"])
    parser.add_argument("--models", default=",".join(pretrained.NAMES))
    parser.add_argument("--backends", default="inductor,onnxruntime,opwright_xla")
    parser.add_argument("--import", dest="imports", action="append", default=[])
    parser.add_argument("--exported", action="store_true")
    parser.add_argument("--depth", default="standard")
    options = parser.parse_args()
    flags = ["--depth", options.depth, *(word for file in options.imports for word in ("--import", file))]
    for name in options.models.split(","):
        os.environ["MODEL"] = name
        if options.what == "judging":
            print(f"{name}: {apart(judging)}", flush=True)
            continue
        with tempfile.TemporaryDirectory() as folder:
            reference = f"{folder}/{name}.pt2" if options.exported else pretrained.__file__
            if options.exported:
                apart(export, reference)
            for backend in options.backends.split(","):
                line = verify(f"{folder}/results", reference, backend, flags)
                if backend.startswith("compile:"):
                    line += f"; one compile and run {apart(compile_and_run, backend[8:], options.imports):.1f} s"
                print(f"{name} on {backend}: {line}", flush=True)


if __name__ == "__main__":
    main()
