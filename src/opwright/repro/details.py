"""A failing call in a few lines for people."""

import numpy as np
import torch

from opwright.core.names import dtype_label
from opwright.core.verdict import Verdict
from opwright.execution.program import arguments
from opwright.inputs.layouts import exact_layout
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import Sample
from opwright.judge.arrays import to_array
from opwright.subjects.graphs import GraphSubject

_SHOWN, _STATEMENTS = 6, 12


def _excerpt(values: np.ndarray, around: int = 0) -> str:
    flat = np.asarray(values).ravel()
    start = max(0, min(around - _SHOWN // 2, flat.size - _SHOWN))
    shown = [f"{value:.6g}" if flat.dtype.kind in "fc" else str(value) for value in flat[start : start + _SHOWN]]
    if start > 0:
        shown.insert(0, "...")
    if start + _SHOWN < flat.size:
        shown.append("...")
    return f"[{', '.join(shown)}]"


def _layout_of(tensor: torch.Tensor) -> str:
    if tensor.is_conj() or tensor.is_neg():
        return "conj" if tensor.is_conj() else "neg"
    return (
        ("offset" if tensor.storage_offset() else "contiguous")
        if tensor.is_contiguous()
        else exact_layout(tensor.stride())
    )


def _call_lines(recipe: Recipe) -> list[str]:
    if not isinstance(recipe.op, GraphSubject):
        return [f"call      {recipe.op.name}({', '.join(arguments(recipe.call, {}))})"]
    body = recipe.op.program.body[1:]
    shown = list(body[:_STATEMENTS])
    if len(body) > _STATEMENTS:
        shown.append(f"and {len(body) - _STATEMENTS} more lines")
    return [f"{'' if k else 'program':<9} {line}" for k, line in enumerate(shown)]


def details(sample: Sample, verdict: Verdict) -> tuple[str, ...]:
    """The call, each input and both answers. Excerpts surround the worst element where the shapes allow."""
    mismatch, sample = verdict.mismatch, verdict.sample or sample
    has_arrays = mismatch is not None and isinstance(mismatch.actual, np.ndarray)
    worst = (
        int(np.ravel_multi_index(mismatch.index, mismatch.actual.shape))
        if mismatch and has_arrays and mismatch.index
        else 0
    )
    lines = _call_lines(sample.recipe)
    inputs = [(spec.name, sample.values[spec.name], spec.layout) for spec in sample.recipe.tensors]
    constants = sample.recipe.op.program.names if isinstance(sample.recipe.op, GraphSubject) else {}
    inputs += [(name, each, _layout_of(each)) for name, each in (*constants.items(), *verdict.other_inputs.items())]
    for name, tensor, layout in inputs[:_STATEMENTS]:
        aligned = mismatch is not None and has_arrays and tensor.shape == mismatch.actual.shape
        form = f"{dtype_label(tensor.dtype)}{list(tensor.shape)}"
        if layout != "contiguous":
            form += f" {layout}"
        lines.append(f"{name:<9} {form} = {_excerpt(to_array(tensor), worst if aligned else 0)}")
    if mismatch is not None and has_arrays:
        lines += [f"expected  {_excerpt(mismatch.expected, worst)}", f"actual    {_excerpt(mismatch.actual, worst)}"]
    return tuple(lines)
