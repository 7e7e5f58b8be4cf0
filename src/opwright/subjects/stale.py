"""Finding the elements of a cache or a padded batch that the reference never reads. They may hold anything."""

from collections.abc import Mapping
from typing import Any

import torch

from opwright.subjects.probing import Probe
from opwright.subjects.slots import Sizes

#: What such elements are filled with: a value that no weight of zero hides by much, and one that none hides at all.
STALE, STALE_NAN = "stale", "stale_nan"
FILLS = {STALE: 1e4, STALE_NAN: torch.nan}


def unread_elements(probe: Probe, sizes: Sizes, leaves: Mapping[int, Any]) -> dict[int, torch.Tensor]:
    """By position. A NaN that is sent backwards reaches all that was read, even with a weight of zero."""
    inputs = probe.inputs(sizes, leaves)
    floats = {k: inputs[k] for k, each in probe.tensors.items() if each.is_floating_point() and each.itemsize > 1}
    try:
        with torch.enable_grad():
            copies = {k: each.requires_grad_().clone() for k, each in floats.items()}
            outputs = [each for each in probe.results(sizes, inputs | copies) if each.requires_grad]
            cotangents = [torch.full_like(each, torch.nan) for each in outputs]
            gradients = torch.autograd.grad(outputs, list(floats.values()), cotangents, allow_unused=True)
    except Exception:
        return {}
    masks = {k: each == 0 for k, each in zip(floats, gradients, strict=True) if each is not None}
    answer = probe.answer(leaves, sizes)

    def is_unread(k: int) -> bool:
        """A maximum, for one, stops a gradient though it has read the element."""
        return probe.answer({**leaves, k: floats[k].detach().masked_fill(masks[k], torch.nan)}, sizes) == answer

    return {k: mask for k, mask in masks.items() if mask.any() and not mask.all() and is_unread(k)}
