"""Everything known about the right answer to one case. Each part is computed only if a judge asks for it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright._torch.profiler import products_in
from opwright.core.backend import Arithmetic
from opwright.graph.nodes import Graph
from opwright.graph.recording import record
from opwright.graph.replay import in_single_precision, wide
from opwright.judge.arrays import magnitude, precision, round_to, to_array, to_tensor
from opwright.judge.fused_attention import FusedAttention
from opwright.judge.rounding import RoundingModel, normalises

Arrays = list[np.ndarray]
_TF32_UNIT = 2.0**-10
_NEARBY = 2.0**-5
_REPEATS = 64
_ROUNDING_RUNS = 8


@dataclass(frozen=True)
class Oracle:
    """A judge that needs other settings makes a copy with `dataclasses.replace`, which starts with empty caches."""

    #: The inputs by name, contiguous, and the names of those that hold data and not indices or masks.
    inputs: Mapping[str, torch.Tensor]
    data: Sequence[str]
    #: Eager CPU's answer in the test dtype, and the function that gave it.
    eager: Sequence[torch.Tensor]
    run_eager: Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]
    #: The operator in float64, and the name of each output for messages.
    evaluate: Callable[[Arrays], Arrays]
    labels: Sequence[str]
    rng: Callable[[], np.random.Generator]
    #: The case's other draws by name, for property judges.
    drawn: Mapping[str, Any] = field(default_factory=dict)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    #: `evaluate` is a NumPy reference, and not PyTorch in float64.
    independent: bool = False
    #: True when eager CPU is under test. Its error then cannot widen the bound.
    judging_eager: bool = False
    #: The outputs are derivatives: undefined where they are not finite, and free at a kink.
    derivative: bool = False
    #: The operator may compute in the dtype of its narrowest input, whatever the dtype of its outputs.
    may_compute_narrow: bool = False
    #: A dtype that intermediate results may be stored in, as under autocast.
    passes_through: torch.dtype | None = None
    #: The right answer, where `evaluate` does not give it.
    known_truth: Arrays | None = None
    #: Each records the ATen calls of one formula for the answer, eager's first. The bound allows for their rounding.
    formulas: Sequence[Callable[[], Graph]] = ()
    #: If this is given, a bound adds to it the share of itself that each output which it accepts has used.
    shares: list[float] | None = None
    _movements: list[Arrays] = field(default_factory=list, init=False)
    _stored_movements: dict[float, list[Arrays]] = field(default_factory=dict, init=False)
    _attention_errors: dict[torch.dtype, Arrays] = field(default_factory=dict, init=False)

    @cached_property
    def arrays(self) -> Arrays:
        """The inputs as a reference takes them: an operator with inexact results sees integer data as floats."""
        to_float = bool(self.eager) and all(is_inexact(out.dtype) for out in self.eager)
        arrays = {name: to_array(tensor) for name, tensor in self.inputs.items()}
        return [
            array.astype(np.float64) if to_float and name in self.data and array.dtype.kind in "ib" else array
            for name, array in arrays.items()
        ]

    @cached_property
    def truth(self) -> Arrays:
        return self.evaluate(self.arrays) if self.known_truth is None else self.known_truth

    def named(self, name: str, default: Any = None) -> Any:
        """A drawn tensor as an array, or any other drawn value."""
        if name in self.inputs:
            return self.arrays[list(self.inputs).index(name)]
        return self.drawn.get(name, default)

    def terms(self, output: int) -> int:
        """Roughly how many terms are summed into one element of an output."""
        count = max(1, self.eager[output].numel())
        shapes = [tensor.shape for tensor in (*self.inputs.values(), *self.eager)]
        return max([1, *(max(math.prod(shape) // count, *shape, 1) for shape in shapes)])

    def repeats_terms(self, output: int) -> bool:
        """Whether some input has far fewer distinct values than there are terms, as a broadcast one has."""
        return any(len(np.unique(array)) * _REPEATS < self.terms(output) for array in self._data_arrays())

    @cached_property
    def scale(self) -> float:
        """The size of the numbers that an ordinary formula would cancel against each other."""
        largest = max((float(magnitude(array).max(initial=0)) for array in self._data_arrays()), default=1.0)
        if self.derivative:
            return max([largest, *(float(magnitude(truth).max(initial=0)) for truth in self.truth)])
        return min(1.0, largest) or 1.0

    def _data_arrays(self) -> Arrays:
        return [array for name, array in zip(self.inputs, self.arrays, strict=True) if name in self.data]

    @cached_property
    def working_unit(self) -> float:
        """One unit of the precision that the operator computes in."""
        return max((precision(dtype).working for dtype in self._computing_dtypes), default=0.0)

    @cached_property
    def _computing_dtypes(self) -> list[torch.dtype]:
        # A gradient has its input's dtype, but is computed in that of the outputs, which may be narrower.
        tensors = (*self.eager, *self.inputs.values()) if self.derivative or self.may_compute_narrow else self.eager
        return [*(tensor.dtype for tensor in tensors if is_inexact(tensor.dtype)), *filter(None, [self.passes_through])]

    def coarsest(self, output: int) -> torch.dtype:
        """The narrowest dtype that an output's values pass through."""
        dtypes = [self.eager[output].dtype, *(self._computing_dtypes if self.derivative else ())]
        dtypes += filter(None, [self.passes_through])
        return max(dtypes, key=lambda dtype: precision(dtype).stored)

    def stored_movement(self, output: int) -> np.ndarray:
        """How far the truth moves when the inputs move by one unit of a half type."""
        unit = precision(self.coarsest(output)).stored
        if unit not in self._stored_movements:
            moved = (self.try_evaluate(self._nudged(unit, False, self._rng)) for _ in range(8))
            self._stored_movements[unit] = [each for each in moved if each is not None] or [self.truth]
        return np.maximum.reduce(
            [magnitude(_gap(each[output], self.truth[output])) for each in self._stored_movements[unit]]
        )

    def _nudged(self, size: float, coherent: bool, rng: np.random.Generator) -> Arrays:
        nudged = []
        for name, array in zip(self.inputs, self.arrays, strict=True):
            if name in self.data and array.dtype.kind in "fc":
                step = (
                    size
                    if coherent
                    else size * rng.choice([-1.0, 1.0], array.shape) * rng.uniform(0.7, 1.3, array.shape)
                )
                if array.dtype.kind == "c" and not coherent:
                    step = step * np.exp(2j * np.pi * rng.random(array.shape))
                moved = np.where(np.isfinite(array), array * (1 + step), array)
                array = np.where(array == 0, step, moved) if self.derivative else moved
            nudged.append(array)
        return nudged

    def try_evaluate(self, arrays: Arrays) -> Arrays | None:
        """None if these inputs, which are not the case's own, are invalid or change the answer's shape."""
        try:
            moved = self.evaluate(arrays)
        except Exception:
            return None
        return moved if [part.shape for part in moved] == [part.shape for part in self.truth] else None

    @cached_property
    def _rng(self) -> np.random.Generator:
        return self.rng()

    def movement(self, output: int, probes: int, *, products: bool) -> np.ndarray:
        """How far the truth moves when the inputs move by one working unit: the most over `probes` tries."""
        # Arithmetic on a float32 0-d tensor may be float32 even where the result is float64.
        narrow = any(tensor.dtype in (torch.float32, torch.complex64) for tensor in self.inputs.values())
        while len(self._movements) < probes:
            # The first try moves everything one way, which is how rounding errors add up in a sum of one sign.
            moved = self.try_evaluate(self._nudged(self.working_unit, not self._movements, self._rng)) or self.truth
            self._movements.append([magnitude(_gap(new, old)) for new, old in zip(moved, self.truth, strict=True)])
        furthest = np.maximum.reduce([movement[output] for movement in self._movements[:probes]])
        if products and narrow and self._multiplies_in_tf32:
            return furthest * max(1.0, _TF32_UNIT / self.working_unit / math.sqrt(self.terms(output)))
        return furthest

    @cached_property
    def _multiplies_in_tf32(self) -> bool:
        """Whether the call makes a kind of product that the backend computes in TF32."""
        if not (kinds := self.arithmetic.tf32):
            return False
        made = products_in(lambda: self.run_eager(list(self.inputs.values())))
        return bool(made if kinds is True else made.intersection(kinds))

    @cached_property
    def nearby(self) -> list[tuple[Arrays, Arrays]]:
        """Eager's answer and the truth on inputs near these. Eager can be right by luck at one point."""
        pairs = []
        dtypes = [tensor.dtype for tensor in self.inputs.values()]
        for _ in range(12):
            tensors = list(map(to_tensor, self._nudged(_NEARBY, False, self._rng), dtypes))
            arrays = [to_array(tensor).astype(array.dtype) for tensor, array in zip(tensors, self.arrays, strict=True)]
            truth = self.try_evaluate(arrays)
            if truth is not None:
                try:
                    pairs.append(([to_array(out) for out in self.run_eager(tensors)], truth))
                except Exception:
                    continue
        return pairs

    def _as_normalisation(self) -> Graph | None:
        """Eager's own calls, if one of them subtracts a mean. Any way of doing that has to round the mean."""
        graph, _ = record(
            lambda *tensors: self.run_eager(list(tensors)), [each.clone() for each in self.inputs.values()]
        )
        return graph if any(map(normalises, graph.nodes)) else None

    @cached_property
    def intermediate_errors(self) -> list[Arrays]:
        """For each of the `formulas`, how far float32 rounding between its steps moves each output.

        A derivative often cancels terms that move together with its inputs, so moving those does not show this.
        """
        return [self._between_steps(recorded) for recorded in (*self.formulas,) or (self._as_normalisation,)]

    def _between_steps(self, recorded: Callable[[], Graph | None]) -> Arrays:
        # A formula that cannot be recorded, or run in float64, widens nothing.
        with suppress(Exception):
            if (graph := recorded()) is not None and not graph.gap:
                model = RoundingModel(in_single_precision(graph), self._rng)
                return self._spread(model.run, model.truth)
        return self._no_errors()

    def fused_attention_error(self, output: int) -> np.ndarray:
        """How far the rounding in a fused kernel moves an output, if the operator calls attention."""
        dtype = self.coarsest(output)
        if dtype not in self._attention_errors:
            self._attention_errors[dtype] = self._in_fused_attention(dtype)
        return self._attention_errors[dtype][output]

    def _in_fused_attention(self, dtype: torch.dtype) -> Arrays:
        def run(mode: FusedAttention) -> Sequence[torch.Tensor]:
            with mode:
                return self.run_eager([each.to(wide(each.dtype)) for each in self.inputs.values()])

        with suppress(Exception):
            exact = run(mode := FusedAttention(dtype, None))
            if mode.was_used:
                return self._spread(lambda: run(FusedAttention(dtype, self._rng)), exact)
        return self._no_errors()

    def _no_errors(self) -> Arrays:
        return [np.zeros(truth.shape) for truth in self.truth]

    def _spread(self, run: Callable[[], Sequence[torch.Tensor]], exact: Sequence[torch.Tensor]) -> Arrays:
        """The furthest that some runs with random errors are from the exact one."""
        errors = self._no_errors()
        for _ in range(_ROUNDING_RUNS):
            moved = (to_array(new - old) for new, old in zip(run(), exact, strict=True))
            errors = [np.maximum(old, magnitude(new)) for old, new in zip(errors, moved, strict=True)]
        return errors

    @cached_property
    def in_single_precision(self) -> Arrays | None:
        """The NumPy reference computed in float32. Where it too is wrong, the plain formula cannot do better."""
        if not self.independent or self.working_unit < 1e-10:
            return None
        narrow = {"f": np.float32, "c": np.complex64}
        return self.try_evaluate([array.astype(narrow.get(array.dtype.kind, array.dtype)) for array in self.arrays])

    @cached_property
    def flushed(self) -> Arrays | None:
        """The truth with subnormal inputs read as zero, on a backend that does so."""
        if not self.arithmetic.flush_to_zero:
            return None
        arrays = [
            np.where(np.abs(array) < smallest_normal(tensor.dtype), array * 0, array)
            if is_inexact(tensor.dtype)
            else array
            for array, tensor in zip(self.arrays, self.inputs.values(), strict=True)
        ]
        return self.try_evaluate(arrays)

    def rounded_truth(self, output: int) -> np.ndarray:
        return round_to(self.truth[output], self.eager[output].dtype)


def smallest_normal(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).smallest_normal


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first != second if first.dtype.kind == "b" or second.dtype.kind == "b" else first - second
