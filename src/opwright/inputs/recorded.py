"""An input space that is a list of real calls, such as those that a model makes."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opwright.core.call import Call
from opwright.core.case import default_label
from opwright.inputs.choices import Axis, Scope
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import exact_layout
from opwright.inputs.recipe import Recipe
from opwright.inputs.spec import TensorSpec, literal_spec

#: What `tensor_name` calls the tensors that a call writes to.
WRITTEN = tuple(f"written{position}" for position in range(16))
_CALL, _VALUES = "call", "call.values"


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


def _by_label(alike: Sequence[RecordedCall]) -> dict[str, RecordedCall]:
    """The first has the default label, so its id is just `call=N`."""
    return {str(number) if number else default_label(_VALUES): each for number, each in enumerate(alike)}


@dataclass(frozen=True)
class RecordedInputs:
    #: The calls in each inner list differ only in their tensors' values, so one compiled function serves them all.
    calls: Sequence[Sequence[RecordedCall]]

    @staticmethod
    def chosen(drawn: Mapping[str, Any]) -> RecordedCall:
        return drawn[_VALUES]

    def case_params(self) -> list[list[dict[str, str]]]:
        """The parameters of every case, grouped as `calls` is."""
        return [
            [{_CALL: str(number), _VALUES: label} for label in _by_label(alike)]
            for number, alike in enumerate(self.calls)
        ]

    def __call__(self, draw: Draw) -> Call:
        alike = draw.choice(_CALL, dict(enumerate(self.calls)))  # type: ignore[arg-type]
        recorded: RecordedCall = draw._ask(Axis(_VALUES, _by_label(alike), "values"))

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
    return tuple(RecordedInputs.chosen(recipe.drawn).modules) if isinstance(recipe.op.inputs, RecordedInputs) else ()
