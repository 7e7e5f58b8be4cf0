"""For --import: the simulated GPU, made to pass for a real one, so that the code for a real one runs."""

import numpy as np

from opwright.execution.gpus import simulate_gpu
from opwright.gpu.device import native
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.ptx import floats
from opwright.gpu.session import Session
from opwright.gpu.triton import arithmetic, launch

device, exact_dot = simulate_gpu("H100"), arithmetic._MADE["tt.dot"]
native.installed.clear()


def dot_in_tf32(op):
    def cut(x):
        is_cut = x.dtype == np.float32 and op.attribute("inputPrecision") == "tf32"
        return (np.ascontiguousarray(x).view(np.uint32) & 0xFFFFE000).view(np.float32) if is_cut else x

    return lambda a, b, total: exact_dot(op)(cut(a), cut(b), total)


def real_launch(kernel, *args, **kwargs):
    is_on_hardware.append(True)
    try:
        with Session(DeviceHeap(device), is_simulated=True).opened():
            return launch._launch(kernel, *args, **kwargs)
    finally:
        is_on_hardware.pop()


def approximate_tanh(x):
    return np.tanh(x) * (1 + 2**-11 if is_on_hardware else 1)


is_on_hardware = []
arithmetic._MADE["tt.dot"], launch._REAL_LAUNCH = dot_in_tf32, real_launch
floats._ARITHMETIC["tanh"] = approximate_tanh
