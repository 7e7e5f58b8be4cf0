"""An input space that is a list of real calls, such as those that a model makes."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opwright.core.call import Call
from opwright.inputs.choices import Scope
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import exact_layout
from opwright.inputs.recipe import Recipe
from opwright.inputs.spec import TensorSpec, literal_spec

#: What `tensor_name` calls the tensors that a call writes to.
WRITTEN = tuple(f"written{position}" for position in range(16))
_CALL = "call"


def tensor_name(position: int, written: bool) -> str:
    return f"{'written' if written else 'x'}{position}"


def map_tensors(call: Call, describe: Callable[[int, torch.Tensor], Any]) -> Call:
    """`describe` gets each tensor and its position among the call's tensors."""
    positions = itertools.count()
    return call.map(lambda leaf: describe(next(positions), leaf) if isinstance(leaf, torch.Tensor) else leaf)


@dataclass
class RecordedCall:
    #: Its tensors are contiguous copies from before the call.
    call: Call
    strides: list[tuple[int, ...]]
    #: The positions of the tensors that it wrote to, and the modules that made it.
    written: list[int]
    modules: list[str]
    random: bool


@dataclass(frozen=True)
class RecordedInputs:
    calls: Sequence[RecordedCall]

    def __call__(self, draw: Draw) -> Call:
        recorded: RecordedCall = draw.choice(_CALL, dict(enumerate(self.calls)))  # type: ignore[arg-type]

        def describe(position: int, values: torch.Tensor) -> TensorSpec:
            # A check that limits the size of drawn tensors cannot afford larger recorded ones either.
            draw.require(draw._scope.max_size == Scope.max_size or values.numel() <= draw._scope.max_size)
            layout = (
                "contiguous"
                if values.stride() == recorded.strides[position]
                else exact_layout(recorded.strides[position])
            )
            return literal_spec(tensor_name(position, position in recorded.written), values, layout=layout)

        return map_tensors(recorded.call, describe)


def modules_of(recipe: Recipe) -> tuple[str, ...]:
    return tuple(recipe.choices[_CALL].value.modules) if isinstance(recipe.op.inputs, RecordedInputs) else ()
