"""A backend that runs a few operators in NumPy, and leaves the rest to PyTorch.

opwright run exp tanh sigmoid --backend examples/my_backend.py:NumpyBackend --check values
"""

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from opwright import Backend, Compiled, Evidence, stage

KERNELS = {torch.ops.aten.exp.default: np.exp, torch.ops.aten.tanh.default: np.tanh}


def in_numpy(kernel):
    return lambda x: torch.as_tensor(kernel(x.numpy(force=True)))


class NumpyBackend(Backend):
    def compile(self, fn, inputs):
        if any(tensor.dtype not in (torch.float32, torch.float64) for tensor in inputs):
            raise NotImplementedError("only float32 and float64 are supported")
        with stage("capture"):
            module = make_fx(fn)(*(tensor.resolve_neg() for tensor in inputs))
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        fell_back = sorted({str(node.target) for node in calls if node.target not in KERNELS})
        for node in calls:
            if node.target in KERNELS:
                node.target = in_numpy(KERNELS[node.target])
        return Compiled(torch.fx.Interpreter(module).run, Evidence(native=not fell_back, fell_back=fell_back))
