"""To and from NumPy's `MaskedArray`, in which True excludes."""

import numpy as np
import torch
from torch import Tensor

from opwright.masked._arguments import bool_mask, check_tensor, refusal


def from_masked_array(array: np.ma.MaskedArray) -> tuple[Tensor, Tensor]:
    """A copy of the array's data, and a mask in which True includes.

    >>> import numpy as np
    >>> from opwright import masked
    >>> masked.from_masked_array(np.ma.array([1, 2], mask=[False, True]))
    (tensor([1, 2]), tensor([ True, False]))
    """
    if not isinstance(array, np.ma.MaskedArray):
        raise refusal("from_masked_array", f"it takes a numpy.ma.MaskedArray, not {type(array).__name__}", TypeError)
    # Files are often big-endian, and torch takes only the machine's own byte order.
    data = np.array(array.data, dtype=array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(data), torch.from_numpy(np.array(~np.ma.getmaskarray(array), order="C"))


def to_masked_array(input: Tensor, mask: Tensor | None = None) -> np.ma.MaskedArray:
    """A copy that hides what `mask` does not include. bfloat16, which NumPy lacks, becomes float32.

    >>> import torch
    >>> from opwright import masked
    >>> print(masked.to_masked_array(torch.tensor([1, 2]), torch.tensor([True, False])))
    [1 --]
    """
    name = "to_masked_array"
    check_tensor(name, "input", input)
    if mask is not None:
        check_tensor(name, "mask", mask)
    hidden = ~bool_mask(name, input, mask).expand(input.shape)
    data = input.float() if input.dtype == torch.bfloat16 else input
    return np.ma.array(data.numpy(force=True), mask=hidden.numpy(force=True), copy=True)
