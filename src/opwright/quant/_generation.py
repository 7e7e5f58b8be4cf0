"""Hugging Face's `generate`, on a model with no weights of its own that calls the quantized one for each token."""

import json
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from opwright.quant._errors import QuantizationError
from opwright.quant._source import Source

_ON_CPU = {"device": torch.device("cpu"), "dtype": torch.float32}
#: `generate` passes these, and they do not change the answer.
_HINTS = ("cache_position", "logits_to_keep")


def config_of(source: Source) -> Any:
    import transformers

    values = json.loads(source.config)
    kind = values.get("model_type")
    known = kind in transformers.CONFIG_MAPPING
    return (transformers.CONFIG_MAPPING[kind] if known else transformers.PretrainedConfig).from_dict(values)


def generator(module: Any, source: Source, config: Any) -> Any:
    import transformers

    model = (_with_encoder(module, source, config) if source.encoder_inputs else _decoder(module, config)).eval()
    if source.generation_config:
        model.generation_config = transformers.GenerationConfig.from_dict(json.loads(source.generation_config))
    return model


def _decoder(module: torch.nn.Module, config: Any) -> Any:
    import transformers

    class Generator(transformers.PreTrainedModel, transformers.GenerationMixin):  # type: ignore[misc]
        device, dtype = _ON_CPU.values()

        def forward(
            self,
            input_ids: Tensor,
            attention_mask: Tensor | None = None,
            position_ids: Tensor | None = None,
            cache: Any = None,
            past_key_values: Any = None,
            use_cache: bool | None = None,
            return_dict: bool = True,
            cache_position: Tensor | None = None,
        ) -> Any:
            given = {"attention_mask": attention_mask, "position_ids": position_ids, "use_cache": use_cache}
            result = module(input_ids=input_ids, cache=cache, past_key_values=past_key_values, **given)
            return transformers.modeling_outputs.CausalLMOutputWithPast(**result)

    return Generator(config)


def _with_encoder(module: Any, source: Source, config: Any) -> Any:
    """It is of the original class, since some have a `generate` of their own, as Whisper does."""
    import transformers

    kind = getattr(transformers, source.architecture, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise QuantizationError(f"this model cannot generate: transformers has no model {source.architecture!r}")
    with torch.device("meta"):
        model = kind(config)
    model.__class__ = type(kind.__name__, (kind,), {**_ON_CPU, "__module__": kind.__module__})
    encoder, outputs = model.get_encoder(), transformers.modeling_outputs

    @wraps(encoder.forward)
    def encode(**given: Any) -> Any:
        main = given[source.main_input]
        arguments = source.graph_arguments({**given, "decoder_input_ids": torch.zeros(len(main), 1, dtype=torch.int64)})
        encoded = outputs.BaseModelOutput(last_hidden_state=module._encode(arguments))
        # The program reads sizes from it. As an item, it is repeated for each beam.
        encoded["encoder_input"] = main
        return encoded

    @wraps(model.forward)
    def decode(encoder_outputs: Any = None, **given: Any) -> Any:
        given = {name: value for name, value in given.items() if name not in _HINTS and value is not False}
        if encoder_outputs is None:
            result = module(**given)
        elif not hasattr(encoder_outputs, "encoder_input"):
            raise QuantizationError(f"a quantized model runs its own encoder. Pass `{source.main_input}` instead")
        else:
            given[source.main_input] = encoder_outputs.encoder_input
            result = source.call(partial(module._decode, encoder_outputs), (), given)
        return outputs.Seq2SeqLMOutput(**result)

    encoder.forward, model.forward = encode, decode
    return model
