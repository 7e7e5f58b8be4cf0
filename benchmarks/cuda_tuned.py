"""`opwright verify --vary values` on tuned CUDA kernels, whose files are built as they are.

python benchmarks/cuda_tuned.py ROBUST_KBENCH LEETCUDA [--only WORD] [--keep DIR]

The folders are checkouts of SakanaAI/robust-kbench and xlite-dev/LeetCUDA. Only the second uses tensor cores.
"""

import argparse
import json
import tempfile
from pathlib import Path

from cuda_answers import verify

FROM_ROBUST_KBENCH = """
import runpy
from torch.utils.cpp_extension import load

task = runpy.run_path({task!r})
extension = load("tuned", [{kernel!r}], extra_cuda_cflags=["-O3", "--use_fast_math"])


class ModelNew(task["Model"]):
    def forward(self, *inputs):
        return super().forward(*inputs, fn=extension.forward)
"""
#: It makes the gradients of the inputs and the parameters the answer.
BACKWARD = """
import torch


class {name}(task["Model"]):
    def forward(self, *inputs):
        inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        with torch.enable_grad():
            y = super().forward(*inputs, fn={function})
        wanted = [each for each in (*inputs, *self.parameters()) if each.requires_grad]
        cotangent = (torch.arange(y.numel(), device=y.device) % 7 - 2).to(y.dtype).view(y.shape)
        return torch.autograd.grad(y, wanted, cotangent, allow_unused=True)
"""
ITS_TASK = """
import inspect
import runpy

task = runpy.run_path({task!r})
Model = task["Model"]


def get_inputs():
    return [each.detach() for each in task["get_inputs"](**{inputs!r})]


def get_init_inputs():
    return [{init!r}.get(name, each.default) for name, each in inspect.signature(task["Model"]).parameters.items()]
"""
PRODUCT = """
import torch


def Model(a, b):
    return a @ b


def get_inputs():
    return [torch.randn(128, 128).half(), torch.randn(128, 128).half()]
"""
FROM_LEETCUDA = """
import torch
from torch.utils.cpp_extension import load_inline

source = '#include "{kernel}"'
flags = ["-DNO_MMA_HGEMM_BIN", "-U__CUDA_NO_HALF_OPERATORS__", "-U__CUDA_NO_HALF_CONVERSIONS__"]
declaration = "void {function}(torch::Tensor, torch::Tensor, torch::Tensor{types});"
extension = load_inline("tuned", declaration, source, functions=["{function}"], extra_cuda_cflags=flags)


def ModelNew(a, b):
    c = a.new_empty(len(a), b.shape[1])
    extension.{function}(a.contiguous(), b.contiguous(), c{options})
    return c
"""
TENSOR_CORES = [
    ("wmma/hgemm_wmma.cu", "hgemm_wmma_m16n16k16_mma4x2_warp2x4_dbuf_async", "", ""),
    ("mma/basic/hgemm_mma_stage.cu", "hgemm_mma_m16n8k16_mma2x4_warp4x4_stages", ", int, bool, int", ", 3, False, 1"),
]


def sources(robust_kbench, leetcuda):
    """Each pair's name, its task and its answer."""
    for kernel in sorted(robust_kbench.glob("highlighted/*/*/kernel.cu")):
        name, way = kernel.parts[-3:-1]
        task = robust_kbench / "tasks" / name / f"func_{way}.py"
        options = json.loads(task.with_name(f"config_{way}.json").read_text())
        inputs, init, shared = ((options[f"single_{each}_configs"] or [{}])[0] for each in ("input", "init", "shared"))
        answer = FROM_ROBUST_KBENCH.format(task=str(task), kernel=str(kernel))
        reference = ITS_TASK.format(task=str(task), inputs=inputs | shared, init=init | shared)
        if way == "backward":
            reference += BACKWARD.format(name="Model", function='task["forward_fn"]')
            answer += 'task["AutogradFunction"].backward_fn = extension.backward\n'
            answer += BACKWARD.format(name="ModelNew", function='task["AutogradFunction"].apply')
        yield f"{name}_{way}", reference, answer
    for file, function, types, options in TENSOR_CORES:
        kernel = leetcuda / "kernels" / "hgemm" / file
        yield function, PRODUCT, FROM_LEETCUDA.format(kernel=kernel, function=function, types=types, options=options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robust_kbench", type=Path)
    parser.add_argument("leetcuda", type=Path)
    parser.add_argument("--only", default="", help="a part of the names of the kernels to judge")
    parser.add_argument("--keep", type=Path, help="a folder to keep the pairs and the results in")
    options = parser.parse_args()
    found = [
        each for each in sources(options.robust_kbench.resolve(), options.leetcuda.resolve()) if options.only in each[0]
    ]
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (options.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        for name, task, answer in found:
            (folder / f"{name}_task.py").write_text(task)
            (folder / f"{name}.py").write_text(answer)
        pairs = [(folder / f"{name}_task.py", folder / f"{name}.py") for name, *_ in found]
        lines = verify(folder, pairs, "--vary", "values", "--no-shrink")
    for (name, *_), line in zip(found, lines, strict=True):
        print(f"{line['verdict']:<8} {line['seconds']:>4.0f} s  {name}: {'; '.join(line['causes'])[:500]}")


if __name__ == "__main__":
    main()
