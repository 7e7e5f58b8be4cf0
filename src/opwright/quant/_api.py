"""`quantize`, and its two halves."""

import difflib
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, fx

from opwright.quant._batches import Batch
from opwright.quant._capture import capture
from opwright.quant._conversion import Metric, check_metric, convert
from opwright.quant._errors import QuantizationError
from opwright.quant._passes.fold import fold
from opwright.quant._passes.observe import OBSERVERS
from opwright.quant._passes.place import place
from opwright.quant._passes.shorten import shorten
from opwright.quant._passes.simplify import simplify
from opwright.quant._prepared import Prepared

Observer = Literal["minmax", "percentile"]
#: This many batches are compared, to find the dimensions that vary.
_LOOK_AHEAD = 8


def quantize(
    model: torch.nn.Module,
    batches: Iterable[Any],
    *,
    observer: Observer = "minmax",
    exclude: str | Iterable[str] = (),
    dynamic_shapes: Any = None,
    embeddings: bool = False,
    progress: bool | None = None,
    keep_accuracy: bool = True,
    metric: Metric | None = None,
    budget: float | None = None,
) -> torch.nn.Module:
    """An int8 version of `model` for the CPU. `model` is left as it is.

    Args:
        model: A module in eval mode that `torch.export` can capture. Half-precision weights are read as float32.
        batches: Typical inputs. Each is a tensor, a tuple of arguments or a dict of keyword arguments.
        observer: "minmax" covers every value seen. "percentile" ignores rare values far from the rest.
        exclude: Modules that stay float, with all inside them, as `named_modules` names them. Globs work.
        dynamic_shapes: Dimensions to leave free, as `torch.export` takes them, or `{dim: Dim.AUTO}` for every input.
            The batch size is always free, and so is a dimension in which the first batches differ. Without this, so is
            a sequence's length.
        embeddings: Whether embedding tables are stored in int8 too. That saves space, not time.
        progress: Whether to show a progress bar. By default it shows on a terminal.
        keep_accuracy: Whether layers are remedied, or at the worst left in float, until the model is accurate enough.
        metric: Scores a model, and higher is better. It is called on the float model, and on each one that is tried.
        budget: How far the score may fall below the float model's. Layers are remedied until it is met.
    """
    check_metric(keep_accuracy, metric, budget)
    if isinstance(batches, (Tensor, Mapping)) or not isinstance(batches, Iterable):
        raise QuantizationError("`batches` holds several batches. For a single one, pass `[batch]`")
    remaining = map(Batch.of, batches)
    # A loader may fill the same tensors again for its next batch.
    first = [batch.mapped(_copy) for batch in itertools.islice(remaining, _LOOK_AHEAD)]
    if not first:
        raise QuantizationError("there are no batches to calibrate with. A generator may already have been used up")
    prepared = _prepare(model, first, observer, exclude, dynamic_shapes, embeddings)
    calibration: Iterable[Batch] = itertools.chain(first, remaining)
    if sys.stderr.isatty() if progress is None else progress:
        from rich.console import Console
        from rich.progress import track

        calibration = track(
            calibration, "Calibrating", operator.length_hint(batches) or None, console=Console(stderr=True)
        )
    for batch in calibration:
        prepared(*batch.args, **batch.kwargs)
    return convert(prepared, keep_accuracy=keep_accuracy, metric=metric, budget=budget)


def _copy(tensor: Tensor) -> Tensor:
    copy = tensor.detach().clone()
    # `mark_dynamic` leaves its marks as attributes.
    vars(copy).update(vars(tensor))
    return copy


def prepare(
    model: torch.nn.Module,
    example: Any,
    *,
    observer: Observer = "minmax",
    exclude: str | Iterable[str] = (),
    dynamic_shapes: Any = None,
    embeddings: bool = False,
) -> torch.nn.Module:
    """A float copy of `model` that observes its activations. Call it on typical inputs, then give it to `convert`.

    `example` is one batch, of which only the shapes and dtypes matter. The options are those of `quantize`.
    """
    return _prepare(model, [Batch.of(example)], observer, exclude, dynamic_shapes, embeddings)


def _prepare(
    model: torch.nn.Module,
    batches: Sequence[Batch],
    observer: str,
    exclude: str | Iterable[str],
    dynamic_shapes: Any,
    embeddings: bool,
) -> Prepared:
    if not isinstance(model, torch.nn.Module):
        raise QuantizationError(f"the model must be a torch.nn.Module, and is {type(model).__name__}")
    if observer not in OBSERVERS:
        raise QuantizationError(f"the observer is {' or '.join(map(repr, OBSERVERS))}, not {observer!r}")
    is_excluded = _exclusion(model, [exclude] if isinstance(exclude, str) else list(exclude))
    captured = capture(model, batches[0], batches[1:], dynamic_shapes)
    simplify(captured.graph)
    shorten(captured.graph)
    fold(captured.graph, is_excluded)
    return Prepared(captured, partial(place, captured.graph, is_excluded, embeddings), OBSERVERS[observer])


def _exclusion(model: torch.nn.Module, patterns: list[str]) -> Callable[[fx.Node], bool]:
    modules = dict(model.named_modules(remove_duplicate=False))
    chosen: set[torch.nn.Module] = set()
    for pattern in patterns:
        matched = [module for name, module in modules.items() if name == pattern or fnmatchcase(name, str(pattern))]
        if not matched:
            close = difflib.get_close_matches(str(pattern), modules, 1)
            raise QuantizationError(
                f"exclude: no module is called {pattern!r}" + "".join(f". Did you mean {name!r}?" for name in close)
            )
        chosen.update(inner for module in matched for inner in module.modules())
    # A shared module has several names, and the graph may use any.
    names = {name for name, module in modules.items() if module in chosen}
    return lambda node: any(name in names for name, _ in node.meta.get("nn_module_stack", {}).values())
