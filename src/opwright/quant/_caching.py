"""Turns a Hugging Face language model into one that `torch.export` can capture together with its cache."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opwright._torch.export import assume_equal
from opwright.quant._batches import Batch
from opwright.quant._errors import QuantizationError
from opwright.quant._source import Source, cache_in, cache_name, cast, decoder_part, new_cache

#: A batch for an encoder alone gets the float model's reply, cut off after so many tokens.
_REPLY_LENGTH = 24


class WithCache(torch.nn.Module):
    """A language model whose cache comes in as tensors.

    It returns the logits, what the cache gains, and what an encoder made of its inputs.
    """

    def __init__(self, model: torch.nn.Module, source: Source) -> None:
        super().__init__()
        self.model, self.training, self._source = model, model.training, source

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, past: list[Tensor], *for_encoder: Tensor
    ) -> Any:
        cache, added = new_cache(has_encoder=bool(for_encoder)), list[Tensor]()
        own = decoder_part(cache)
        # Otherwise each tensor has sizes of its own, and the graph compares them all at every token.
        assume_equal(each.shape[0] for each in (input_ids, attention_mask, position_ids, *past, *for_encoder))
        assume_equal(each.shape[2] for each in past)
        for layer in range(len(past) // 2):
            own.update(past[2 * layer], past[2 * layer + 1], layer)
        update = own.update

        def noting(keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> Any:
            assert len(added) == 2 * layer, "its layers do not fill the cache in order"
            added.extend((keys, values))
            return update(keys, values, layer, *args, **kwargs)

        own.update = noting
        names = [*self._source.token_arguments, *self._source.encoder_inputs]
        given = dict(zip(names, (input_ids, attention_mask, position_ids, *for_encoder), strict=True))
        if for_encoder and "decoder_position_ids" not in self._source.positional:
            del given["decoder_position_ids"]
        result = self.model(**given, **{cache_name(self.model.forward): cache}, use_cache=True, return_dict=True)
        assert len(added) == len(past), "its layers do not all fill the cache"
        return (result.logits, added, result.encoder_last_hidden_state) if for_encoder else (result.logits, added)


@torch.no_grad()
def with_cache(model: Any, source: Source, batch: Batch) -> tuple[Source, Batch]:
    """The source of a model that can generate, and an example for `WithCache`. Otherwise it raises the reason."""
    if not (source.config and callable(getattr(model, "can_generate", None)) and model.can_generate()):
        raise QuantizationError(source.obstacle)
    source = replace(source, positional=list(inspect.signature(model.forward).parameters), obstacle="")
    given, example = source.named(*batch), {}
    if model.config.is_encoder_decoder:
        main = given[source.main_input][:1]
        # Export takes an extent of 1 to be fixed.
        main = main.repeat(2, 2 if main.shape[1] == 1 and main.ndim == 2 else 1, *[1] * (main.ndim - 2))
        source = replace(source, encoder_inputs=_read_by_encoder(model, source.main_input, main))
        example[source.main_input] = main
        given.pop("labels", None)
    if other := [name for name in given if name not in source.arguments]:
        raise QuantizationError(f"its batches hold `{other[0]}`, which generating does not pass")
    example[source.token_arguments[0]] = torch.zeros(2, 4, dtype=torch.int64)
    cache = decoder_part(cache_in(dict(model(**example, use_cache=True, return_dict=True))))
    if kinds := {type(layer).__name__ for layer in cache.layers} - {"DynamicLayer"}:
        raise QuantizationError(f"its cache has a {kinds.pop()}, and only full attention is captured")
    filled = (tensor for layer in cache.layers if layer.keys is not None for tensor in (layer.keys, layer.values))
    source = replace(source, cache=[[tensor.shape[1], tensor.shape[3]] for tensor in filled])
    return source, Batch(source.graph_arguments(example, earlier=3), {})


def _read_by_encoder(model: Any, name: str, main: Tensor) -> tuple[str, ...]:
    """Some encoders take a mask only to ignore it, and are then given masks of any shape."""
    encoder, mask = model.get_encoder(), torch.ones(main.shape[:2], dtype=torch.int64)
    if "attention_mask" not in inspect.signature(encoder.forward).parameters:
        return (name,)
    mask[:, mask.shape[1] // 2 :] = 0
    plain, masked = (encoder(**{name: main}, attention_mask=each)[0] for each in (None, mask))
    return (name,) if torch.equal(plain, masked) else (name, "attention_mask")


def with_decoder_inputs(model: Any, source: Source, batch: Batch) -> Batch:
    """A calibration batch of an encoder-decoder may hold `labels` instead, or only what the encoder reads."""
    given = source.named(*batch)
    if given.get("decoder_input_ids") is not None:
        return batch
    config = model.generation_config
    if (labels := given.pop("labels", None)) is not None:
        tokens = torch.cat([torch.full_like(labels[:, :1], config.decoder_start_token_id), labels[:, :-1]], 1)
        mask = tokens >= 0
    else:
        asked = {name: given[name] for name in (source.main_input, "attention_mask") if name in given}
        asked = cast(asked, source.half, torch.float32) if source.half else asked
        options = {"max_new_tokens": _REPLY_LENGTH, "do_sample": False, "num_beams": 1, "return_dict_in_generate": True}
        tokens = model.generate(**asked, **options)["sequences"]
        mask = (tokens != config.pad_token_id).index_fill(1, torch.tensor(0), True)
    return Batch((), given | {"decoder_input_ids": tokens.clamp(min=0), "decoder_attention_mask": mask.long()})
