"""Where several elements tie for a maximum, a gradient may go to any of them."""

import numpy as np
import torch

from opwright.checks._comparison import Observe
from opwright.checks._models import as_reference, build_models, running_reference
from opwright.checks._trial import Trial
from opwright.core.verdict import Verdict
from opwright.graph.recording import record
from opwright.judge.arrays import magnitude, to_array
from opwright.judge.mismatch import has_values

_SELECTING = ("amax", "amin", "aminmax", "max", "min", "topk", "sort", "median", "kthvalue", "cummax", "cummin")
_NUDGE, _NEAR = 1e-9, 0.02


def takes_one_of_tied(trial: Trial, observe: Observe, failure: Verdict) -> bool:
    """Whether the gradient is the reference's with every tie broken for the first element, or for the last."""
    if not failure.mismatch or not has_values(failure):
        return False
    actual = failure.mismatch.actual
    for sign in (1, -1):
        models = build_models(trial, copy_state=True, device="cpu")
        seen = observe(trial, models)
        if isinstance(models.reference, torch.nn.Module):
            models.reference.double()
        tensors = [_nudged(each, sign) if each.is_floating_point() else each for each in seen.tensors()]
        try:
            with running_reference(trial):
                graph, gradients = record(as_reference(models, seen.program), tensors)
        except Exception:
            return False
        if not any(node.name in _SELECTING or "max_pool" in node.name for node in graph.nodes):
            return False
        expected = to_array(gradients[int(failure.mismatch.probe.removeprefix("out[").partition("]")[0])].detach())
        if expected.shape == actual.shape and np.all(magnitude(actual - expected) <= _NEAR * magnitude(expected).max()):
            return True
    return False


def _nudged(tensor: torch.Tensor, sign: int) -> torch.Tensor:
    """Two inputs that are equal stay so."""
    ramp = torch.linspace(0, sign * _NUDGE, tensor.numel(), dtype=torch.float64)
    return tensor.double() + ramp.view(tensor.shape)
