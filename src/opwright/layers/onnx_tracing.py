"""What an ONNX file computes on its way. onnxruntime runs it with no fusion, and with every value as an output."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper

from opwright.graph.onnx_files import constants_of, onnx_feed, onnx_session
from opwright.layers.dividing import Name
from opwright.layers.tracing import Keep, Key, Step

_READABLE = frozenset(getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8"))


class OnnxTrace:
    def __init__(self, model: Any, folder: Path, inputs: Sequence[torch.Tensor]) -> None:
        self._model, self._folder, self._inputs = model, str(folder), list(inputs)
        self._constants = {name: each for name, each in constants_of(model).items() if each.data_type in _READABLE}
        self._dtypes: dict[Key, torch.dtype] = {}
        self._shapes: dict[Key, torch.Size] = {}
        self.named: dict[Name, Key] = {}
        self.steps: dict[Key, Step] = {
            name: Step(node.name or name, node.op_type, tuple(filter(None, node.input)), self._numbers_of(node))
            for node in model.graph.node
            for name in filter(None, node.output)
            if node.op_type != "Constant"
        }

    def _values(self, name: str) -> torch.Tensor:
        return torch.tensor(numpy_helper.to_array(self._constants[name], self._folder))

    def _numbers_of(self, node: Any) -> tuple[float, ...]:
        scalars = (name for name in node.input if name in self._constants and not self._constants[name].dims)
        attributes = (each.f for each in node.attribute if each.type == onnx.AttributeProto.FLOAT)
        return (*attributes, *(float(self._values(name)) for name in scalars))

    def constants(self) -> Iterator[tuple[Key, torch.Tensor]]:
        return ((name, self._values(name)) for name in self._constants)

    def run(self, keep: Keep, fed: Mapping[Key, torch.Tensor]) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        feed = {
            f"{name} as fed": each.reshape(self._shapes[name]).to(self._dtypes[name]).numpy()
            for name, each in fed.items()
        }
        for name, values in feed.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, values.shape))
        for node in model.graph.node:
            node.input[:] = [f"{name} as fed" if name in fed else name for name in node.input]
        del model.graph.output[:], model.graph.value_info[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=str(name)) for name in self.steps)
        session = onnx_session(model.SerializeToString(), self._folder, is_optimized=False)
        for key, values in zip(self.steps, session.run(None, onnx_feed(session, self._inputs) | feed), strict=True):
            # A sequence comes as a list.
            if getattr(values, "dtype", None) is not None and values.dtype.kind in "fiu":
                self._show(keep, key, torch.as_tensor(values))
        # An exporter computes beforehand what does not depend on the inputs, such as a table of rotations.
        for table in (name for name, each in self._constants.items() if len(each.dims) > 2 and each.dims[0] == 1):
            self._show(keep, table, self._values(table))

    def _show(self, keep: Keep, name: Key, values: torch.Tensor) -> None:
        self._dtypes[name], self._shapes[name] = values.dtype, values.shape
        keep(name, values)
