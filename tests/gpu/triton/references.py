"""The references of the kernels beside this file, and the shapes of their examples."""

import json
from pathlib import Path

TASKS = {
    "softmax": ("torch.softmax(x[0], 1)", [(20, 37)]),
    "layer_norm": ("F.layer_norm(x[0], x[1].shape, x[1])", [(6, 40), (40,)]),
    "matmul": ("x[0] @ x[1]", [(40, 24), (24, 70)]),
    "attention": ("F.scaled_dot_product_attention(*x, is_causal=True)", [(2, 37, 16)] * 3),
    "atomic_sum": ("x[0].sum()", [(700,)]),
    "split_sum": ("x[0].sum()", [(700,)]),
    "cumsum": ("x[0].cumsum(1)", [(3, 150)]),
    "gelu": ("F.gelu(x[0], approximate='tanh')", [(300,)]),
    "double": ("x[0] * 2", [(256,)]),
}


def write_task(folder, name):
    expression, shapes = TASKS[name]
    path = Path(folder, f"task_{name}.py")
    path.write_text(
        "import torch\nimport torch.nn.functional as F\n"
        f"def Model(*x): return {expression}\n"
        f"def get_inputs(): return [torch.randn(shape, device='cuda') for shape in {shapes}]\n"
    )
    return path


def write_pairs(folder, file, tasks):
    """`tasks` has the task of each function in the file."""
    lines = [
        {"reference": str(write_task(folder, task)), "candidate": f"{file}:{name}"} for name, task in tasks.items()
    ]
    Path(folder, "pairs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return Path(folder, "pairs.jsonl")
