"""One program from a seed and an index.

Each program is grown by only a few of the rules. Features then meet each other far more often than if every program
had a little of all of them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from random import Random

import torch

from opwright.core.opinfo import OpInfo
from opwright.fuzz import writes
from opwright.fuzz.builder import DTYPES, Builder
from opwright.fuzz.declared import call_declared, cast, resized
from opwright.fuzz.operators import family
from opwright.fuzz.variations import add_idiom
from opwright.graph.nodes import Graph
from opwright.inputs.choices import Rejected

Rule = Callable[[Builder], None]
MOST_NODES = 36
_SIZES = (2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 10, 12, 16, 24)
_ARITHMETIC = (torch.add, torch.sub, torch.mul, torch.add, torch.mul, torch.div, torch.maximum, torch.minimum)
_SCALARS = (2, 1.5, -1, -0.5, 3, 1, 0, 0.25)


def _one_of(ops: Sequence[OpInfo], builder: Builder) -> None:
    """It is sometimes called twice, on its own result or on the same operand, as if for a compiler to merge them."""
    op, value = builder.rng.choice(ops), builder.pick()
    result = call_declared(builder, op, value)
    if builder.chance(0.2):
        call_declared(builder, op, builder.rng.choice([result, result, value]))


def _from(families: str) -> Rule:
    return lambda builder: _one_of(family(families), builder)


def _arithmetic(builder: Builder) -> None:
    """With a number, or with another value, which is then used twice."""
    value, rng = builder.pick(), builder.rng
    other = rng.choice(builder.values) if builder.chance(0.5) else rng.choice(_SCALARS)
    if isinstance(other, torch.Tensor):
        other = resized(builder, other, value.shape) if builder.chance(0.2) else other
    builder.call(rng.choice(_ARITHMETIC), value, other)


def _cast(builder: Builder) -> None:
    value = builder.pick()
    result = cast(builder, value, builder.rng.choice(DTYPES))
    if builder.chance(0.4):
        cast(builder, result, value.dtype)


def _factory(builder: Builder) -> None:
    value = builder.pick()
    made = call_declared(builder, builder.rng.choice(family("factories")), value)
    builder.call(builder.rng.choice(_ARITHMETIC), value, resized(builder, made, value.shape[-made.ndim :]))


_POINTWISE = [_arithmetic, _arithmetic, _from("arithmetic comparisons"), _from("unary_math activations")]
_VIEWS = [writes.view, writes.view, _from("views")]
_WRITES = [writes.update, writes.update, writes.assign, writes.write_back, writes.overlap]
_REDUCTIONS = [_from("reductions"), _from("reductions"), _from("scans sorting")]
_MOVES = [_from("movement"), _from("padding"), _from("indexing")]
_LAYERS = [_from("products dense"), _from("normalization attention"), _from("pooling convolution interpolation")]
#: Each theme is the rules of one program. One with none of its own follows the walk over pairs of operators.
_THEMES: list[list[Rule]] = [
    *[[]] * 4,
    *[list[Rule]([add_idiom])] * 3,
    [add_idiom, add_idiom, *_POINTWISE, *_VIEWS],
    [*_WRITES],
    [*_WRITES, *_VIEWS, _arithmetic],
    [*_WRITES[:4], *[_from("scatters")] * 4],
    [*_WRITES, *_POINTWISE, *_REDUCTIONS, *_MOVES],
    *[[*_POINTWISE, *_REDUCTIONS, *_VIEWS]] * 2,
    [*_VIEWS, *_MOVES, _from("scatters"), _arithmetic],
    [*_POINTWISE, _cast, _cast, _factory, *_REDUCTIONS],
    [*_LAYERS, *_POINTWISE, *_MOVES[:2], *_VIEWS[:1]],
    [*_LAYERS, *_POINTWISE, *_VIEWS, *_WRITES, *_REDUCTIONS, *_MOVES, _cast, _factory, add_idiom],
]


def _grown(rng: Random, walk: Iterator[OpInfo], own: Sequence[OpInfo]) -> Graph:
    def follow_walk(builder: Builder) -> None:
        call_declared(builder, next(walk), builder.values[-1])

    builder, size = Builder(rng), rng.choice(_SIZES)
    rules = rng.choice(_THEMES) or [*[follow_walk] * 8, writes.view, _arithmetic]
    rules = [*rules, *[partial(_one_of, own)] * (len(rules) // 2 + 1 if own else 0)]
    builder.input()
    for _ in range(4 * size):
        with builder.attempt():
            rng.choice(rules)(builder)
        if len(builder.steps) >= size:
            break
    if builder.steps and rng.random() < 0.25:
        builder.also_return(rng.choice(builder.values))
    return builder.graph()


def generate(rng: Random, walk: Iterator[OpInfo], own: Sequence[OpInfo] = ()) -> Graph:
    """`own` are the user's operators, which every program is likely to call."""
    while True:
        with suppress(Rejected), torch.no_grad():
            graph = _grown(rng, walk, own)
            if 2 <= len(graph.nodes) <= MOST_NODES and graph.inputs and not (graph.gap or graph.is_random):
                return graph
