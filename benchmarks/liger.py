"""`opwright verify --backward` on Liger-Kernel's kernels, with no GPU.

pip install --no-deps liger-kernel; python benchmarks/liger.py FOLDER [FLAG ...]

The tasks and the results are kept in FOLDER, and each FLAG goes to `opwright verify`.
"""

import json
import subprocess
import sys
from pathlib import Path

TASK = """\
import torch
import torch.nn.functional as F
from torch import randn

def reference({arguments}):
    return {reference}

def candidate({arguments}):
    from liger_kernel.ops.{module} import {function} as Function
    return Function.apply{call}

def get_inputs():
    return [{inputs}]
"""
ROWS, PAIR = "randn(6, 40)", "randn(6, 40), randn(6, 40)"
LABELS = "torch.tensor([0, 2, 1, -100, 0, 1])"
#: For each module: its function, the arguments, their examples, the reference, and the call of the function.
KERNELS = {
    "cross_entropy": ("CrossEntropy", "x, t", f"{ROWS}, {LABELS}", "F.cross_entropy(x, t)", "(x.clone(), t, None)[0]"),
    "fused_linear_cross_entropy": (
        "FusedLinearCrossEntropy", "x, w, t", f"randn(6, 16), randn(40, 16), {LABELS}",
        "F.cross_entropy(x @ w.T, t)", "(x, w, t)[0]",
    ),
    "rms_norm": ("RMSNorm", "x, w", f"{ROWS}, randn(40)", "F.rms_norm(x, x.shape[-1:], w, 1e-6)", "(x, w, 1e-6)"),
    "fused_add_rms_norm": (
        "FusedAddRMSNorm", "x, r, w", f"{PAIR}, randn(40)",
        "F.rms_norm(x + r.view_as(x), x.shape[-1:], w, 1e-6), x + r", "(x, r, w, 1e-6)",
    ),
    "layer_norm": (
        "LayerNorm", "x, w, b", f"{ROWS}, randn(40), randn(40)",
        "F.layer_norm(x, x.shape[-1:], w, b, 1e-5)", "(x, w, b, 1e-5)",
    ),
    "group_norm": (
        "GroupNorm", "x, w, b", "randn(3, 4, 10), randn(4), randn(4)",
        "F.group_norm(x, 2, w, b, 1e-5)", "(x, w, b, len(w), 2, 1e-5)",
    ),
    "dyt": (
        "DyT", "x, a, w, b", f"{ROWS}, randn(1), randn(40), randn(40)",
        "(a.view(()) * x).tanh() * w + b", "(x, a, w, b)",
    ),
    "swiglu": ("SiLUMul", "a, b", PAIR, "F.silu(a) * b", "(a.clone(), b.clone())"),
    "geglu": ("GELUMul", "a, b", PAIR, "F.gelu(a, approximate='tanh') * b", "(a.clone(), b.clone())"),
    "relu_squared": ("ReLUSquared", "x", ROWS, "x.relu().square()", "(x)"),
    "softmax": ("Softmax", "x", ROWS, "x.softmax(-1)", "(x)"),
    "kl_div": (
        "KLDivLoss", "x, t", f"{ROWS}.log_softmax(1), {ROWS}.softmax(1)",
        "F.kl_div(x, t.detach(), reduction='batchmean')", "(x, t.detach())",
    ),
    "tvd": (
        "TVDLoss", "p, q", f"{ROWS}.softmax(1), {ROWS}.softmax(1)",
        "(p - q.detach()).abs().sum() / 2 / len(p)", "(p, q.detach())",
    ),
}  # fmt: skip


def main():
    folder, flags = Path(sys.argv[1]), sys.argv[2:]
    folder.mkdir(parents=True, exist_ok=True)
    for module, (function, arguments, inputs, reference, call) in KERNELS.items():
        fields = {"arguments": arguments, "inputs": inputs, "reference": reference, "call": call}
        (folder / f"{module}.py").write_text(TASK.format(module=module, function=f"Liger{function}Function", **fields))
    pairs = ({"reference": f"{module}.py:reference", "candidate": f"{module}.py:candidate"} for module in KERNELS)
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    command = [sys.executable, "-m", "opwright", "verify", "--pairs", "pairs.jsonl", "--backward", *flags]
    subprocess.run(command, cwd=folder, check=False)


if __name__ == "__main__":
    main()
