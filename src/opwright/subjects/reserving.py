"""Running code on tensors that are too large to make. They are only reserved, and operators on them do not run."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from opwright._torch import TorchDispatchMode, argument_names, without_modes, written_arguments
from opwright.core.call import Call
from opwright.execution.calls import EMPTY
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.sampling import Contents, Fill, Sampling
from opwright.graph.nodes import tensors_in
from opwright.subjects.cost import foreseen_cost

#: What one operator that is really computed may cost, and all of them together, in elements.
_MOST_FOR_ONE, _MOST_FOR_ALL = 10_000_000, 60_000_000
_MOST_CALLS = 20_000
_DESCRIBING = frozenset({"_unsafe_view", "detach_", "lift_fresh", "t_", "transpose_", "squeeze_", "unsqueeze_"})
_CONSTANTS = {"zeros": 0, "zero": 0, "ones": 1}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(values: torch.Tensor) -> np.ndarray:
    with without_modes():
        return values.contiguous().view(_BITS[values.itemsize]).numpy()


def from_bits(bits: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    with without_modes():
        return torch.from_numpy(np.ascontiguousarray(bits).view("u1")).view(dtype)


def coordinates(tensor: torch.Tensor, elements: np.ndarray) -> list[np.ndarray]:
    """Of some elements of the storage of a tensor that fills it."""
    return [elements // max(stride, 1) % size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]


def _from_tile(like: torch.Tensor, tile: torch.Tensor, bits: np.ndarray, elements: np.ndarray) -> np.ndarray:
    places = [each % size for each, size in zip(coordinates(like, elements), tile.shape, strict=True)]
    return bits[tuple(places)] if places else np.broadcast_to(bits, elements.shape)


def tiled(like: torch.Tensor, tile: torch.Tensor) -> Contents:
    """The tile over and over, along each dimension."""
    if tile.itemsize > 8 or not tile.numel():
        return Contents()
    return Contents(partial(_from_tile, like, tile, bits_of(tile)), tile.itemsize)


def _copied(source: torch.Tensor, fill: Fill, copy: torch.Tensor, elements: np.ndarray) -> np.ndarray:
    places = zip(coordinates(copy, elements), source.stride(), strict=True)
    bits = fill(sum((place * stride for place, stride in places), np.full_like(elements, source.storage_offset())))
    with without_modes():
        return bits_of(from_bits(bits, source.dtype).to(copy.dtype))


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


class Reserving(TorchDispatchMode):
    def __init__(self, sampling: Sampling, most_for_one: int = _MOST_FOR_ONE) -> None:
        super().__init__()
        self._sampling, self._most_for_one, self._calls = sampling, most_for_one, 0
        self._left = max(_MOST_FOR_ALL, 5 * most_for_one)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._result(func, args, kwargs or {})
        except CannotSimulate as refusal:
            self._sampling.refusal = refusal
            raise

    def _result(self, func: Any, args: Any, kwargs: Any) -> Any:
        call, name = Call(tuple(args), kwargs), func.overloadpacket.__name__
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise CannotSimulate(f"it calls more than {_MOST_CALLS:,} operators")
        if func.is_view or name in _DESCRIBING:
            return call.apply(func)
        tensors = tensors_in((args, kwargs))
        written = tensors_in(written_arguments(func, call.args, call.kwargs))
        cost = foreseen_cost(func, args) or max(map(torch.numel, tensors), default=0)
        reads = [] if name.startswith("new_") or name.endswith("_like") else tensors
        is_real = cost <= min(self._most_for_one, self._left) and all(map(self._sampling.is_real, reads))
        if is_real and name not in EMPTY:
            self._left -= cost
        result = call.apply(func) if is_real else self._reserved_result(func, call, tensors)
        storages = {id(each.untyped_storage()) for each in tensors if each.layout == torch.strided}
        fresh = [
            each
            for each in tensors_in(result)
            if each.layout == torch.strided and id(each.untyped_storage()) not in storages
        ]
        for each in (*written, *fresh):
            self._sampling.hold(each, self._contents(func, call, each), is_real=is_real)
        return result

    def _reserved_result(self, func: Any, call: Call, tensors: Sequence[torch.Tensor]) -> Any:
        metas = {id(each): _on_meta(each) for each in tensors}
        originals = {id(metas[id(each)]): each for each in tensors}
        device = call.kwargs.get("device") or next((each.device for each in tensors if each.ndim), "cpu")
        on_meta = call.map(lambda leaf: metas.get(id(leaf), leaf))
        placement = {"device": torch.device("meta")} if "device" in argument_names(func) else {}
        try:
            result = func(*on_meta.args, **{**on_meta.kwargs, **placement})
        except Exception:
            raise CannotSimulate(f"`{func.overloadpacket.__name__}` needs values that were not computed") from None

        def reserved(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            return originals[id(leaf)] if id(leaf) in originals else self._sampling.reserve(leaf, device, Contents())

        return Call((result,), {}).map(reserved).args[0]

    def _contents(self, func: Any, call: Call, result: torch.Tensor) -> Contents:
        name, size = func.overloadpacket.__name__, result.itemsize
        if size > 8 or result.numel() * size != result.untyped_storage().nbytes():
            return Contents()
        if name in EMPTY:
            return Contents(is_empty=True)
        plain = name.removeprefix("new_").removesuffix("_like").removesuffix("_")
        value = call.args[-1] if plain in ("full", "fill") else _CONSTANTS.get(plain)
        if isinstance(value, (int, float)):
            bits = bits_of(torch.full((1,), value, dtype=result.dtype, device="cpu"))
            return Contents(lambda elements: np.broadcast_to(bits, elements.shape), size, constant=value)
        if name in ("clone", "_to_copy") and (fill := self._sampling.fill_of(call.args[0])):
            return Contents(partial(_copied, _on_meta(call.args[0]), fill, _on_meta(result)), size)
        return Contents()


class KeepingInTorch(TorchFunctionMode):
    """What leaves PyTorch would be read as it lies in memory."""

    _EXITS = tuple(getattr(torch.Tensor, name) for name in ("numpy", "__array__", "tolist", "__dlpack__", "__repr__"))

    def __init__(self, sampling: Sampling) -> None:
        super().__init__()
        self._sampling = sampling

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._EXITS and not self._sampling.is_real(args[0]):
            raise CannotSimulate(f"`{func.__name__}` needs values that were not computed")
        return func(*args, **(kwargs or {}))
