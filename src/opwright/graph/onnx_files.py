"""Reading and running an `.onnx` file that someone else made."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from opwright.core.errors import UsageError, describe


def import_onnxruntime() -> Any:
    import os

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def onnx_session(model: Any, folder: str, *, is_optimized: bool = True) -> Any:
    """`model` is a path, or bytes whose external data lie in the folder."""
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    # Without VNNI, its quicker int8 products saturate. That is the machine's fault, and not the file's.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not is_optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def onnx_feed(session: Any, tensors: list[torch.Tensor]) -> dict[str, Any]:
    """Each tensor gets the type of its input."""
    feed = {}
    for given, tensor in zip(session.get_inputs(), tensors, strict=False):
        name = given.type.removeprefix("tensor(").removesuffix(")")
        feed[given.name] = tensor.detach().to(getattr(torch, name)).contiguous().numpy()
    return feed


def load_onnx(path: Path, role: str) -> tuple[Any, Any]:
    """The model without its external data, and a session that runs it."""
    try:
        import onnx
        from google.protobuf.message import DecodeError

        import_onnxruntime()
    except ImportError as error:
        raise UsageError(f"{role}: {path} needs {error.name}. Install opwright with its `onnx` extra") from error
    if not path.is_file():
        raise UsageError(f"{role}: there is no file {path}")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = None
    if model is None or not model.graph.output or not model.opset_import:
        raise UsageError(f"{role}: {path} is cut short, or is not an ONNX model")
    locations = {
        entry.value for each in constants_of(model).values() for entry in each.external_data if entry.key == "location"
    }
    if missing := sorted(each for each in locations if not (path.parent / each).is_file()):
        raise UsageError(f"{role}: {path} keeps its weights in {missing[0]}, which is not beside it")
    try:
        return model, onnx_session(str(path), str(path.parent))
    except Exception as error:
        raise UsageError(f"{role}: onnxruntime does not load {path}: {describe(error)}") from error


def constants_of(model: Any) -> dict[str, Any]:
    """The tensors that it holds, by name."""
    constant_nodes = (node for node in model.graph.node if node.op_type == "Constant")
    inline = {node.output[0]: each.t for node in constant_nodes for each in node.attribute if each.name == "value"}
    return {each.name: each for each in model.graph.initializer} | inline


def stored_dtypes(model: Any) -> Iterator[torch.dtype]:
    """Those of its weights that are narrower than float32."""
    from onnx import TensorProto

    narrow = {TensorProto.FLOAT16: torch.float16, TensorProto.BFLOAT16: torch.bfloat16}
    narrow |= dict.fromkeys((TensorProto.INT8, TensorProto.UINT8), torch.int8)
    if any(node.op_type in ("DequantizeLinear", "DynamicQuantizeLinear") for node in model.graph.node):
        yield torch.int8
    floats = (narrow.get(each.data_type) for each in constants_of(model).values() if len(each.dims) > 1)
    yield from (each for each in floats if each and each.is_floating_point)
