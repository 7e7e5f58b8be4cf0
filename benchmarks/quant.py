"""opwright.quant beside float32, PyTorch's FX quantizer, torchao and onnxruntime.

python benchmarks/quant.py [batch_norm] [densenet] [resnet] [minilm] [vit] [distilgpt2] [--peers PEER ...]

Every quantizer is static, has weights per channel, and calibrates on the same batches. "exported" is opwright's model
as ONNX, on onnxruntime. FX has its defaults. torchao and onnxruntime reduce their range only on a CPU without VNNI.
"""

import argparse
import copy
import itertools
import logging
import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import _models as models
import torch
import torch.nn.functional as F
from _timing import median_seconds, warm_allocator

from opwright import quant

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
THREADS = [1, 2]
INSTRUCTION_SETS = set(Path("/proc/cpuinfo").read_text().split()) & {
    "avx2",
    "avx512bw",
    "avx_vnni",
    "avx512_vnni",
    "amx_int8",
}
LACKS_VNNI = not INSTRUCTION_SETS & {"avx_vnni", "avx512_vnni"}


def by_opwright(model, batches, folder, **options):
    started = time.perf_counter()
    module = quant.quantize(model, batches, **options)
    changed = [each.int8 for each in quant.report(module).layers if "plain int8 left" in each.reason]
    seconds = time.perf_counter() - started
    print(f"opwright took {seconds:.0f} s: {sum(changed)} remedied, {changed.count(False)} left float")
    quant.save(module, folder / "model")
    share = (folder / "model").stat().st_size / sum(each.nbytes for each in model.parameters())
    print(f"opwright {options or ''}: the file is {share:.3f} of the float weights")
    return module


def by_fx(model, batches, folder):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    prepared = quantize_fx.prepare_fx(copy.deepcopy(model), get_default_qconfig_mapping("x86"), batches[0])
    for batch in batches:
        prepared(*batch)
    return quantize_fx.convert_fx(prepared)


def by_torchao(model, batches, folder):
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    shapes = [{0: torch.export.Dim.AUTO}] * len(batches[0])
    graph = torch.export.export(copy.deepcopy(model), batches[0], dynamic_shapes=shapes).module(check_guards=False)
    config = x86.get_default_x86_inductor_quantization_config(reduce_range=LACKS_VNNI)
    prepared = quantize_pt2e.prepare_pt2e(graph, x86.X86InductorQuantizer().set_global(config))
    for batch in batches:
        prepared(*batch)
    return quantize_pt2e.convert_pt2e(prepared)


def by_compiled_torchao(model, batches, folder):
    from torch._inductor import config

    # Dynamo has to see this setting too, or it passes the weights as inputs, which cannot be packed ahead.
    config.freezing = True
    return torch.compile(by_torchao(model, batches, folder), dynamic=False)


def input_names(batch):
    return [f"input{index}" for index in range(len(batch))]


def feed(batch):
    return {name: tensor.contiguous().numpy() for name, tensor in zip(input_names(batch), batch, strict=True)}


def exported(module, batch, path):
    shapes = (tuple({0: torch.export.Dim.AUTO} for _ in batch),)
    torch.onnx.export(
        module, batch, path, input_names=input_names(batch), dynamic_shapes=shapes, dynamo=True, verbose=False
    )
    return on_onnxruntime(path)


def by_onnxruntime(model, batches, folder):
    from onnxruntime import quantization

    names = input_names(batches[0])
    axes = {name: {0: "batch"} for name in names}
    torch.onnx.export(model, batches[0], folder / "float.onnx", input_names=names, dynamic_axes=axes, dynamo=False)

    class Reader(quantization.CalibrationDataReader):
        get_next = partial(next, map(feed, batches), None)

    # Quantizing a transformer's masks and norms would ruin it.
    ops = ["MatMul"] if any(isinstance(each, torch.nn.LayerNorm) for each in model.modules()) else None
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "int8.onnx",
        Reader(),
        op_types_to_quantize=ops,
        per_channel=True,
        reduce_range=LACKS_VNNI,
        activation_type=quantization.QuantType.QUInt8,
    )
    return on_onnxruntime(folder / "int8.onnx")


def on_onnxruntime(path):
    import onnxruntime

    sessions = {}
    for threads in THREADS:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Its idle threads would spin through the next contender's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        sessions[threads] = onnxruntime.InferenceSession(path, options)
    return lambda *batch: torch.from_numpy(sessions[min(2, torch.get_num_threads())].run(None, feed(batch))[0])


PEERS = {"FX": by_fx, "torchao": by_torchao, "onnxruntime": by_onnxruntime, "torchao compiled": by_compiled_torchao}


def in_batches(*tensors):
    return list(zip(*(tensor.split(8) for tensor in tensors), strict=True))


def agreement(name: str, answer: torch.Tensor, truth: torch.Tensor) -> str:
    if name == "minilm":
        unit, true_unit = F.normalize(answer), F.normalize(truth)
        nearest, true_nearest = ((each @ each.T).fill_diagonal_(-1).argmax(1) for each in (unit, true_unit))
        same = f"cosine {(unit * true_unit).sum(1).mean():.4f}, same nearest neighbour"
    else:
        nearest, true_nearest, same = answer.argmax(1), truth.argmax(1), "same top class"
    decibels = 20 * (truth.norm() / (answer - truth).norm()).log10()
    return f"{decibels:.1f} dB, {same} {int((nearest == true_nearest).sum())} of {len(truth)}"


def compare(name: str, peers: list[str], folder: Path) -> None:
    torch.manual_seed(0)
    makers = {"opwright": by_opwright, **{peer: PEERS[peer] for peer in peers}}
    if name == "densenet":
        model, calibration, test = (
            models.densenet121(),
            [(torch.randn(2, 3, 224, 224),)],
            [(torch.randn(8, 3, 224, 224),)],
        )
    elif name == "resnet":
        model, calibration, test = (
            models.resnet50(),
            *(in_batches(models.photographs(*each)) for each in ((0, 4), (1, 10))),
        )
    elif name == "vit":
        model, calibration, test = models.vit(), *(in_batches(models.photographs(half, 2)) for half in (0, 1))
        makers.pop("FX", None)
    else:
        model, calibration, test = (
            models.SentenceEncoder(),
            *(in_batches(*models.sentences(half, 128)) for half in (0, 1)),
        )
        # FX cannot trace it.
        makers.pop("FX", None)
    print(f"\n{name}")
    contenders = {peer: make(model, calibration, folder) for peer, make in makers.items()}
    if name in ("resnet", "minilm"):
        contenders["exported"] = exported(contenders["opwright"], test[0], folder / "exported.onnx")
        print(
            "exported, against opwright:",
            agreement(name, *(contenders[each](*test[0]) for each in ("exported", "opwright"))),
        )
    if name != "densenet":
        truth = torch.cat([model(*batch) for batch in test])
        for peer, run in contenders.items():
            print(f"{peer}: {agreement(name, torch.cat([run(*batch) for batch in test]), truth)}", flush=True)
    contenders = {"float32": model.to(memory_format=torch.channels_last), **contenders}
    print("| Batch | Threads |", " | ".join(contenders), "|")
    for size, threads in itertools.product((1, 8), THREADS):
        torch.set_num_threads(threads)
        inputs = [tensor[:size] for tensor in test[0]]
        inputs = [each.contiguous(memory_format=torch.channels_last) if each.ndim == 4 else each for each in inputs]
        seconds = median_seconds({peer: partial(run, *inputs) for peer, run in contenders.items()}, 15, budget=1.5)
        cells = (f"{each * 1e3:.1f} ms ({seconds['float32'] / each:.2f}x)" for each in seconds.values())
        print(f"| {size} | {threads} |", " | ".join(cells), "|", flush=True)


def language_model() -> None:
    """It calibrates on Python's language reference, and is tested on the descriptions of scikit-learn's data sets."""
    import sklearn.datasets
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (each.from_pretrained("distilbert/distilgpt2") for each in (AutoModelForCausalLM, AutoTokenizer))
    descriptions = sorted(Path(sklearn.datasets.__file__).with_name("descr").glob("*.rst"))
    texts = " ".join(topics.values()), " ".join(path.read_text(encoding="utf-8") for path in descriptions)
    calibration, test = (
        torch.tensor(tokenizer(" ".join(text.split())[:20000]).input_ids[:2048]).view(-1, 128) for text in texts
    )
    started = time.perf_counter()
    contenders = {"float32": model, "opwright": quant.quantize(model, calibration.split(4))}
    print(f"\ndistilgpt2\nopwright took {time.perf_counter() - started:.0f} s")
    for name, run in contenders.items():
        losses = [F.cross_entropy(run(x).logits[:, :-1].flatten(0, 1), x[:, 1:].flatten()) for x in test.split(4)]
        print(f"{name}: perplexity {torch.stack(losses).mean().exp():.2f}")
    options = {"max_new_tokens": 32, "min_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    for threads in THREADS:
        torch.set_num_threads(threads)
        whole = median_seconds({name: partial(run, test[:1]) for name, run in contenders.items()}, 7)
        steps = median_seconds(
            {name: partial(run.generate, test[:1, :8], **options) for name, run in contenders.items()}, 3
        )
        for what, seconds in (("128 tokens", whole), ("generating 32", steps)):
            print(f"{threads} threads, {what}:", *(f"{name} {each * 1e3:.0f} ms" for name, each in seconds.items()))


def batch_norm() -> None:
    print("| Shape | Layout | Threads | opwright | memcpy | deprecated op |")
    layouts = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
    for shape, layout, threads in itertools.product(((64, 256, 56, 56), (256, 1024, 14, 14)), layouts, THREADS):
        torch.set_num_threads(threads)
        old = torch.quantize_per_tensor(torch.randn(shape[1:]), 0.03, 128, torch.quint8).expand(shape)
        old = old.contiguous(memory_format=layouts[layout])
        q, parameters = old.int_repr(), (torch.rand(4, shape[1]) + 0.5).unbind()
        calls = {
            "opwright": partial(quant.batch_norm, q, 0.03, 128, *parameters, 1e-5, 0.02, 0, relu=True),
            "memcpy": q.clone,
            "deprecated": partial(torch.ops.quantized.batch_norm_relu, old, *parameters, 1e-5, 0.02, 0),
        }
        cells = (f"{each * 1e3:.1f} ms" for each in median_seconds(calls, 15, budget=0.5).values())
        print(f"| {list(shape)} | {layout} | {threads} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["batch_norm", "densenet", "resnet", "minilm", "vit", "distilgpt2"])
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--threads", nargs="*", type=int, default=THREADS, choices=THREADS)
    options = parser.parse_args()
    THREADS[:] = options.threads
    torch.set_num_threads(THREADS[-1])
    print("Instruction sets:", *sorted(INSTRUCTION_SETS))
    warm_allocator()
    # The peers announce their own deprecation at length.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            own = {"batch_norm": batch_norm, "distilgpt2": language_model}
            own.get(part, partial(compare, part, options.peers, Path(folder)))()


if __name__ == "__main__":
    main()
