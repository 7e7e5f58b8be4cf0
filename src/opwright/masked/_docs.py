"""The one template behind every operator's docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_TEMPLATE = """{summary}

True in the mask includes an element. A masked-out element, even a NaN, reaches no value, and its gradient is 0.

Args:
{parameters}

Example:
    >>> import torch
    >>> from opwright import masked
    >>> x = torch.tensor([[1.0, 3.0, torch.nan], [4.0, 5.0, 6.0]])
    >>> mask = torch.tensor([[True, True, False], [False, False, False]])
    >>> masked.{name}(x, {arguments})
{result}
"""
_PARAMETERS = {
    "input": "A tensor. A sparse one goes to `torch.masked`.",
    "other": "A tensor that broadcasts with `input`.",
    "ord": "The order of the norm: any real number, `inf` or `-inf`.",
    "dim": "A dimension, or several that are taken as one in row-major order. None means all.",
    "unbiased": "True is `correction=1`, and False is `correction=0`.",
    "correction": "What is subtracted from the count before dividing. The default is 1.",
    "eps": "The least divisor.",
    "keepdim": "Whether the reduced dimensions stay, with extent 1.",
    "dtype": "The dtype of the result. {cast}",
    "mask": "A bool or integer tensor that broadcasts to `input`. None includes everything.",
    "input_mask": "A bool or integer tensor that broadcasts to `input`.",
    "other_mask": "One that broadcasts to `other`.",
    "where": "NumPy's spelling of `mask`.",
    "empty": "The result where nothing is included. The default is {empty}.",
}


def documented(
    result: str, *, empty: str = "", arguments: str = "1, mask=mask", cast: str = "The input is cast to it first."
) -> Callable[[Function], Function]:
    """Grows a function's summary into its docstring. `result` is what the example prints, and the tests run it."""

    def document(function: Function) -> Function:
        lines = [f"{name}: {_PARAMETERS[name]}" for name in inspect.signature(function).parameters]
        function.__doc__ = _TEMPLATE.format(
            summary=inspect.cleandoc(function.__doc__ or ""),
            parameters=textwrap.indent("\n".join(lines).format(empty=empty, cast=cast), "    "),
            name=function.__name__,
            arguments=arguments,
            result=textwrap.indent(result.replace("], [", "],\n        ["), "    "),
        )
        return function

    return document
