"""What is kept of a Hugging Face model besides its graph: its configuration, and how it is called with a cache."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from opwright.quant._batches import Batch
from opwright.quant._errors import QuantizationError
from opwright.quant._structure import Fields

#: Which of these a model calls its cache depends on the version of transformers.
_CACHE_NAMES = ("cache", "past_key_values")
_TOKEN_ARGUMENTS = ("input_ids", "attention_mask", "position_ids", *_CACHE_NAMES, "use_cache", "return_dict")


def _as_json(config: Any) -> str:
    return config.to_json_string(use_diff=False) if hasattr(config, "to_json_string") else ""


def _cache_name(function: Callable[..., Any]) -> str:
    return next(name for name in _CACHE_NAMES if name in inspect.signature(function).parameters)


def _cache_in(given: Mapping[str, Any]) -> Any:
    return next((given[name] for name in _CACHE_NAMES if given.get(name) is not None), None)


@dataclass
class Source:
    #: The JSON of `config` and of `generation_config`. They are empty for any other model.
    config: str = ""
    generation_config: str = ""
    #: For a language model that was captured with its cache: the heads and the width of each tensor in that, and the
    #: names that positional arguments get.
    cache: list[list[int]] = field(default_factory=list)
    positional: list[str] = field(default_factory=list)
    #: Why it has no `generate`.
    obstacle: str = "it is not a Hugging Face language model"

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Source":
        config, generation = (getattr(model, name, None) for name in ("config", "generation_config"))
        return cls(_as_json(config), _as_json(generation))

    def call(self, graph: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Calls the captured graph with the arguments of the original model."""
        if not self.cache:
            return graph(*args, **kwargs)
        given = dict(zip(self.positional, args, strict=False)) | {**kwargs}
        if other := [name for name, value in given.items() if name not in _TOKEN_ARGUMENTS and value is not None]:
            raise QuantizationError(f"a quantized language model takes {', '.join(_TOKEN_ARGUMENTS)}, not {other[0]}")
        cache = _cache_in(given)
        logits, added = graph(*self.graph_arguments(given))
        result: Any = Fields(logits=logits)
        if cache is not None or given.get("use_cache"):
            import transformers

            output = transformers.modeling_outputs.CausalLMOutputWithPast
            cache = transformers.DynamicCache() if cache is None else cache
            for layer in range(len(added) // 2):
                cache.update(added[2 * layer], added[2 * layer + 1], layer)
            result = output(logits=logits, **{_cache_name(output): cache})
        return tuple(result.values()) if given.get("return_dict") is False else result

    def graph_arguments(self, given: Mapping[str, Any], earlier: int = 0) -> tuple[Any, ...]:
        """Tokens, a mask, positions and the cache's tensors. Without a cache, those hold `earlier` zeros."""
        tokens, cache = given.get("input_ids"), _cache_in(given)
        if not isinstance(tokens, Tensor) or tokens.ndim != 2:
            raise QuantizationError("`input_ids` must be a tensor of [batch, tokens]")
        count, length = tokens.shape
        if cache is not None and type(cache).__name__ != "DynamicCache":
            raise QuantizationError(f"a quantized language model takes a DynamicCache, not a {type(cache).__name__}")
        if cache is not None and (earlier := cache.get_seq_length()):
            past = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        else:
            past = [torch.zeros(count, heads, earlier, width) for heads, width in self.cache]
        mask, positions = given.get("attention_mask"), given.get("position_ids")
        mask = torch.ones(count, earlier + length, dtype=torch.int64) if mask is None else mask.long()
        positions = torch.arange(earlier, earlier + length) if positions is None else positions
        return tokens.long(), mask, positions.long().expand(count, length).contiguous(), past


class WithCache(torch.nn.Module):
    """A language model whose cache comes in as tensors. It returns the logits, and what the cache gains."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.training = model.training

    def forward(self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, past: list[Tensor]) -> Any:
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        given = {"attention_mask": attention_mask, "position_ids": position_ids, _cache_name(self.model.forward): cache}
        logits = self.model(input_ids=input_ids, use_cache=True, return_dict=True, **given).logits
        whole = (tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
        return logits, [tensor.narrow(2, past[0].shape[2], input_ids.shape[1]) for tensor in whole]


def with_cache(model: Any, source: Source, batch: Batch) -> tuple[Source, Batch]:
    """The source of a decoder that can generate, and an example for `WithCache`. Otherwise it raises the reason."""
    if not (source.config and callable(getattr(model, "can_generate", None)) and model.can_generate()):
        raise QuantizationError(source.obstacle)
    names = list(inspect.signature(model.forward).parameters)
    given = dict(zip(names, batch.args, strict=False)) | batch.kwargs
    if model.config.is_encoder_decoder:
        raise QuantizationError("it has an encoder, and only the cache of a decoder alone is captured")
    if other := [name for name in given if name not in _TOKEN_ARGUMENTS]:
        raise QuantizationError(f"its batches hold `{other[0]}`, which generating does not pass")
    tokens = given["input_ids"].new_zeros(2, 4)
    with torch.no_grad():
        cache = _cache_in(dict(model(input_ids=tokens, use_cache=True, return_dict=True)))
    if kinds := {type(layer).__name__ for layer in cache.layers} - {"DynamicLayer"}:
        raise QuantizationError(f"its cache has a {kinds.pop()}, and only full attention is captured")
    shapes = [[tensor.shape[1], tensor.shape[3]] for layer in cache.layers for tensor in (layer.keys, layer.values)]
    source = Source(source.config, source.generation_config, shapes, names, "")
    return source, Batch(source.graph_arguments({"input_ids": tokens}, earlier=3), {})


def config_of(source: Source) -> Any:
    import transformers

    values = json.loads(source.config)
    kind = values.get("model_type")
    known = kind in transformers.CONFIG_MAPPING
    return (transformers.CONFIG_MAPPING[kind] if known else transformers.PretrainedConfig).from_dict(values)


def generator(module: torch.nn.Module, source: Source, config: Any) -> Any:
    """A Hugging Face model that has no layers of its own, and calls `module` for each step."""
    import transformers

    class Generator(transformers.PreTrainedModel, transformers.GenerationMixin):  # type: ignore[misc]
        device, dtype = torch.device("cpu"), torch.float32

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

    model = Generator(config).eval()
    if source.generation_config:
        model.generation_config = transformers.GenerationConfig.from_dict(json.loads(source.generation_config))
    return model
