"""A file, loaded and bound to a reference."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from opwright._torch import leaves_with_paths, tree_unflatten
from opwright._torch.export import size_range
from opwright.core.call import Call
from opwright.core.errors import some_of
from opwright.execution.refusals import Refused
from opwright.graph.exported import load_exported
from opwright.graph.onnx_files import load_onnx, onnx_feed, stored_dtypes
from opwright.subjects.files.binding import Port, bound, inputs_of, outputs_of
from opwright.subjects.files.calling import as_called, exported_runner, onnx_runner
from opwright.subjects.slots import Slot
from opwright.subjects.structure import flatten

SUFFIXES = (".onnx", ".pt2")
_ROLE = "the candidate"


@dataclass(frozen=True)
class Contents:
    path: Path
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    run: Callable[[list[torch.Tensor]], list[torch.Tensor]]
    #: An expression for `run` in a script, and the function that it names.
    source: str
    runner: Callable[..., Any]
    #: A dtype narrower than float32 in which an ONNX file has its weights.
    stored_as: torch.dtype | None = None
    #: An ONNX model, or an exported module.
    model: Any = None
    #: By input and dimension, the sizes that an exported module takes.
    ranges: Sequence[tuple[int, int, range]] = ()


def _fixed_sizes(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


def _onnx_contents(path: Path) -> Contents:
    model, session = load_onnx(path, _ROLE)

    def port(each: Any) -> Port:
        return Port(each.name, _fixed_sizes(each.shape) or None, "float" in each.type or "double" in each.type)

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return [torch.as_tensor(each) for each in session.run(None, onnx_feed(session, tensors))]

    ports = (list(map(port, each)) for each in (session.get_inputs(), session.get_outputs()))
    return Contents(
        path,
        next(ports),
        next(ports),
        run,
        f"runner({str(path)!r})",
        onnx_runner,
        next(stored_dtypes(model), None),
        model,
    )


def _exported_contents(path: Path) -> Contents:
    exported = load_exported(path, _ROLE)
    nodes, module = {node.name: node for node in exported.graph.nodes}, exported.module()
    values = {name: nodes[name].meta["val"] for name in exported.graph_signature.user_inputs if name in nodes}
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    inputs = [Port(name, _fixed_sizes(value.shape), value.is_floating_point()) for name, value in tensors.items()]
    ranges = [
        (k, dim, size_range(exported, size))
        for k, value in enumerate(tensors.values())
        for dim, size in enumerate(value.shape)
        if not isinstance(size, int)
    ]
    # Its result, with a tensor of the right form for each that it would compute.
    results = [nodes[name].meta["val"] if name in nodes else name for name in exported.graph_signature.user_outputs]
    outputs = [
        Port(
            ".".join(re.findall(r"\w+", place)),
            _fixed_sizes(each.shape),
            each.is_floating_point(),
        )
        for place, each in leaves_with_paths(tree_unflatten(results, exported.call_spec.out_spec))
        if isinstance(each, torch.Tensor)
    ]
    source = f"runner((exported := torch.export.load({str(path)!r})).module(), exported.example_inputs)"
    run = exported_runner(module, exported.example_inputs)
    return Contents(path, inputs, outputs, run, source, exported_runner, model=module, ranges=ranges)


def read_contents(path: Path) -> Contents:
    return _onnx_contents(path) if path.suffix.lower() == ".onnx" else _exported_contents(path)


class ModelFile:
    """It is called as the reference is, and returns the outputs that both have, by their paths in the reference's."""

    def __init__(self, contents: Contents, reference: Any, call: Call, result: Any) -> None:
        self.contents, name = contents, contents.path.name
        self._own_inputs, self._own_outputs = inputs_of(reference, call), outputs_of(result)
        inputs = bound("input", name, contents.inputs, self._own_inputs)
        self.inputs = [inputs[k].path for k in range(len(contents.inputs))]
        self.outputs = {own.path: k for k, own in bound("output", name, contents.outputs, self._own_outputs).items()}
        tensors, leaves = flatten((call.args, call.kwargs)), call.leaves()
        #: Those of its inputs among the leaves of a call.
        self.positions = [next(k for k, leaf in enumerate(leaves) if leaf is tensors[path]) for path in self.inputs]
        buffers = contents.model.buffers() if isinstance(contents.model, torch.nn.Module) else ()
        self._buffers = [(each, each.clone()) for each in buffers]
        self._call = as_called(self._run, self.inputs, self.outputs)

    def reset(self) -> None:
        """An exported module may have updated its buffers."""
        with torch.no_grad():
            for buffer, values in self._buffers:
                buffer.copy_(values)

    def _run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        for k, dim, sizes in self.contents.ranges:
            if tensors[k].shape[dim] not in sizes:
                raise Refused(f"dimension {dim} of {self.contents.inputs[k].name} is outside its exported range")
        return self.contents.run(tensors)

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        return self._call(*args, **kwargs)  # type: ignore[no-any-return]

    @property
    def source(self) -> str:
        """An expression for it in a script, which has `as_called` and its `runner`."""
        return f"as_called({self.contents.source}, {self.inputs!r}, {self.outputs!r})"

    def _fixed(self) -> Iterator[tuple[Slot, str]]:
        for position, port in zip(self.positions, self.contents.inputs, strict=True):
            sizes = ((dim, size) for dim, size in enumerate(port.shape or ()) if size is not None)
            yield from ((Slot("tensor", position, dim), f"{port.name}.dim{dim} at {size}") for dim, size in sizes)

    @property
    def fixed_slots(self) -> set[Slot]:
        return {slot for slot, _ in self._fixed()}

    def limits(self) -> Iterator[str]:
        if fixed := [words for _, words in self._fixed()]:
            yield f"the file fixes {', '.join(fixed)}"
        if lacking := [each.name for each in self._own_inputs if each.path not in self.inputs]:
            yield f"the file does not take {some_of(lacking)}"
        if lacking := [each.name for each in self._own_outputs if each.path not in self.outputs]:
            yield f"the file does not give {some_of(lacking)}"
        if extra := [each.name for k, each in enumerate(self.contents.outputs) if k not in self.outputs.values()]:
            yield f"the reference has nothing to compare with the file's {some_of(extra)}"
