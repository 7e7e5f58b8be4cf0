"""The CPU time of three launches in opwright's simulator, with every check on, beside Triton's interpreter and ttsem.

    python benchmarks/simulator.py [--ttsem PYTHON]

PYTHON is an interpreter that has ttsem. Each contender runs this file in a process of its own, on one thread. A small
launch comes first, so that compiling is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(X, Y, Out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + i, tl.load(X + i, i < n) + tl.load(Y + i, i < n), i < n)


@triton.jit
def softmax_kernel(X, Out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    x = tl.load(X + at, column < columns, -float("inf"))
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(Out + at, weights / tl.sum(weights, 0), column < columns)


@triton.jit
def matmul_kernel(A, B, Out, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr):
    m, n = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(A + m[:, None] * K + k[None, :], (m[:, None] < M) & (k[None, :] < K), 0.0)
        b = tl.load(B + k[:, None] * N + n[None, :], (k[:, None] < K) & (n[None, :] < N), 0.0)
        total = tl.dot(a, b, total)
    tl.store(Out + m[:, None] * N + n[None, :], total.to(tl.float16), (m[:, None] < M) & (n[None, :] < N))


def add(x, y):
    add_kernel[(triton.cdiv(len(x), 1024),)](x, y, out := torch.empty_like(x), len(x), 1024)
    return out


def softmax(x):
    softmax_kernel[(len(x),)](x, out := torch.empty_like(x), x.shape[1], 4096)
    return out


def matmul(a, b):
    out = a.new_empty(len(a), b.shape[1])
    matmul_kernel[(triton.cdiv(len(a), 64), triton.cdiv(b.shape[1], 64))](a, b, out, *out.shape, len(b), 64, 32)
    return out


#: The launch, its reference, the shapes of its inputs and their dtype.
LAUNCHES = {
    "add of 2**24": (add, torch.add, [(2**24,)] * 2, torch.float32),
    "softmax of 4,096 by 4,096": (softmax, lambda x: x.softmax(-1), [(4096, 4096)], torch.float32),
    "float16 matmul of 1,024": (matmul, lambda a, b: a.float() @ b.float(), [(1024, 1024)] * 2, torch.float16),
}


def measure(device):
    seconds = {}
    for name, (launch, reference, shapes, dtype) in LAUNCHES.items():
        inputs = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
        launch(*(each[:16] if k == 0 or each.ndim == 1 else each for k, each in enumerate(inputs)))
        started = time.process_time()
        result = launch(*inputs)
        seconds[name] = time.process_time() - started
        torch.testing.assert_close(result.float(), reference(*inputs), rtol=1e-2, atol=1e-2)
    print(f"\nSECONDS {json.dumps(seconds)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ttsem", metavar="PYTHON")
    if device := os.environ.get("MEASURE_ON"):
        return measure(device)
    commands = {
        "opwright": ([sys.executable, "-m", "opwright", "simulate"], {"MEASURE_ON": "cuda"}),
        "Triton's interpreter": ([sys.executable], {"MEASURE_ON": "cpu", "TRITON_INTERPRET": "1"}),
    }
    if peer := parser.parse_args().ttsem:
        commands["ttsem"] = [peer, "-m", "ttsem.sanitize"], {"MEASURE_ON": "cuda"}
    times = {}
    for contender, (command, variables) in commands.items():
        env = {**os.environ, **variables, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run([*command, __file__], env=env, capture_output=True, text=True, check=False)
        if "SECONDS " not in done.stdout:
            sys.exit(f"{contender} failed:\n{done.stdout}{done.stderr}")
        times[contender] = json.loads(done.stdout.partition("SECONDS ")[2].splitlines()[0])
    for name, own in times["opwright"].items():
        print(
            f"{name}: "
            + ", ".join(f"{who} {each[name]:.2f} s ({each[name] / own:.1f}x)" for who, each in times.items())
        )
    return None


if __name__ == "__main__":
    main()
