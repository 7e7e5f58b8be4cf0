"""The module that `convert` and `load` return."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from opwright._torch.eager import is_plain_eager
from opwright.quant._errors import QuantizationError
from opwright.quant._generation import config_of, generator
from opwright.quant._onnx import in_onnx_operators
from opwright.quant._passes.lower import directly, lower
from opwright.quant._program import Program, refs_in, spelt
from opwright.quant._signature import Signature
from opwright.quant._source import Source
from opwright.quant._stages import Stages
from opwright.quant._structure import Fields


@dataclass(frozen=True)
class Layer:
    """One call of the model."""

    #: The module that made the call. It is "" for the model's own `forward`.
    name: str
    op: str
    int8: bool
    #: Why it stayed float, or what it was merged into.
    reason: str = ""
    #: The signal-to-noise ratio of its result in decibels, given right inputs. None unless it rounds.
    snr: float | None = None
    #: That of the model's outputs, if only this call rounded.
    effect: float | None = None


@dataclass(frozen=True)
class Agreement:
    """How close the whole model's outputs are to float32's."""

    #: The signal-to-noise ratio of the worst output, in decibels.
    snr: float | None = None
    #: Whether that is from a batch that did not set the grids.
    held_out: bool = False
    #: With a metric of the user's: its value for the float model, and for this one.
    float_score: float | None = None
    score: float | None = None
    #: For a language model: the share of positions at which its likeliest next token is float32's.
    same_token: float | None = None
    #: Its perplexity over float32's, on text that float32 would write.
    perplexity_ratio: float | None = None


class QuantizedModule(torch.nn.Module):
    """An int8 model, for inference on the CPU. It is called as the float model was, and records no gradients."""

    device, dtype = torch.device("cpu"), torch.float32

    def __init__(
        self,
        program: Program,
        constants: dict[str, Tensor],
        signature: Signature,
        layers: list[Layer],
        source: Source | None = None,
        agreement: Agreement | None = None,
    ) -> None:
        super().__init__()
        self.eval()
        self._program, self._signature, self._layers = program, signature, layers
        self._source, self._agreement, self._names = source or Source(), agreement or Agreement(), list(constants)
        for name, tensor in constants.items():
            self.register_buffer(name, tensor)
        self._forget_functions()
        self.register_load_state_dict_post_hook(_unpack)
        self.__class__ = _class_called(self._source.architecture)

    def _forget_functions(self) -> None:
        self._direct: Callable[..., list[Any]] | None = None
        self._stages: Stages | None = None
        # A tracer swaps the buffers for stand-ins, so its function takes them as inputs.
        self._traceable = lower(replace(self._program, inputs=[*self._program.inputs, *self._names]), {})
        self._for_onnx = partial(lower, self._program, self._constants, in_onnx_operators)

    @property
    def _constants(self) -> dict[str, Tensor]:
        return dict(self.named_buffers(remove_duplicate=False))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self._source.config:
            return self._source.call(self._run_graph, args, kwargs)
        if not self._source.cache:
            known = self._signature.arguments
            kwargs = {name: each for name, each in kwargs.items() if name in known or not _is_default(name, each)}
        result = self._source.call(self._run_graph, args, kwargs)
        if isinstance(result, Fields) and is_plain_eager() and (transformers := sys.modules.get("transformers")):
            # A pipeline turns any other dict into a plain one, and then asks for its item 0.
            return transformers.utils.ModelOutput(result)
        return result

    def _run_graph(self, *args: Any, **kwargs: Any) -> Any:
        by_name = self._signature.tensors_of(args, kwargs)
        inputs = [by_name[name] for name in self._program.inputs]
        if is_plain_eager(*inputs):
            run = self._direct = self._direct or lower(self._program, self._constants, directly)
        elif not torch.compiler.is_dynamo_compiling() and torch.onnx.is_in_onnx_export():
            run = self._for_onnx()
        else:
            run, inputs = self._traceable, [*inputs, *(getattr(self, name) for name in self._names)]
        with torch.no_grad(), _without_autocast():
            return self._signature.result_from(run(*inputs))

    def _staged(self) -> Stages:
        if self._stages is None:
            for_encoder = list(self._signature.arguments.values())[-len(self._source.encoder_inputs) :]
            self._stages = Stages(self._program, self._constants, list(refs_in(for_encoder)))
        return self._stages

    def _encode(self, arguments: Sequence[Any]) -> Tensor:
        with torch.no_grad(), _without_autocast():
            return self._staged().encode(self._signature.tensors_of(arguments, {}))

    def _decode(self, encoded: Any, *arguments: Any) -> Any:
        """One step of `generate`. `encoded` lives as long as that does, and so keeps what all steps share."""
        inputs, hidden = self._signature.tensors_of(arguments, {}), encoded.last_hidden_state
        with torch.no_grad(), _without_autocast():
            if getattr(encoded, "started_from", None) is not hidden:
                encoded.started_from, encoded.started = hidden, self._staged().start(inputs, hidden)
            return self._signature.result_from(self._staged().decode(inputs, encoded.started))

    @cached_property
    def config(self) -> Any:
        """That of the Hugging Face model that this was made from."""
        if not self._source.config:
            raise AttributeError("config")
        return config_of(self._source)

    @cached_property
    def _generator(self) -> list[Any]:
        """In a list, so that it does not become a submodule."""
        if not self._source.cache:
            raise QuantizationError(f"this model cannot generate: {self._source.obstacle}")
        return [generator(self, self._source, self.config)]

    @property
    def generation_config(self) -> Any:
        if not self._source.cache:
            raise AttributeError("generation_config")
        return self._generator[0].generation_config

    @generation_config.setter
    def generation_config(self, config: Any) -> None:
        self._generator[0].generation_config = config

    @property
    def main_input_name(self) -> str:
        return self._source.main_input

    def can_generate(self) -> bool:
        return bool(self._source.cache)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """Hugging Face's `generate`, for a language model."""
        return self._generator[0].generate(*args, **kwargs)

    def _get_name(self) -> str:
        return QuantizedModule.__name__

    def extra_repr(self) -> str:
        return "\n".join(spelt(step.op) for step in self._program.steps)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Functions and packed weights cannot be copied, and are made again.
        made = ("_direct", "_stages", "_traceable", "_for_onnx", "_generator")
        return _blank, (), {name: value for name, value in self.__dict__.items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks these.
        super().__setstate__(
            {"_source": Source(), "_agreement": Agreement(), "_names": list(state["_buffers"]), **state}
        )
        self._forget_functions()
        self.__class__ = _class_called(self._source.architecture)


@cache
def _class_called(architecture: str) -> type[QuantizedModule]:
    """Hugging Face's pipelines tell what a model can do by the name of its class."""
    return type(architecture, (QuantizedModule,), {}) if architecture else QuantizedModule


def _blank() -> QuantizedModule:
    return QuantizedModule.__new__(QuantizedModule)


def _is_default(name: str, value: Any) -> bool:
    """Whether a Hugging Face model does the same without this argument, which a tokenizer or a pipeline adds."""
    if name == "attention_mask" and isinstance(value, Tensor):
        return value.ndim == 2 and bool(value.all())
    return value is None or (name == "return_dict" and value is True) or (name == "use_cache" and value is False)


def _without_autocast() -> Any:
    """The graph's dtypes are fixed, and autocast would change them."""
    return torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext()


def _unpack(module: QuantizedModule, _: object) -> None:
    module._forget_functions()
