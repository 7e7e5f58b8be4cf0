"""Asking a reference about other inputs than its example: whether it accepts them, at what cost, and what it says."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from opwright._torch import version_counter, without_onednn
from opwright.core.call import Call
from opwright.subjects.cost import Cost, Meter, TooLarge
from opwright.subjects.pairing import build, state_of
from opwright.subjects.scaling import Examples
from opwright.subjects.slots import Sizes, Slot, slots_of, with_leaves
from opwright.subjects.structure import flatten
from opwright.subjects.task import Task

#: No case may cost more elements or calls than this, or than a few times the example.
_MOST_ELEMENTS, _MOST_CALLS = 1_500_000, 1500
#: What one kind of questions may cost in all.
_PROBING_ELEMENTS = 20_000_000

Leaves = Mapping[int, Any]


@dataclass(frozen=True)
class Accepted:
    """What the reference made of some inputs."""

    cost: Cost
    #: Of its outputs and its parameters.
    shapes: Sequence[tuple[int, ...]]
    is_finite: bool
    #: Of its outputs, and of what it wrote to the part of each input that the example has too.
    digest: bytes


def _digest(tensors: Sequence[torch.Tensor]) -> bytes:
    digest = hashlib.blake2b()
    for tensor in (each for each in tensors if each.layout == torch.strided and not each.is_quantized):
        plain = tensor.detach().cpu().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        digest.update(repr(plain.shape).encode())
        digest.update(plain.reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def repeated(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A new tensor, in which each dimension is cut or starts over."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    if tuple(shape) == tensor.shape:
        return tensor.clone(memory_format=torch.contiguous_format)
    cut = tensor[tuple(slice(size) for size in shape)]
    turns = [-(-new // max(old, 1)) for new, old in zip(shape, cut.shape, strict=True)]
    return cut.repeat(turns)[tuple(slice(size) for size in shape)].contiguous()


class Probe:
    def __init__(self, task: Task, examples: Examples, seed: int) -> None:
        self._task, self._examples, self._seed = task, examples, seed
        self.call = examples.calls[0]
        self.leaves = self.call.leaves()
        self.tensors = {k: leaf.detach() for k, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)}
        #: Every slot, with the example's size.
        self.slots = slots_of(self.call, examples.init if isinstance(task.reference, type) else ())
        #: How many questions of one kind can be afforded.
        self.allowance = min(200, _PROBING_ELEMENTS // max(examples.cost.total, 1))
        self.most_elements = max(_MOST_ELEMENTS, 3 * examples.cost.elements)
        self._built: tuple[Any, Any] = (None, None)

    def shape(self, position: int, sizes: Sizes) -> tuple[int, ...]:
        shape = self.tensors[position].shape
        return tuple(sizes.get(Slot("tensor", position, dim), extent) for dim, extent in enumerate(shape))

    def elements(self, sizes: Sizes) -> int:
        """Of all the inputs."""
        return sum(math.prod(self.shape(position, sizes)) for position in self.tensors)

    def init_for(self, sizes: Sizes) -> tuple[Any, ...]:
        given = {slot.position: size for slot, size in sizes.items() if slot.kind == "init"}
        return with_leaves(Call(self._examples.init, {}), given).args

    def reference(self, sizes: Sizes | None = None) -> Any:
        """It is only asked what it accepts, so the last one built can serve again."""
        init = self.init_for(sizes or {})
        if self._built[0] != repr(init):
            with self._task.on_cpu():
                model = build(self._task.reference, init, self._seed)
            self._built = repr(init), model.cpu() if isinstance(model, torch.nn.Module) else model
        return self._built[1]

    def release_reference(self) -> None:
        """A large model's copy should not lie in memory beside those that a case builds."""
        self._built = (None, None)

    def inputs(self, sizes: Sizes, given: Leaves) -> dict[int, Any]:
        """New tensors. Where none is given, the example's values are just repeated."""
        leaves: dict[int, Any] = {slot.position: size for slot, size in sizes.items() if slot.kind == "argument"}
        leaves |= {k: repeated(each, self.shape(k, sizes)) for k, each in self.tensors.items() if k not in given}
        for k, value in given.items():
            leaves[k] = value.to(self.tensors[k].dtype, copy=True) if k in self.tensors else value
        return leaves

    def results(self, sizes: Sizes, leaves: Leaves) -> list[torch.Tensor]:
        """The reference's outputs for these very leaves. It raises what the reference does."""
        with without_onednn(), self._task.on_cpu():
            reference = self.reference(sizes)
            torch.manual_seed(self._seed)
            return list(flatten(with_leaves(self.call, leaves).apply(reference)).values())

    def ask(
        self,
        sizes: Sizes,
        given: Leaves,
        *,
        most_elements: int = 0,
        watching: AbstractContextManager[Any] | None = None,
    ) -> Accepted | None:
        """None if the reference refuses these sizes and leaves, or they cost too much."""
        meter = Meter(most_elements or self.most_elements, max(_MOST_CALLS, 4 * self._examples.cost.calls))
        try:
            meter.spend(2 * self.elements(sizes))
            leaves = self.inputs(sizes, given)
            versions = {k: version_counter(leaves[k]) for k in self.tensors}
            with torch.no_grad(), meter, watching or nullcontext():
                outputs = self.results(sizes, leaves)
            written = [k for k, version in versions.items() if version_counter(leaves[k]) != version]
            digest = _digest([*outputs, *(self._as_in_example(k, leaves[k]) for k in written)])
        except (Exception, TooLarge):
            return None
        # A weight's first two dimensions are features, and any others are a kernel's width.
        weights = [tuple(each.shape[:2]) for each in state_of(self.reference(sizes)).values()]
        is_finite = not any(each.isnan().any() for each in outputs)
        return Accepted(meter.cost, [tuple(each.shape) for each in outputs] + weights, is_finite, digest)

    def _as_in_example(self, position: int, tensor: torch.Tensor) -> torch.Tensor:
        shape = self.tensors[position].shape
        return tensor[tuple(slice(size) for size in shape)] if tensor.ndim == len(shape) else tensor

    def answer(self, given: Leaves, sizes: Sizes | None = None) -> bytes | None:
        """Something that is equal for equal answers, or None if there is no answer."""
        return (found := self.ask(sizes or {}, given)) and found.digest  # type: ignore[return-value]

    @cached_property
    def own_answer(self) -> bytes | None:
        return self.answer({})

    def ignores(self, position: int) -> bool:
        """Whether the reference's answer owes nothing to this integer, or tensor of integers."""
        value = self.tensors.get(position, self.leaves[position])
        others = (value * 0 + 1, value * 0, value * 2 + 1)
        return self.own_answer is not None and all(self.answer({position: each}) == self.own_answer for each in others)
