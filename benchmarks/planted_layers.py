"""Faults planted in a BERT, a Llama and a ResNet, as modules and as files. Is the right layer named?

python benchmarks/planted_layers.py [--keep DIR] [--only WORD]

The models are small, with random weights. A port is the same module under other names.
"""

import argparse
import json
import re
import runpy
import tempfile
import warnings
from pathlib import Path

import torch
from cuda_answers import verify

TASK = """
import torch
import transformers as hf


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.m = {model}.eval()
        for name, each in self.m.state_dict().items():
            if each.ndim == 1 and each.is_floating_point():
                each += torch.rand_like(each) / 4
        self.plant(self.m)

    def plant(self, m):
        pass

    def forward(self, {parameters}):
        return self.m({arguments}).last_hidden_state


def get_inputs():
    torch.manual_seed(2)
    return {inputs}
"""
CANDIDATE = """

class ModelNew(Model):
    def plant(self, m):
        {plant}
"""
PORT = """

class ModelNew(torch.nn.Sequential):
    def __init__(self, Faulty=ModelNew):
        super().__init__(Faulty())

    def forward(self, *args, **kwargs):
        return self[0](*args, **kwargs)
"""
TEXT = {
    "parameters": "input_ids, attention_mask",
    "arguments": "input_ids=input_ids, attention_mask=attention_mask, use_cache=False",
    "inputs": '{"input_ids": torch.randint(100, (2, 7)), "attention_mask": torch.tensor([[1] * 7, [1] * 4 + [0] * 3])}',
}
SIZES = "vocab_size=100, hidden_size=32, intermediate_size=48, num_hidden_layers=3, num_attention_heads=2"
SIZES += ", initializer_range=0.1"
MODELS = {
    "bert": TEXT | {"model": f"hf.BertModel(hf.BertConfig({SIZES}), add_pooling_layer=False)"},
    "llama": TEXT | {"model": f"hf.LlamaModel(hf.LlamaConfig({SIZES}))"},
    "resnet": {
        "model": "hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[2, 1],"
        " layer_type='basic'))",
        "parameters": "pixels",
        "arguments": "pixels",
        "inputs": "[torch.randn(2, 3, 32, 32)]",
    },
}
STALE = "m.{0}.weight.data += 0.02 * m.{0}.weight.std() * torch.randn_like(m.{0}.weight)"
TRANSPOSED = "m.{0}.weight.data = m.{0}.weight.data.T.contiguous()"
NO_MASK = "m.register_forward_pre_hook(lambda _, a, k: (a, k | {{'attention_mask': None}}), with_kwargs=True)"
ROTARY = "m.{0}.inv_freq.copy_(m.{0}.inv_freq ** 1.4)"
BLOCK = "encoder.stages.0.layers.1.layer"
#: The model, how it is shipped, the layer to blame, and the fault.
FAULTS = [
    ("bert", "module", "encoder.layer.1.output.dense", STALE),
    ("bert", "port", "encoder.layer.2.attention.self.key", TRANSPOSED),
    ("bert", "onnx", "encoder.layer.1.attention.output.dense", TRANSPOSED),
    ("bert", "onnx", "encoder.layer.1.output.LayerNorm", "m.{0}.eps = 1e-3"),
    ("bert", "pt2", "encoder.layer.0.attention.self", NO_MASK),
    ("bert", "onnx", "encoder.layer.2.intermediate.intermediate_act_fn", "m.{0} = torch.nn.GELU('tanh')"),
    ("bert", "port", "embeddings.LayerNorm", "m.{0}.eps = 1e-5"),
    ("llama", "module", "layers.1.post_attention_layernorm", "m.{0}.variance_epsilon = 1e-5"),
    ("llama", "onnx", "layers.2.input_layernorm", "m.{0}.variance_epsilon = 1e-4"),
    ("llama", "module", "rotary_emb", ROTARY),
    ("llama", "onnx", "rotary_emb", ROTARY),
    ("llama", "onnx", "layers.0.self_attn", NO_MASK),
    ("llama", "port", "layers.1.mlp.act_fn", "m.{0} = torch.nn.GELU()"),
    ("llama", "pt2", "layers.2.mlp.up_proj", STALE),
    ("resnet", "module", f"{BLOCK}.0.normalization", "m.{0}.train()"),
    ("resnet", "pt2", f"{BLOCK}.1.normalization", "m.{0}.train()"),
    ("resnet", "onnx", f"{BLOCK}.0.convolution", STALE),
    ("resnet", "onnx", f"{BLOCK}.0.normalization", "m.{0}.eps = 1e-3"),
    ("resnet", "onnx", f"{BLOCK}.0.activation", "m.{0} = torch.nn.LeakyReLU()"),
    ("resnet", "port", f"{BLOCK}.1.convolution", "m.{0}.weight.data = m.{0}.weight.data.mT.contiguous()"),
]
FAITHFUL = [(model, way, "", "pass") for model in MODELS for way in ("port", "onnx", "pt2")]
FAITHFUL += [(model, "module", "", "m.bfloat16()") for model in MODELS]


def shipped(path, way):
    """The candidate that a file of code comes to."""
    if way in ("module", "port"):
        return path
    names = runpy.run_path(str(path))
    model, inputs = names["ModelNew"](), names["get_inputs"]()
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (tuple(inputs), {})
    exported = torch.export.export(model, args, kwargs, dynamic_shapes=[{0: torch.export.Dim.AUTO}] * len(inputs))
    if way == "pt2":
        torch.export.save(exported, path.with_suffix(".pt2"))
    else:
        torch.onnx.export(exported, verbose=False).save(path.with_suffix(".onnx"), external_data=True)
    return path.with_suffix(f".{way}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to keep the files and the results in")
    parser.add_argument("--only", default="", help="a model, or a way to ship it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, pairs = [row for row in FAULTS + FAITHFUL if options.only in ("", *row[:2])], []
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (options.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        for number, (model, way, layer, fault) in enumerate(rows):
            plant = fault.format(re.sub(r"\.(\d+)", r"[\1]", layer))
            code = TASK.format(**MODELS[model]) + CANDIDATE.format(plant=plant) + PORT * (way == "port")
            (path := folder / f"{model}{number}.py").write_text(code)
            pairs.append((path, shipped(path, way)))
        lines = verify(folder, pairs, "--as-shipped", "--no-shrink", "--import", "transformers.modeling_utils")
        results = map(json.loads, (folder / "opwright-results" / "results.jsonl").read_text().splitlines())
        named = {each["op"]: each["culprit"]["modules"] for each in results if each["culprit"]}
    hits = 0
    for (model, way, layer, _), (path, _), line in zip(rows, pairs, lines, strict=True):
        hits += (is_named := f"m.{layer}" in named.get(path.stem, ()))
        remark = "" if is_named or not layer else f"MISSED {layer}: "
        print(f"{model:<7}{way:<7}{line['verdict']:<6}{line['seconds']:>5.1f} s  {remark}{'; '.join(line['causes'])}")
    faithful = [line["verdict"] for row, line in zip(rows, lines, strict=True) if not row[2]]
    print(f"{hits} of {len(rows) - len(faithful)} faults have the right layer named")
    print(f"{faithful.count('right')} of {len(faithful)} faithful copies are right")


if __name__ == "__main__":
    main()
