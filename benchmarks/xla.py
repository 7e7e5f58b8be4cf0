"""opwright_xla beside eager, torchax and torch_xla, on real weights: agreement, first call, latency and peak memory.

    python benchmarks/xla.py [minilm] [resnet] [distilgpt2] [vit] [--threads N ...] [--torch-xla PYTHON]
    python benchmarks/xla.py --generate

XLA sizes its thread pool by the cores that the process may use, and the peers cannot share a process. So each row has
a process of its own, pinned to that many cores, in which the backend and eager take turns. torch_xla needs torch 2.9:
name an interpreter that has both, with opwright, transformers, scikit-image and scikit-learn.
"""

import argparse
import os
import resource
import subprocess
import sys
import time

MODELS = ("minilm", "resnet", "distilgpt2", "vit")
#: Otherwise JAX and torch_xla look for a TPU on the network.
ON_THE_CPU = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "TPU_SKIP_MDS_QUERY": "1",
    "XLA_REGISTER_INSTALLED_PLUGINS": "0",
}


def model_and_inputs(name: str):
    import _models as models
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, whole, **options) -> None:
            super().__init__()
            self.whole, self.options = whole.eval(), options

        def forward(self, x):
            return self.whole(x, **self.options).logits

    if name == "minilm":
        return models.SentenceEncoder(), models.sentences(0, 8)
    if name == "distilgpt2":
        whole = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        return Logits(whole, use_cache=False), (torch.arange(1000, 1064).view(2, 32),)
    image = (models.photographs(0, 1)[:1].clone(),)
    if name == "resnet":
        return models.resnet50(), image
    return Logits(transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")), image


def on_opwright_xla(model, inputs):
    """Each of these gives a call that returns a CPU tensor, and a way to list the fallbacks."""
    import torch

    from opwright import xla

    compiled = torch.compile(model, backend="opwright_xla", fullgraph=True)
    return lambda: compiled(*inputs), lambda: [name for name in xla.counters() if name.startswith("aten::")]


def on_torchax(model, inputs):
    import jax
    import torch
    import torchax.export

    weights, function = torchax.export.exported_program_to_jax(torch.export.export(model, inputs))
    compiled = jax.jit(function)
    return lambda: torch.from_dlpack(compiled(weights, tuple(x.numpy() for x in inputs))[0].block_until_ready()), list


def on_torch_xla(model, inputs):
    import copy

    import torch

    from opwright.backends.torch_xla import import_torch_xla

    torch_xla = import_torch_xla()
    compiled = torch.compile(copy.deepcopy(model).to("xla"), backend="openxla")
    return lambda: compiled(*(x.to("xla") for x in inputs)).cpu(), torch_xla.debug.metrics.executed_fallback_ops


def print_row(name: str, threads: int, backend: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import torch
    from _timing import median_seconds

    torch.set_num_threads(threads)
    model, inputs = model_and_inputs(name)
    with torch.no_grad():
        truth, start = model(*inputs), time.perf_counter()
        call, fallbacks = globals()[f"on_{backend}"](model, inputs)
        answer, first = call(), time.perf_counter() - start
        seconds = median_seconds({"eager": lambda: model(*inputs), "xla": call}, 21, budget=2.5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    error, ratio = (answer - truth).abs().max() / truth.abs().max(), seconds["xla"] / seconds["eager"]
    print(
        f"| {name} | {threads} | {backend} | {error:.0e} | {', '.join(fallbacks()) or 'none'} | {first:.0f} s"
        f" | {seconds['xla'] * 1e3:.0f} ms | {ratio:.2f}x | {peak:.1f} GB |"
    )


def generate() -> None:
    """distilgpt2 writes 64 tokens with a static cache, beside eager with its usual one."""
    os.environ.update(ON_THE_CPU)
    import copy
    from functools import partial

    import torch
    import transformers
    from _timing import median_seconds

    from opwright import xla

    eager = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    model, prompt = copy.deepcopy(eager), torch.arange(1000, 1008)[None]
    model.forward = torch.compile(model.forward, backend="opwright_xla", dynamic=False)
    options = {"max_new_tokens": 64, "min_new_tokens": 64, "do_sample": False, "pad_token_id": 0}
    calls = {
        "eager": partial(eager.generate, prompt, **options),
        "opwright_xla": partial(model.generate, prompt, cache_implementation="static", **options),
    }
    start = time.perf_counter()
    tokens = calls["opwright_xla"]()
    print(f"first call {time.perf_counter() - start:.0f} s, the same tokens: {torch.equal(tokens, calls['eager']())}")
    print(*(f"{name} {each:.2f} s" for name, each in median_seconds(calls, 5, budget=8).items()), sep=", ")
    print(xla.metrics_report().splitlines()[0], [name for name in xla.counters() if name.startswith("aten::")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--torch-xla", metavar="PYTHON")
    parser.add_argument("--backends", nargs="+", default=["opwright_xla", "torchax", "torch_xla"])
    parser.add_argument("--row", help=argparse.SUPPRESS)
    parser.add_argument("--generate", action="store_true")
    options = parser.parse_args()
    if options.generate:
        return generate()
    if options.row:
        return print_row(options.models[0], options.threads[0], options.row)
    pythons = {name: options.torch_xla if name == "torch_xla" else sys.executable for name in options.backends}
    print("| Model | Threads | Backend | Error | Fallbacks | First call | Latency | Over eager's | Peak memory |")
    for name in options.models:
        for threads in options.threads:
            for backend in filter(pythons.get, pythons):
                command = [pythons[backend], __file__, name, "--threads", str(threads), "--row", backend]
                done = subprocess.run(command, env=os.environ | ON_THE_CPU, capture_output=True, text=True)
                failure = f"| {name} | {threads} | {backend} | failed: {done.stderr.strip()[-200:]!r} |"
                print(failure if done.returncode else done.stdout.splitlines()[-1], flush=True)
    return None


if __name__ == "__main__":
    main()
