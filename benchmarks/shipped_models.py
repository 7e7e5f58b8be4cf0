"""Real models against what was made from them: MiniLM's ONNX files by Xenova, and copies of distilgpt2.

python benchmarks/shipped_models.py

It downloads them from Hugging Face. Times and memory are of whole commands with one worker.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download

TASK = """
import transformers

Model = transformers.AutoModel.from_pretrained({name!r})
tokenizer = transformers.AutoTokenizer.from_pretrained({name!r})
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
text = ["A short one.", "This sentence is a good deal longer than that."]
inputs = tokenizer(text, padding=True, return_tensors="pt")


def get_inputs():
    return inputs
"""
COPY = """
import transformers

ModelNew = transformers.AutoModel.from_pretrained("distilbert/distilgpt2")
"""


def run(folder, *words):
    command = [sys.executable, "-m", "opwright", "verify", *words, "--as-shipped", "--json", "--no-shrink", "-j", "1"]
    started, peak = time.monotonic(), 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in process.children(recursive=True)))
        time.sleep(0.1)
    line = json.loads(process.stdout.read())
    print(f"{Path(words[1]).name}: {line['verdict']} in {time.monotonic() - started:.0f} s and {peak / 2**30:.1f} GiB")
    print(*(f"  {each}" for each in (*line["causes"], *line["limits"])), sep="\n")


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "minilm.py").write_text(TASK.format(name="sentence-transformers/all-MiniLM-L6-v2"))
        (folder / "gpt2.py").write_text(TASK.format(name="distilbert/distilgpt2"))
        (folder / "faithful.py").write_text(COPY)
        (folder / "stale.py").write_text(COPY + "ModelNew.h[3].mlp.c_fc.weight.data *= 1.001\n")
        for name in ("model", "model_quantized"):
            run(folder, "minilm.py", hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx", local_dir=folder))
        for name in ("faithful.py", "stale.py"):
            run(folder, "gpt2.py", name)


if __name__ == "__main__":
    main()
