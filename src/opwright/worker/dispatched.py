"""Which ATen operators an entry really reaches, by recording what is dispatched."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from opwright._torch import OpOverload, TorchDispatchMode
from opwright.core.opinfo import OpInfo
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover
from opwright.inputs.sample import make_sample
from opwright.inputs.spec import TensorSpec

_CASES = 24


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen.add(str(func))
        return result


def _filled(values: Mapping[str, Any], leaf: Any) -> Any:
    return values[leaf.name].clone() if isinstance(leaf, TensorSpec) else leaf


def dispatched_by(op: OpInfo) -> set[str]:
    """An overload that answers without dispatching, such as `sym_size`, counts once a direct call succeeds."""
    recorder = _Recorder()
    for recipe in itertools.islice(cover(op, Scope(depth="quick", values=("normal",), max_size=300)), _CASES):
        values = make_sample(recipe, 0).values
        call = recipe.call.map(partial(_filled, values))
        with suppress(Exception), recorder:
            call.apply(op.fn)
            if isinstance(op.fn, OpOverload):
                # Every call of an overload reaches the same one.
                return recorder.seen | {str(op.fn)}
    return recorder.seen
