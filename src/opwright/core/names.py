"""The words of the interface, known without importing torch."""

from typing import Literal, get_args

from opwright.core.errors import UsageError, unknown
from opwright.gpu.models import GPUS

Depth = Literal["quick", "standard", "deep"]
DEPTHS: tuple[Depth, ...] = get_args(Depth)

#: What `verify` varies around the examples.
VariedAxis = Literal["values", "sizes", "layouts", "modes", "special", "empty", "dtypes"]
AXES: tuple[VariedAxis, ...] = get_args(VariedAxis)

DTYPES = (
    "float32", "float64", "float16", "bfloat16", "complex64", "complex128",
    "int64", "int32", "int16", "int8", "uint8", "bool",
    "uint16", "uint32", "uint64", "complex32", "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip

SIGNIFICANT_BITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}

#: The built-in backends that are not devices, each with its module and class under `backends/`.
BACKENDS = {
    "xla": "torch_xla:TorchXla",
    "inductor": "inductor:Inductor",
    "compile": "dynamo:Compile",
    "export": "export:Export",
    "torchscript": "torchscript:TorchScript",
    "onnxruntime": "onnxruntime:OnnxRuntime",
    "executorch": "executorch:ExecuTorch",
    "torchax": "torchax:Torchax",
}

#: The name of PyTorch's own catalog, and how the file of a model's recorded calls ends.
OP_DB = "op_db"
RECORDING_SUFFIX = ".opwright-calls"

_DTYPE_ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32", "short": "int16",
    "cfloat": "complex64", "cdouble": "complex128", "fp32": "float32", "fp64": "float64", "fp16": "float16",
    "bf16": "bfloat16",
}  # fmt: skip


def device_in(backend: str) -> str:
    """The word of a backend's spelling that stands where a device would: `cuda` in `compile:aot_eager:cuda:1`."""
    words = backend.lower().split(":")
    position = {"compile": 2, "inductor": 1}.get(words[0], 0)
    return words[position] if position < len(words) else "cpu"


def dtype_label(dtype: object) -> str:
    """How a `torch.dtype` is spelt in ids and results. Unlike `dtype_name`, it takes any."""
    return str(dtype).removeprefix("torch.")


def dtype_name(spelling: object) -> str:
    """The canonical name of a dtype, from a `torch.dtype` or any usual spelling."""
    name = str(spelling).strip().lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise unknown("dtype", str(spelling), DTYPES)
    return name


def depth_name(spelling: str) -> Depth:
    for depth in DEPTHS:
        if depth == spelling.strip().lower():
            return depth
    raise unknown("depth", spelling, DEPTHS)


def gpu_name(spelling: str) -> str:
    if (name := spelling.strip().upper()) not in GPUS:
        raise unknown("GPU", spelling, GPUS)
    return name


def op_name(spelling: str) -> str:
    """An operator's public name, less `torch.`, `nn.functional.` and the like."""
    name = spelling.strip().replace("::", ".")
    for prefix in ("torch.", "nn.functional.", "F.", "ops.", "Tensor."):
        name = name.removeprefix(prefix)
    return name.removesuffix(".default")


def float_dtype_name(dtype: object) -> str:
    """One that `verify` can run the examples in."""
    if (name := dtype_name(dtype)) not in ("float64", "float32", "float16", "bfloat16"):
        raise UsageError(f"examples are run in float64, float32, float16 or bfloat16, and not in {name}")
    return name


#: The operator that stands for every generated program, and the parameter that numbers them.
PROGRAM = "program"
