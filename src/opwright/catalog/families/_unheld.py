"""Python numbers that the dtype of the tensor beside them does not hold."""

from collections.abc import Sequence
from typing import Any

import torch

from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import INTEGERS

#: The numbers that `Draw` offers in every dtype. The extreme ones are left as they are.
_PLAIN = range(-3, 4)


def fraction(dtype: torch.dtype) -> list[float]:
    """It makes the result a float, and is lost if the number is converted to the tensor's dtype."""
    return [0.5] if dtype in INTEGERS else []


def beyond_range(dtype: torch.dtype) -> list[float]:
    """Converted to the tensor's dtype, the sum wraps around to the number itself, or overflows."""
    if dtype == torch.float16:
        return [2**17]
    return [2 ** (8 * dtype.itemsize)] if dtype in INTEGERS and dtype != torch.int64 else []


def below_zero(dtype: torch.dtype) -> list[float]:
    return [-4] if dtype == torch.uint8 else []


def any_number(dtype: torch.dtype) -> list[float]:
    return [*fraction(dtype), *beyond_range(dtype), *below_zero(dtype)]


def unheld(draw: Draw, name: str, number: Any, offsets: Sequence[float]) -> Any:
    """`number`, or that plus one of `offsets`. A tensor is returned as it is."""
    if type(number) is not int or number not in _PLAIN or not offsets:
        return number
    offset = draw.choice(f"{name}_plus", {"omitted": 0} | {str(each): each for each in offsets})
    return number + offset
