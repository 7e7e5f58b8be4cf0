"""`opwright verify` on TritonBench's published answers, beside their labels, allclose and ttsem.

python benchmarks/triton_answers.py TRITONBENCH [--ttsem PYTHON] [--keep DIR]

The folder has tasks, answers and an index.tsv with the columns task, answer and label.
"""

import argparse
import csv
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path

CONVICTIONS = ("wrong", "fallback", "error")


def opwright(folder, rows):
    """One worker with the default flags, so the whole command's time is CPU time and includes shrinking."""
    lines = [json.dumps({"reference": row["task"], "candidate": row["answer"]}) for row in rows]
    (folder / "pairs.jsonl").write_text("\n".join(lines))
    command = [sys.executable, "-m", "opwright", "verify", "--pairs", "pairs.jsonl", "--json", "-j", "1"]
    started = time.monotonic()
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout
    return sorted(map(json.loads, printed.splitlines()), key=lambda line: line["index"]), time.monotonic() - started


def allclose_convicts(row):
    """The example's answer at 1e-2. The simulator runs the kernel, and a bad access counts for nothing by itself."""
    import torch

    import opwright
    from opwright.gpu.faults import KernelFault
    from opwright.subjects.structure import flatten

    warnings.simplefilter("ignore")
    try:
        with redirect_stdout(None), opwright.watch_kernels():
            task, answer = runpy.run_path(row["task"]), runpy.run_path(row["answer"])
            results = []
            for model in (task["Model"], answer["ModelNew"]):
                torch.manual_seed(0)
                inputs = [each.cuda() if torch.is_tensor(each) else each for each in task["get_inputs"]()]
                results.append(flatten(model(*task["get_init_inputs"]()).cuda()(*inputs)).values())
        return not all(
            a.shape == b.shape and torch.allclose(a, b, 1e-2, 1e-2, equal_nan=True)
            for a, b in zip(*results, strict=True)
        )
    except Exception as error:
        return None if isinstance(error.__context__, KernelFault) else True


def ttsem(python, row):
    command = [python, "-m", "ttsem", "judge", row["task"], row["answer"], "--no-sandbox", "--scale", "none", "--json"]
    before = os.times()
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return json.loads(printed[printed.index("{") :])["full"]["verdict"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tritonbench", type=Path)
    parser.add_argument("--ttsem", metavar="PYTHON", help="a Python that has ttsem installed")
    parser.add_argument("--keep", type=Path, help="a folder to keep the results in")
    options = parser.parse_args()
    root = options.tritonbench.resolve()
    with (root / "index.tsv").open() as index:
        rows = [
            row | {key: str(root / row[key]) for key in ("task", "answer")}
            for row in csv.DictReader(index, delimiter="\t")
        ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        lines, seconds = opwright(folder, rows)
    for row, line in zip(rows, lines, strict=True):
        row["verdict"] = line["verdict"]
        if (row["label"] == "agrees") != (line["verdict"] == "right"):
            print(
                f"{row['label']:<9} {line['verdict']:<8} {Path(row['answer']).stem}: {'; '.join(line['causes'])[:200]}"
            )
    print("label and verdict:", dict(Counter((row["label"], row["verdict"]) for row in rows)))
    median = statistics.median(line["seconds"] for line in lines)
    print(f"opwright convicts {sum(row['verdict'] in CONVICTIONS for row in rows)} of {len(rows)}")
    print(
        f"  median {median:.2f} s an answer for its verdict. The whole command takes {seconds / len(rows):.2f} s each"
    )
    print(f"the labels convict {sum(row['label'] != 'agrees' for row in rows)}")
    context = get_context("forkserver")
    context.set_forkserver_preload(["opwright.gpu.triton.launch"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        found = Counter(pool.map(allclose_convicts, rows, chunksize=1))
    print(f"allclose convicts {found[True]}. Another {found[None]} make a bad access, so their values are luck")
    if options.ttsem:
        judged = [ttsem(options.ttsem, row) for row in rows]
        print(
            "ttsem's verdict and ours:",
            dict(Counter((each[0], row["verdict"]) for each, row in zip(judged, rows, strict=True))),
        )
        for (verdict, _), row in zip(judged, rows, strict=True):
            if verdict != "verified" and row["verdict"] == "right":
                print(f"  ttsem alone: {Path(row['answer']).stem} is {verdict}")
        times = [each[1] for each in judged]
        print(f"ttsem takes {statistics.median(times):.2f} CPU s at the median, mean {statistics.mean(times):.2f}")


if __name__ == "__main__":
    main()
