"""A failing call in a few lines for people."""

import numpy as np
import torch

from opwright.core.names import dtype_label
from opwright.core.verdict import Verdict
from opwright.execution.program import arguments
from opwright.inputs.layouts import exact_layout
from opwright.inputs.sample import Sample
from opwright.judge.arrays import to_array

_SHOWN = 6


def _excerpt(values: np.ndarray, around: int = 0) -> str:
    flat = np.asarray(values).ravel()
    start = max(0, min(around - _SHOWN // 2, flat.size - _SHOWN))
    shown = [f"{value:.6g}" if flat.dtype.kind in "fc" else str(value) for value in flat[start : start + _SHOWN]]
    return f"[{', '.join(['...'] * (start > 0) + shown + ['...'] * (start + _SHOWN < flat.size))}]"


def _layout_of(tensor: torch.Tensor) -> str:
    if tensor.is_conj() or tensor.is_neg():
        return "conj" if tensor.is_conj() else "neg"
    return (
        ("offset" if tensor.storage_offset() else "contiguous")
        if tensor.is_contiguous()
        else exact_layout(tensor.stride())
    )


def details(sample: Sample, verdict: Verdict) -> tuple[str, ...]:
    """The call, each input and both answers. Excerpts surround the worst element where the shapes allow."""
    mismatch, sample = verdict.mismatch, verdict.sample or sample
    has_arrays = mismatch is not None and isinstance(mismatch.actual, np.ndarray)
    worst = (
        int(np.ravel_multi_index(mismatch.index, mismatch.actual.shape))
        if mismatch and has_arrays and mismatch.index
        else 0
    )
    lines = [f"call      {sample.recipe.op.name}({', '.join(arguments(sample.recipe.call, {}))})"]
    inputs = [(spec.name, sample.values[spec.name], spec.layout) for spec in sample.recipe.tensors]
    inputs += [(name, tensor, _layout_of(tensor)) for name, tensor in verdict.other_inputs.items()]
    for name, tensor, layout in inputs:
        aligned = mismatch is not None and has_arrays and tensor.shape == mismatch.actual.shape
        form = f"{dtype_label(tensor.dtype)}{list(tensor.shape)}" + f" {layout}" * (layout != "contiguous")
        lines.append(f"{name:<9} {form} = {_excerpt(to_array(tensor), worst * aligned)}")
    if mismatch is not None and has_arrays:
        lines += [f"expected  {_excerpt(mismatch.expected, worst)}", f"actual    {_excerpt(mismatch.actual, worst)}"]
    return tuple(lines)
