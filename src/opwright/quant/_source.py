"""What is kept of the float model besides its graph, and how a call in that model's terms reaches the graph."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from opwright._torch import tree_leaves, tree_map_only
from opwright.quant._errors import QuantizationError
from opwright.quant._structure import Fields

#: Which of these a model calls its cache depends on the version of transformers.
CACHE_NAMES = ("cache", "past_key_values")
_TOKEN_ARGUMENTS = ("input_ids", "attention_mask", "position_ids")


def _as_json(config: Any) -> str:
    return config.to_json_string(use_diff=False) if hasattr(config, "to_json_string") else ""


def cache_name(function: Callable[..., Any]) -> str:
    return next(name for name in CACHE_NAMES if name in inspect.signature(function).parameters)


def cache_in(given: Mapping[str, Any]) -> Any:
    return next((given[name] for name in CACHE_NAMES if given.get(name) is not None), None)


def decoder_part(cache: Any) -> Any:
    """What an encoder adds to a cache never changes, and is computed by the graph."""
    return getattr(cache, "self_attention_cache", cache)


@dataclass
class Source:
    #: The JSON of `config` and of `generation_config`. They are empty unless the model is from Hugging Face.
    config: str = ""
    generation_config: str = ""
    #: For a language model that was captured with its cache: the heads and the width of each tensor in that, and the
    #: names that positional arguments get.
    cache: list[list[int]] = field(default_factory=list)
    positional: list[str] = field(default_factory=list)
    #: Why it has no `generate`.
    obstacle: str = "it is not a Hugging Face language model"
    #: The name of the model's class in transformers, and that of its main argument.
    architecture: str = ""
    main_input: str = "input_ids"
    #: For an encoder-decoder that can generate: the arguments that its encoder reads.
    encoder_inputs: tuple[str, ...] = ()
    #: The half type that the model was given in. Its graph is in float32.
    half: torch.dtype | None = None

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Source":
        config, generation = (getattr(model, name, None) for name in ("config", "generation_config"))
        known = (kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("transformers.models."))
        main_input = getattr(model, "main_input_name", cls.main_input)
        return cls(_as_json(config), _as_json(generation), architecture=next(known, ""), main_input=main_input)

    @property
    def token_arguments(self) -> list[str]:
        """What the decoder's tokens, mask and positions are called."""
        return [f"decoder_{name}" if self.encoder_inputs else name for name in _TOKEN_ARGUMENTS]

    @property
    def arguments(self) -> list[str]:
        """All that a model which was captured with its cache takes."""
        tensors = dict.fromkeys([*self.encoder_inputs, *self.token_arguments, "attention_mask"])
        return [*tensors, *CACHE_NAMES, "use_cache", "return_dict"]

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.positional, args, strict=False)) | {**kwargs}

    def call(self, graph: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Calls the captured graph with the arguments of the original model. Half floats in give half floats out."""
        if self.half and any(getattr(leaf, "dtype", None) == self.half for leaf in tree_leaves((args, kwargs))):
            args, kwargs = cast((args, kwargs), self.half, torch.float32)
            return cast(self.call(graph, args, kwargs), torch.float32, self.half)
        return self._call_with_cache(graph, self.named(args, kwargs)) if self.cache else graph(*args, **kwargs)

    def _call_with_cache(self, graph: Callable[..., Any], given: Mapping[str, Any]) -> Any:
        if other := [name for name, value in given.items() if name not in self.arguments and value is not None]:
            raise QuantizationError(f"a quantized language model takes {', '.join(self.arguments)}, not {other[0]}")
        cache = cache_in(given)
        logits, added, *encoded = graph(*self.graph_arguments(given))
        result: Any = Fields(logits=logits)
        if encoded:
            result["encoder_last_hidden_state"] = encoded[0]
        if cache is not None or given.get("use_cache"):
            import transformers

            outputs = transformers.modeling_outputs
            output = outputs.Seq2SeqLMOutput if encoded else outputs.CausalLMOutputWithPast
            cache = new_cache(has_encoder=bool(encoded)) if cache is None else cache
            needs_encoder_part = encoded and not cache.get_seq_length()
            for layer, (keys, values) in enumerate(zip(added[::2], added[1::2], strict=True)):
                decoder_part(cache).update(keys, values, layer)
                if needs_encoder_part:
                    # Whisper's `generate` takes this part apart by batch, so it must hold tensors.
                    cache.cross_attention_cache.update(keys[:, :, :0], values[:, :, :0], layer)
            result = output(**result, **{cache_name(output): cache})
        return tuple(result.values()) if given.get("return_dict") is False else result

    def graph_arguments(self, given: Mapping[str, Any], earlier: int = 0) -> tuple[Any, ...]:
        """Tokens, a mask, positions, the cache's tensors, and an encoder's inputs.

        Without a cache, its tensors hold `earlier` zeros.
        """
        tokens, mask, positions = map(given.get, self.token_arguments)
        cache = decoder_part(cache_in(given))
        if not isinstance(tokens, Tensor) or tokens.ndim != 2:
            raise QuantizationError(f"`{self.token_arguments[0]}` must be a tensor of [batch, tokens]")
        count, length = tokens.shape
        if cache is not None and type(cache).__name__ != "DynamicCache":
            raise QuantizationError(f"a quantized language model takes a DynamicCache, not a {type(cache).__name__}")
        if cache is not None and (earlier := cache.get_seq_length()):
            past = [tensor for layer in cache.layers[: len(self.cache) // 2] for tensor in (layer.keys, layer.values)]
        else:
            past = [torch.zeros(count, heads, earlier, width) for heads, width in self.cache]
        mask = torch.ones(count, earlier + length, dtype=torch.int64) if mask is None else mask.long()
        positions = torch.arange(earlier, earlier + length) if positions is None else positions
        own = tokens.long(), mask, positions.long().expand(count, length).contiguous(), past
        return (*own, *self._encoder_arguments(given))

    def _encoder_arguments(self, given: Mapping[str, Any]) -> list[Tensor]:
        if not self.encoder_inputs:
            return []
        main, mask = given.get(self.main_input), given.get("attention_mask")
        if not isinstance(main, Tensor) or main.ndim < 2:
            raise QuantizationError(f"the encoder needs `{self.main_input}`, as a batch")
        main = main.float() if main.is_floating_point() else main.long()
        if "attention_mask" not in self.encoder_inputs:
            return [main]
        return [main, torch.ones(main.shape[:2], dtype=torch.int64) if mask is None else mask.long()]


def new_cache(*, has_encoder: bool) -> Any:
    from transformers import DynamicCache, EncoderDecoderCache

    return EncoderDecoderCache(DynamicCache(), DynamicCache()) if has_encoder else DynamicCache()


def cast(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda each: each.to(new) if each.dtype == old else each, values)
