"""The settings of a process that change what torch computes, and how to read and set each.

Each is read by an expression, so that a repro script can quote it.
"""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

_C: Any = torch._C
#: A setting that has no one right value, so that it is kept as the process found it.
AS_FOUND: Any = object()


class Setting(NamedTuple):
    name: str
    #: An expression over torch, np, os and sys.
    source: str
    write: Callable[[Any], object]
    #: The value that every case runs with.
    standard: Any = AS_FOUND


#: Inference mode is set by an object, and holds for as long as that lives.
_inference_modes: list[Any] = []


def _set_inference_mode(enabled: bool) -> None:
    _inference_modes.append(torch.inference_mode(enabled))
    _inference_modes[-1].__enter__()


def _pop_modes(depths: tuple[int, int]) -> None:
    while _C._len_torch_function_stack() > depths[0]:
        _C._pop_torch_function_stack()
    while _C._len_torch_dispatch_stack() > depths[1]:
        torch.utils._python_dispatch._get_current_dispatch_mode().__exit__(None, None, None)  # type: ignore[union-attr]


def _set_default_device(device: str) -> None:
    torch.set_default_device(None if device == "cpu" else device)


def _set_autocast(devices: list[str]) -> None:
    torch.clear_autocast_cache()
    for device in ("cpu", "cuda", "xpu", "mps", "xla", _C._get_privateuse1_backend_name()):
        torch.set_autocast_enabled(device, device in devices)


#: Each comes before those that inherit from it.
_PRECISIONS = [("generic", "all")] + [
    (backend, kind) for backend in ("cuda", "mkldnn") for kind in ("all", "matmul", "conv", "rnn")
]


def _set_precisions(precisions: list[str]) -> None:
    # torch keeps two older flags beside these, and raises when they disagree.
    wanted = dict(zip(_PRECISIONS, precisions, strict=True))
    torch.set_float32_matmul_precision("high" if wanted["cuda", "matmul"] == "tf32" else "highest")
    _C._set_cudnn_allow_tf32(wanted["cuda", "conv"] == "tf32")
    for (backend, kind), precision in wanted.items():
        _C._set_fp32_precision_setter(backend, kind, precision)


def _flags(name: str, standard: tuple[bool, ...], *flags: tuple[str, str]) -> Setting:
    """Several switches of `torch._C`, each as the names of its getter and its setter.

    `torch.backends` is not used, because importing PyTorch's OpInfos forbids writing to it.
    """

    def write(values: tuple[bool, ...]) -> None:
        for (_, setter), value in zip(flags, values, strict=True):
            getattr(_C, setter)(value)

    return Setting(name, "(" + "".join(f"torch._C.{getter}(), " for getter, _ in flags) + ")", write, standard)


def _pop_saved_tensor_hooks(_: bool) -> None:
    while _C._autograd._top_saved_tensors_default_hooks(True):
        _C._autograd._pop_saved_tensors_default_hooks()


def _round_to_nearest(_: bool) -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).fesetround(0)


#: In the order that they are set in: inference mode also sets grad mode, and a default device is also a mode.
SETTINGS = (
    Setting("inference mode", "torch.is_inference_mode_enabled()", _set_inference_mode, False),
    Setting("grad mode", "torch.is_grad_enabled()", torch.set_grad_enabled, True),
    Setting("forward grad mode", "torch._C._is_fwd_grad_enabled()", _C._set_fwd_grad_enabled, True),
    Setting("anomaly detection", "torch.is_anomaly_enabled()", torch.set_anomaly_enabled, False),
    Setting(
        "the hooks on saved tensors",
        "torch._C._autograd._top_saved_tensors_default_hooks(True) is not None",
        _pop_saved_tensor_hooks,
        False,
    ),
    Setting("the default dtype", "torch.get_default_dtype()", torch.set_default_dtype, torch.float32),
    Setting(
        "the default device",
        "str(torch.get_default_device()) if torch._C._len_torch_function_stack() else 'cpu'",
        _set_default_device,
        "cpu",
    ),
    Setting(
        "the stack of torch function and dispatch modes",
        "(torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack())",
        _pop_modes,
    ),
    Setting(
        "autocast",
        "[each for each in ('cpu', 'cuda', 'xpu', 'mps', 'xla', torch._C._get_privateuse1_backend_name())"
        " if torch.is_autocast_enabled(each)]",
        _set_autocast,
        [],
    ),
    # There is a worker on every core already.
    Setting("the number of threads", "torch.get_num_threads()", torch.set_num_threads, 1),
    Setting(
        "the TF32 flags", f"[torch._C._get_fp32_precision_getter(*each) for each in {_PRECISIONS}]", _set_precisions
    ),
    Setting(
        "deterministic algorithms",
        "(torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled())",
        lambda flags: _C._set_deterministic_algorithms(flags[0], warn_only=flags[1]),
        (False, False),
    ),
    _flags(
        "the flags of cuDNN and oneDNN",
        (True, False, False, True, False),
        ("_get_cudnn_enabled", "_set_cudnn_enabled"),
        ("_get_cudnn_deterministic", "_set_cudnn_deterministic"),
        ("_get_cudnn_benchmark", "_set_cudnn_benchmark"),
        ("_get_mkldnn_enabled", "_set_mkldnn_enabled"),
        ("_get_mkldnn_deterministic", "_set_mkldnn_deterministic"),
    ),
    _flags(
        "the choice of attention kernels",
        (True, True, True),
        ("_get_flash_sdp_enabled", "_set_sdp_use_flash"),
        ("_get_mem_efficient_sdp_enabled", "_set_sdp_use_mem_efficient"),
        ("_get_math_sdp_enabled", "_set_sdp_use_math"),
    ),
    Setting("flushing to zero", "sys.float_info.min / 2 == 0", torch.set_flush_denormal, False),
    Setting(
        "the rounding mode",
        "not 1 + sys.float_info.epsilon / 4 == 1 == 1 - sys.float_info.epsilon / 8",
        _round_to_nearest,
        False,
    ),
    Setting("NumPy's handling of errors", "np.geterr()", lambda handling: np.seterr(**handling)),
    Setting("the working folder", "os.getcwd()", os.chdir),
)
