import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, cli

from opwright.gpu.cuda.building import tools
from opwright.gpu.faults import CannotSimulate

try:
    tools.toolkit()
except CannotSimulate:
    pytest.skip("the cuda extra is not installed", allow_module_level=True)

TASK = """
import torch
def Model(x): return x * 2 + 1
def get_inputs(): return [torch.randn(300)]
"""
INLINE = '''
import torch
from torch.utils.cpp_extension import load_inline
source = """
__global__ void scale(const float* x, float* y, int n) {{
  int i = blockIdx.x * 128 + threadIdx.x;
  {body}
}}
torch::Tensor run(torch::Tensor x) {{
  auto y = torch::empty_like(x);
  scale<<<(x.numel() + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}}
"""
try:
    run = load_inline("scale", "torch::Tensor run(torch::Tensor);", source, functions=["run"]).run
except Exception:
    run = lambda x: x * 2 + 1
def ModelNew(x): return {call}
'''
REGISTERED = """
#include <torch/extension.h>
#include "constants.h"
__global__ void scale(const float* x, float* y) { y[blockIdx.x] = x[blockIdx.x] * FACTOR + kOffset; }
at::Tensor run(const at::Tensor& x) {
  auto y = at::empty_like(x);
  scale<<<x.numel(), 1>>>(x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}
TORCH_LIBRARY(mine, m) { m.def("run(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(mine, CUDA, m) { m.impl("run", &run); }
"""
LOADING = """
import pathlib, torch
from torch.utils.cpp_extension import load
here = pathlib.Path(__file__).parent
options = {"extra_cuda_cflags": ["-DFACTOR=2"], "extra_include_paths": [here / "my headers"]}
load("mine", [here / "mine é.cu"], is_python_module=False, **options)
def ModelNew(x): return torch.ops.mine.run(x)
"""
RIGHT = "if (i < n) y[i] = x[i] * 2 + 1;"


@pytest.mark.parametrize(
    "names", [("faults",), pytest.param(("language", "libraries"), marks=pytest.mark.slow)], ids="+".join
)
def test_on_the_device(names):
    files = [Path(__file__).with_name(f"{name}_on_device.py") for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_verdicts(tmp_path):
    answers = {
        "registered": (LOADING, "right", ""),
        "unused": (INLINE.format(body=RIGHT, call="x * 2 + 1"), "fallback", "no kernel is launched"),
        "another": (
            INLINE.format(body=RIGHT.replace("1;", "1.0001f;"), call="run(x)"),
            "wrong",
            "differs in float64 too",
        ),
        "unguarded": (
            INLINE.format(body=RIGHT[11:], call="run(x)"),
            "wrong",
            "of x at unguarded.py:7: thread (44, 0, 0)",
        ),
        "hidden": (
            INLINE.format(body="y[i] = z;", call="run(x)"),
            "error",
            'hidden.py:7: error: identifier "z" is undefined',
        ),
    }
    (tmp_path / "task.py").write_text(TASK)
    (tmp_path / "mine é.cu").write_text(REGISTERED, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "constants.h").write_text("#pragma once\nconstexpr float kOffset = 1;\n")
    for name, (text, *_) in answers.items():
        (tmp_path / f"{name}.py").write_text(text, encoding="utf-8")
    pairs = (json.dumps({"reference": "task.py", "candidate": f"{name}.py"}) for name in answers)
    (tmp_path / "pairs.jsonl").write_text("\n".join(pairs))
    flags = "--json", "--no-shrink", "--vary", "values", "--depth", "quick", "-j", "1"
    lines = map(json.loads, cli("verify", "--pairs", "pairs.jsonl", *flags, cwd=tmp_path).stdout.splitlines())
    for line, (_, verdict, words) in zip(lines, answers.values(), strict=True):
        assert line["verdict"] == verdict and words in "; ".join(line["causes"]), line


@pytest.mark.slow
def test_the_readme_shows_what_is_printed(tmp_path):
    example = ROOT / "examples" / "verify" / "cuda_softmax.py"
    wrong, right = (
        cli("verify", f"{example}:Model", f"{example}:{name}", "--depth", "quick", "--no-shrink", cwd=tmp_path)
        for name in ("ModelNew", "Mended")
    )
    cause = "softmax has a race between the threads of a block on the shared array partial at cuda_softmax.py:26"
    assert wrong.code == 1 and cause in wrong.stdout and cause in (ROOT / "README.md").read_text(encoding="utf-8")
    assert right.code == 0, right.stdout


def test_without_the_extra_the_message_names_it(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "distribution", absent)
    with pytest.raises(CannotSimulate, match=r"opwright\[cuda\]"):
        tools.toolkit.__wrapped__()


def test_a_build_that_was_cut_short_is_made_again_and_a_whole_one_is_not(tmp_path, monkeypatch):
    def killed(folder):
        raise KeyboardInterrupt

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        tools.cached("cuda", "sources", killed)
    made = []
    assert tools.cached("cuda", "sources", made.append) == tools.cached("cuda", "sources", killed) == made[0]
    assert tools.cached("cuda", "other sources", made.append) == made[1] != made[0]
