"""What the kit itself costs, beside PyTorch's own OpInfo suite.

python benchmarks/overhead.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence

import psutil
import torch

from opwright.core.settings import Selection
from opwright.core.setup import Setup
from opwright.sources.operators.source import Operators
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import Plan, RunCases

OPWRIGHT = (sys.executable, "-m", "opwright")
PEER_IMPORT = (sys.executable, "-c", "import torch.testing._internal.common_methods_invocations")
FAILING = ("softmax", "mean", "remainder", "amax", "--backend", "onnxruntime", "--check", "values", "--depth", "quick")
REPEATS = 3
#: Results are timed on every so many operators.
STRIDE = 5


def our_result_times() -> list[float]:
    """One whole result: rebuilding the case from its id, its data, eager, the reference and the judge."""
    context, times = load_context(Setup(Operators())), []
    for op in sorted(context.source.ops)[::STRIDE]:
        for chunk in handle(context, Plan(op, "values", Selection(depth="quick"))):
            before = time.perf_counter()
            for _ in handle(context, RunCases(chunk)):
                times.append(time.perf_counter() - before)
                before = time.perf_counter()
    return times


def peer_result_times() -> list[float]:
    """PyTorch's suite on the same operators: a sample, eager in two dtypes, and assert_close."""
    from torch.testing._internal.common_methods_invocations import op_db

    ours, times = set(sorted(load_context(Setup(Operators())).source.ops)[::STRIDE]), []
    for op in op_db:
        if op.name.removeprefix("nn.functional.") not in ours or not op.supports_dtype(torch.float32, "cpu"):
            continue
        before = time.perf_counter()
        for sample in op.sample_inputs("cpu", torch.float32):
            wide = sample.transform(lambda t: t.double() if torch.is_tensor(t) and t.is_floating_point() else t)
            answers = [op(each.input, *each.args, **each.kwargs) for each in (sample, wide)]
            try:
                torch.testing.assert_close(*answers, check_dtype=False, equal_nan=True, rtol=1e-3, atol=1e-3)
            except AssertionError:
                continue
            times.append(time.perf_counter() - before)
            before = time.perf_counter()
    return times


def wall_time(command: Sequence[str]) -> float:
    before = time.perf_counter()
    done = subprocess.run(command, check=False, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - before


def parent_peak(arguments: Sequence[str], folder: str) -> tuple[int, float]:
    """The number of results, and the parent's peak resident memory in MB."""
    process = psutil.Popen(
        [*OPWRIGHT, "run", *arguments, "--out", folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    with open(f"{folder}/results.jsonl") as results:
        return sum(1 for _ in results), peak / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            f"opwright run {op} --depth quick": (*OPWRIGHT, "run", op, "--depth", "quick", "--out", folder)
            for op in ("tanh", "softmax", "matmul")
        }
        narrow = (*OPWRIGHT, "run", "tanh", "--check", "values,grad", "--depth", "quick", "--out", folder)
        commands |= {"tanh, values and grad": narrow, "import torch": (sys.executable, "-c", "import torch")}
        failing = (*OPWRIGHT, "run", *FAILING, "--out", folder)
        commands |= {"failing on onnxruntime": failing, "the same with --no-shrink": (*failing, "--no-shrink")}
        commands |= {"PyTorch's op_db import": PEER_IMPORT, "opwright --help": (*OPWRIGHT, "--help")}
        rounds = [[wall_time(command) for command in commands.values()] for _ in range(REPEATS)]
        for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
            print(f"{name:<40} {statistics.median(times):.2f} s")
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", *OPWRIGHT[1:], "--help"], capture_output=True, text=True
        )
        print("--help imports torch:", any(line.endswith(" torch") for line in imports.stderr.splitlines()))
        for depth in ("quick", "standard"):
            count, peak = parent_peak(
                ["tanh", "exp", "mul", "sum", "--check", "values,layout", "--depth", depth], folder
            )
            print(f"parent's peak memory, {count:>7,} results   {peak:.1f} MB")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name, times in (("opwright", our_result_times()), ("PyTorch's OpInfos", peer_result_times())):
        print(f"one eager result, {name:<22} {statistics.median(times) * 1e3:.2f} ms at the median of {len(times):,}")


if __name__ == "__main__":
    main()
