"""`torch.onnx.export`, run by one of ONNX Runtime's execution providers."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch

from opwright._torch import compilers
from opwright._torch.onnx import deferring_translation_errors, reusing_onnx_registry
from opwright.backends._capture import capture, capture_source
from opwright.backends._standalone import dense_copies, needing_extra
from opwright.core.backend import Arithmetic, Backend, Compiled, Evidence, StageError, TensorFunction, stage
from opwright.core.errors import UsageError, unknown
from opwright.core.quoting import quoted
from opwright.graph.onnx_files import import_onnxruntime

_SUFFIX = "ExecutionProvider"
_ON_GPU = ("CUDA", "Tensorrt", "ROCM", "MIGraphX", "Dml")
_TF32_BY_DEFAULT = ("CUDA", "Tensorrt")
#: No translation of the operator, no kernel for it, or a dtype that ONNX does not define it for.
_REFUSAL = re.compile(r"No ONNX function found|NOT_IMPLEMENTED|Type 'tensor\(\w+\)' of input parameter .* is invalid")


def open_session(model: Any, provider: Any) -> Any:
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return ort.InferenceSession(model.SerializeToString(), options, [provider], enable_fallback=False)


def complex_outputs(exported: Any) -> list[bool]:
    return [node.meta["val"].is_complex() for node in exported.graph.output_node().args[0]]


def as_function(program: Any, session: Any, is_complex: Sequence[bool]) -> TensorFunction:
    """ONNX holds a complex number as two reals, and returns the inputs that were written to after the outputs."""
    program.initialize_inference_session(lambda _: session)
    return lambda *tensors: [
        torch.complex(out[..., 0], out[..., 1]) if pairs and out.shape[-1:] == (2,) else out
        for out, pairs in zip(program(*dense_copies(tensors)), is_complex, strict=False)
    ]


def fallbacks(session: Any, provider: str) -> list[str]:
    parts = session.get_provider_graph_assignment_info()
    return sorted({node.op_type for part in parts if part.ep_name != provider for node in part.get_nodes()})


def _root_cause(error: BaseException) -> BaseException:
    """The exporter wraps each error in pages of advice."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _translated(fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> tuple[Any, Any]:
    """The exported program, and the ONNX program that is made of it."""
    exported = capture(fn, dense_copies(inputs))
    try:
        with reusing_onnx_registry(), compilers.decomposing_quickly():
            return exported, torch.onnx.export(exported, dynamo=True, verbose=False)
    except Exception as error:
        raise StageError("lowering", _root_cause(error)) from error


def _raise(error: Exception, *_: torch.Tensor) -> None:
    raise error


def _part_of(program: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    import onnx_ir

    model = program.model
    graph = onnx_ir.convenience.extract(model.graph, inputs, outputs)
    part = onnx_ir.Model(graph, ir_version=model.ir_version, functions=list(model.functions.values()))
    return torch.onnx.ONNXProgram(part, None)


def _among_sources(nodes: Collection[Any], outputs: Sequence[Any]) -> list[Any]:
    """Those of the nodes that the outputs are computed from, in their order."""
    sources, pending = set(), [value.producer() for value in outputs] if nodes else []
    while pending:
        if (node := pending.pop()) is not None and node not in sources:
            sources.add(node)
            pending += node.predecessors()
    return [node for node in nodes if node in sources]


class OnnxRuntime(Backend):
    packages = ("onnx", "onnxscript")
    takes_batches_apart = True

    def __init__(self, provider: str = "CPU") -> None:
        with needing_extra("onnx", "onnxruntime"):
            self._ort = import_onnxruntime()
            import onnxscript  # noqa: F401
        if not hasattr(self._ort.InferenceSession, "get_provider_graph_assignment_info"):
            raise UsageError(f"onnxruntime {self._ort.__version__} cannot tell where a node ran: 1.24 or later can")
        name, _, index = ("CPU", ":", provider) if provider.isdigit() else provider.partition(":")
        available = {each.removesuffix(_SUFFIX).lower(): each for each in self._ort.get_available_providers()}
        self.provider = available.get(name.lower().removesuffix(_SUFFIX.lower()), "")
        if not self.provider:
            names = [each.removesuffix(_SUFFIX) for each in available.values()]
            raise unknown("execution provider for this build of onnxruntime:", name, names)
        self._choice = (self.provider, {"device_id": index} if index else {})
        self._require_provider()
        self.arithmetic = Arithmetic(tf32=self.provider.removesuffix(_SUFFIX) in _TF32_BY_DEFAULT)
        self.accelerators = int(self.provider.removesuffix(_SUFFIX) in _ON_GPU)

    def _require_provider(self) -> None:
        """A provider whose libraries are missing is only warned about, and everything then runs on the CPU."""
        import onnx.parser

        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 18]> probe (float[2] x) => (float[2] y) { y = Relu(x) }'
        )
        self._probe = open_session(model, self._choice)
        if self.provider not in self._probe.get_providers():
            raise UsageError(f"onnxruntime could not load {self.provider}: a library or a device is missing")

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        exported, program = _translated(fn, inputs)
        return self._opened(program, complex_outputs(exported))

    def compile_apart(
        self, fn: TensorFunction, inputs: Sequence[torch.Tensor], parts: Sequence[tuple[slice, slice]]
    ) -> Sequence[Compiled]:
        """Exporting is what costs. With a session for each part, a missing translation or kernel spoils no other."""
        with deferring_translation_errors() as errors:
            exported, program = _translated(fn, inputs)
        is_complex, whole = complex_outputs(exported), program.model.graph
        if len(whole.inputs) != len(inputs) or len(whole.outputs) < parts[-1][1].stop:
            raise ValueError("the export has dropped some of the batch's inputs or outputs")
        untranslated = [_among_sources(errors, whole.outputs[outputs]) for _, outputs in parts]
        if set().union(*untranslated) != errors.keys():
            raise ValueError("a call that has no translation belongs to no part of the batch")

        def opened(own_inputs: slice, own_outputs: slice, own_untranslated: Sequence[Any]) -> Compiled:
            if own_untranslated:
                return Compiled(partial(_raise, StageError("lowering", _root_cause(errors[own_untranslated[0]]))))
            try:
                part = _part_of(program, whole.inputs[own_inputs], whole.outputs[own_outputs])
                return self._opened(part, is_complex[own_outputs])
            except Exception as error:
                return Compiled(partial(_raise, error))

        return [opened(*part, nodes) for part, nodes in zip(parts, untranslated, strict=True)]

    def _opened(self, program: Any, is_complex: Sequence[bool]) -> Compiled:
        with stage("compile"):
            session = open_session(program.model_proto, self._choice)
        fell_back = fallbacks(session, self.provider)
        # A graph that was folded to constants has no node to show for it.
        native = not fell_back if session.get_provider_graph_assignment_info() else None
        return Compiled(as_function(program, session, is_complex), Evidence(native, fell_back))

    def synchronize(self) -> None:
        """A session's run has finished when it returns, so this only shows whether the provider still works."""
        if self.accelerators:
            self._probe.run(None, {"x": torch.ones(2).numpy()})

    def refuses(self, error: BaseException) -> bool:
        return bool(_REFUSAL.search(str(error))) or super().refuses(error) or compilers.is_data_dependent(error)

    def script(self, inputs: str, dynamic: bool) -> str:
        return (
            quoted(import_onnxruntime, dense_copies, open_session, complex_outputs, as_function)
            + "import_onnxruntime()\n"
            + capture_source(f"tuple(dense_copies({inputs}))")
            + "program = torch.onnx.export(exported, dynamo=True, verbose=False)\n"
            + f"session = open_session(program.model_proto, {self._choice!r})\n"
            + "f = as_function(program, session, complex_outputs(exported))"
        )

    def script_evidence(self) -> tuple[str, str]:
        return quoted(fallbacks), f"fallbacks(session, {self.provider!r})"

    def describe(self) -> dict[str, str]:
        # Each build is a distribution of its own, such as onnxruntime-gpu, so `packages` cannot name it.
        return {"device": self.provider, "onnxruntime": self._ort.__version__}

    def reset(self) -> None:
        compilers.forget_graphs()
