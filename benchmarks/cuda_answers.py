"""`opwright verify --vary values` on CUDA C++ that language models wrote, beside what a GPU made of it.

python benchmarks/cuda_answers.py CHECKOUT INDEX [-j JOBS] [--keep DIR]

CHECKOUT is yenhao-huang/KernelBench at 62472a6. INDEX is a TSV file with the columns task, answer and label, where a
label is "right", "wrong values", "wrong shape" or "illegal access". Only the headers are cached beforehand.
"""

import argparse
import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from functools import partial
from pathlib import Path

CONVICTIONS = ("wrong", "fallback", "error")
ACCESSES = """
__global__ void product(const float* a, const float* b, float* c, int n) {
  int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}
__global__ void add(const float* a, const float* b, float* c) {
  int i = blockIdx.x * 256 + threadIdx.x;
  c[i] = a[i] + b[i];
}
void run(torch::Tensor a, torch::Tensor b, torch::Tensor c, bool multiplies) {
  float *x = a.data_ptr<float>(), *y = b.data_ptr<float>(), *z = c.data_ptr<float>();
  int n = a.size(0);
  if (multiplies) product<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(x, y, z, n);
  else add<<<n * n / 256, 256>>>(x, y, z);
}
"""


def verify(folder, pairs, *flags):
    lines = [json.dumps({"reference": str(task), "candidate": str(answer)}) for task, answer in pairs]
    (folder / "pairs.jsonl").write_text("\n".join(lines))
    command = [sys.executable, "-m", "opwright", "verify", "--pairs", "pairs.jsonl", "--json", *flags]
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout
    return sorted(map(json.loads, printed.splitlines()), key=lambda line: line["index"])


def print_accesses_a_second():
    """It also builds the device and precompiles the headers."""
    import torch
    from torch.utils.cpp_extension import load_inline

    import opwright

    torch.set_num_threads(1)
    with opwright.watch_kernels() as watched:
        declaration = "void run(torch::Tensor, torch::Tensor, torch::Tensor, bool);"
        run = load_inline("accesses", declaration, ACCESSES, functions=["run"]).run
        for name, n, accesses in (("a product", 512, 2 * 512**3 + 512**2), ("an addition", 4096, 3 * 4096**2)):
            tensors = [torch.rand(n, n, device="cuda") for _ in range(3)]
            call = partial(watched, run, *tensors, name == "a product")
            seconds = statistics.median(timeit.repeat(call, timer=time.process_time, number=1))
            print(f"{accesses / seconds / 1e6:.0f} million checked accesses a second in {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("index", type=Path)
    parser.add_argument("-j", "--jobs", default="2")
    parser.add_argument("--keep", type=Path, help="a folder to keep the results in")
    options = parser.parse_args()
    with options.index.open() as index:
        rows = list(csv.DictReader(index, delimiter="\t"))
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CACHE_HOME"] = temporary
        print_accesses_a_second()
        (folder := options.keep or Path(temporary)).mkdir(exist_ok=True)
        pairs = [[options.checkout.resolve() / row[key] for key in ("task", "answer")] for row in rows]
        lines = verify(folder, pairs, "--vary", "values", "--no-shrink", "-j", options.jobs)
    rows = [row | line | {"causes": "; ".join(line["causes"])} for row, line in zip(rows, lines, strict=True)]
    for row in rows:
        if (row["label"] == "right") != (row["verdict"] == "right") or row["verdict"] == "unproven":
            print(f"{row['label']:<14} {row['verdict']:<8} {row['answer']}: {row['causes'][:300]}")
    print("label and verdict:", dict(Counter((row["label"], row["verdict"]) for row in rows)))
    failed, passed = ([row for row in rows if (row["label"] == "right") == side] for side in (False, True))
    illegal = [row for row in rows if row["label"] == "illegal access"]
    located = [row for row in illegal if re.search(r"out of bounds of [^;]* at \S+:\d+", row["causes"])]
    print(f"{sum(row['verdict'] in CONVICTIONS for row in failed)} of the {len(failed)} that failed are convicted")
    print(f"{len(located)} of the {len(illegal)} illegal accesses come with their line")
    judged = sum(row["verdict"] in ("right", "wrong", "fallback") for row in passed)
    print(f"{judged} of the {len(passed)} that passed are right, wrong or a fallback")
    seconds = [row["seconds"] for row in rows]
    print(f"median {statistics.median(seconds):.1f} s an answer, mean {statistics.mean(seconds):.1f}, with its build")


if __name__ == "__main__":
    main()
