"""Ways for code under test to change its process. Each is a right `sigmoid` apart from that."""

import ctypes
import os
import tempfile
import warnings

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_entered = []


def _enter(context):
    _entered.append(context)
    context.__enter__()


def _enter_deleted_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)


class _Doubling(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 2 if func is torch.exp else result


#: For each, what the result must name.
LEAKS = {
    "grad": ("grad mode", lambda: torch.set_grad_enabled(False)),
    "inference": ("inference mode", lambda: _enter(torch.inference_mode())),
    "dtype": ("the default dtype", lambda: torch.set_default_dtype(torch.float64)),
    "device": ("the default device", lambda: torch.set_default_device("meta")),
    "device context": ("torch function", lambda: _enter(torch.device("meta"))),
    "mode": ("torch function", lambda: _enter(_Doubling())),
    "autocast": ("autocast", lambda: torch.set_autocast_enabled("cpu", True)),
    "threads": ("the number of threads", lambda: torch.set_num_threads(3)),
    "matmul precision": ("TF32", lambda: torch.set_float32_matmul_precision("medium")),
    "cudnn tf32": ("TF32", lambda: torch._C._set_cudnn_allow_tf32(False)),
    "determinism": ("deterministic algorithms", lambda: torch._C._set_deterministic_algorithms(True)),
    "onednn": ("oneDNN", lambda: torch._C._set_mkldnn_enabled(False)),
    "anomaly": ("anomaly detection", lambda: torch.set_anomaly_enabled(True)),
    "hooks": ("saved tensors", lambda: _enter(torch.autograd.graph.saved_tensors_hooks(torch.zeros_like, lambda t: t))),
    "flush": ("flushing to zero", lambda: torch.set_flush_denormal(True)),
    "numpy": ("NumPy", lambda: np.seterr(all="raise")),
    "folder": ("the working folder", lambda: os.chdir("/")),
    "deleted folder": ("the working folder", _enter_deleted_folder),
}
if os.uname().machine == "x86_64":
    LEAKS["rounding"] = ("the rounding mode", lambda: ctypes.CDLL("libm.so.6").fesetround(0x800))


def right(x):
    return (torch.ones(()) / (1 + torch.exp(-x.double()))).to(x.dtype)


def leaking(name):
    def sigmoid(x):
        result = right(x)
        LEAKS[name][1]()
        return result

    return sigmoid


def raising_on_warnings(x):
    warnings.simplefilter("error")
    return right(x)


def warning(x):
    warnings.warn("harmless", stacklevel=1)
    return right(x)


def restores_what_it_changes(x):
    with torch.autocast("cpu"), torch.no_grad(), torch.device("cpu"):
        pass
    return right(x)
