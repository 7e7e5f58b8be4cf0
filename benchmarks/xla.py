"""opwright_xla beside eager, on real weights: agreement, fallbacks, first-call time, latency and peak memory.

python benchmarks/xla.py [minilm] [resnet] [distilgpt2] [vit] [--threads N ...]

XLA sizes its thread pool by the cores that the process may use, so each row runs in a process pinned to that many.
"""

import argparse
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("JAX_PLATFORMS", "cpu")
MODELS = ("minilm", "resnet", "distilgpt2", "vit")


def model_and_inputs(name: str):
    import _models as models
    import torch
    import transformers

    if name == "minilm":
        return models.SentenceEncoder(), models.sentences(0, 8)
    if name == "distilgpt2":
        whole = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
        return lambda tokens: whole(tokens, use_cache=False).logits, (torch.arange(1000, 1064).view(2, 32),)
    image = (models.photographs(0, 1)[:1].clone(),)
    if name == "resnet":
        return models.resnet50(), image
    whole = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    return lambda pixels: whole(pixels).logits, image


def row(name: str, threads: int) -> str:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import torch
    from _timing import median_seconds

    from opwright import xla

    torch.set_num_threads(threads)
    model, inputs = model_and_inputs(name)
    compiled = torch.compile(model, backend="opwright_xla", fullgraph=True)
    with torch.no_grad():
        start = time.perf_counter()
        answer, first = compiled(*inputs), time.perf_counter() - start
        truth = model(*inputs)
        seconds = median_seconds({"eager": lambda: model(*inputs), "xla": lambda: compiled(*inputs)}, 9, budget=1.5)
    fallbacks = [each for each in xla.counters() if each.startswith("aten::")]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    error, ratio = (answer - truth).abs().max() / truth.abs().max(), seconds["xla"] / seconds["eager"]
    return (
        f"| {name} | {threads} | {error:.0e} | {', '.join(fallbacks) or 'none'} | {first:.0f} s"
        f" | {seconds['eager'] * 1e3:.0f} ms | {ratio:.2f}x | {peak:.1f} GB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    print("| Model | Threads | Error | Fallbacks | First call | Eager | XLA's time | Peak memory |")
    for name in options.models:
        for threads in options.threads:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(row, name, threads).result(), flush=True)


if __name__ == "__main__":
    main()
