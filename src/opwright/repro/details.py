"""A failing call in a few lines for people."""

import numpy as np

from opwright.core.names import dtype_label
from opwright.core.verdict import Verdict
from opwright.execution.program import arguments
from opwright.inputs.sample import Sample
from opwright.judge.arrays import to_array

_SHOWN = 6


def _excerpt(values: np.ndarray, around: int = 0) -> str:
    flat = np.asarray(values).ravel()
    start = max(0, min(around - _SHOWN // 2, flat.size - _SHOWN))
    shown = [f"{value:.6g}" if flat.dtype.kind in "fc" else str(value) for value in flat[start : start + _SHOWN]]
    return f"[{', '.join(['...'] * (start > 0) + shown + ['...'] * (start + _SHOWN < flat.size))}]"


def details(sample: Sample, verdict: Verdict) -> tuple[str, ...]:
    """The call, each input and both answers. Excerpts surround the worst element where the shapes allow."""
    mismatch = verdict.mismatch
    has_arrays = mismatch is not None and isinstance(mismatch.actual, np.ndarray)
    worst = (
        int(np.ravel_multi_index(mismatch.index, mismatch.actual.shape))
        if mismatch and has_arrays and mismatch.index
        else 0
    )
    lines = [f"call      {sample.recipe.op.name}({', '.join(arguments(sample.recipe.call, {}))})"]
    for spec in sample.recipe.tensors:
        aligned = mismatch is not None and has_arrays and spec.shape == mismatch.actual.shape
        form = f"{dtype_label(spec.dtype)}{list(spec.shape)}" + f" {spec.layout}" * (spec.layout != "contiguous")
        lines.append(f"{spec.name:<9} {form} = {_excerpt(to_array(sample.values[spec.name]), worst * aligned)}")
    if mismatch is not None and has_arrays:
        lines += [f"expected  {_excerpt(mismatch.expected, worst)}", f"actual    {_excerpt(mismatch.actual, worst)}"]
    return tuple(lines)
