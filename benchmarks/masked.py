"""opwright.masked beside torch.masked, the `x * mask` idiom, NumPy and torch.compile of that idiom.

python benchmarks/masked.py [--ops OP ...] [--threads N ...] [--peers PEER ...] [--cold]

Prints a Markdown table of median milliseconds. NumPy has one thread, no bfloat16 and no backward.
"""

import argparse
import itertools
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from _timing import median_seconds, warm_allocator

from opwright import masked

PEERS = ("unmasked sum", "torch.masked", "idiom", "NumPy", "compiled")


def mean_idiom(x, mask, dim):
    return (x * mask).sum(dim) / mask.sum(dim)


def var_idiom(x, mask, dim):
    return ((x - mean_idiom(x, mask, dim).unsqueeze(dim)) * mask).square().sum(dim) / (mask.sum(dim) - 1)


def numpy_softmax(x, dim, where):
    weights = np.exp(x - x.max(dim, where=where, initial=-np.inf, keepdims=True), where=where, out=np.zeros_like(x))
    return np.divide(weights, weights.sum(dim, keepdims=True), out=weights)


#: The idiom, and NumPy's form.
OPS = {
    "sum": (lambda x, mask, dim: (x * mask).sum(dim), np.sum),
    "mean": (mean_idiom, np.mean),
    "var": (var_idiom, partial(np.var, ddof=1)),
    "amax": (lambda x, mask, dim: x.masked_fill(~mask, -torch.inf).amax(dim), partial(np.max, initial=-np.inf)),
    "softmax": (lambda x, mask, dim: x.masked_fill(~mask, -torch.inf).softmax(dim), numpy_softmax),
    "mean+backward": (mean_idiom, None),
}


def inputs(dtype: torch.dtype):
    torch.manual_seed(0)
    square, half = torch.randn(4096, 4096).to(dtype), torch.rand(4096, 4096) < 0.5
    yield "rows", square, half, 1
    yield "columns", square, half, 0
    padding = torch.arange(512) < torch.randint(256, 513, (64, 1))
    yield "padded", torch.randn(64, 512, 768).to(dtype), padding[..., None], 1


def with_backward(forward: Callable[[], torch.Tensor], x: torch.Tensor) -> None:
    out = forward()
    torch.autograd.grad(out, x, torch.ones_like(out))


def contenders(op: str, x: torch.Tensor, mask: torch.Tensor, dim: int) -> dict[str, Callable[[], object]]:
    (idiom, by_numpy), (name, _, backward) = OPS[op], op.partition("+")
    leaf = x.detach().requires_grad_(bool(backward))
    torch.compiler.reset()
    calls = {
        "opwright": partial(getattr(masked, name), leaf, dim, mask=mask),
        "torch.masked": partial(getattr(torch.masked, name), leaf, dim, mask=mask),
        "idiom": partial(idiom, leaf, mask, dim),
        "compiled": partial(torch.compile(idiom, fullgraph=True, dynamic=False), leaf, mask, dim),
    }
    if backward:
        calls = {peer: partial(with_backward, call, leaf) for peer, call in calls.items()}
    elif x.dtype == torch.float32:
        calls["NumPy"] = partial(by_numpy, x.numpy(), dim, where=mask.numpy())
    return {"unmasked sum": partial(x.sum, dim), **calls}


def small_call() -> None:
    x, mask = torch.randn(8, 16), torch.rand(8, 16) < 0.5
    for name in ("sum", "mean", "var", "amax", "softmax"):
        ours, theirs = (
            min(timeit.repeat(partial(getattr(library, name), x, 1, mask=mask), number=500, repeat=7)) / 500 * 1e6
            for library in (masked, torch.masked)
        )
        print(f"[8, 16] {name}: {ours:.1f} us, torch.masked {theirs:.1f} us ({ours / theirs:.2f} of it)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=OPS, choices=OPS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--cold", action="store_true", help="leave the allocator as it is")
    options = parser.parse_args()
    if not options.cold:
        warm_allocator()
    columns = ["opwright", *options.peers]
    print("| Operator | Input | Dtype | Threads |", " | ".join(columns), "|\n" + "|---" * (4 + len(columns)) + "|")
    for op, dtype in itertools.product(options.ops, (torch.float32, torch.bfloat16)):
        for (label, x, mask, dim), threads in itertools.product(inputs(dtype), options.threads):
            torch.set_num_threads(threads)
            calls = {name: call for name, call in contenders(op, x, mask, dim).items() if name in columns}
            seconds = median_seconds(calls, rounds=15, budget=0.3)
            cells = [f"{seconds[name] * 1e3:.1f}" if name in seconds else "" for name in columns]
            print(f"| {op} | {label} | {str(dtype)[6:]} | {threads} |", " | ".join(cells), "|", flush=True)
    small_call()


if __name__ == "__main__":
    main()
