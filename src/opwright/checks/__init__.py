"""The properties that an operator is checked for, one to a file."""

from opwright.checks import (
    aliasing,
    dtypes,
    dynamic,
    errors,
    fake,
    forward_grad,
    grad,
    layout,
    out,
    second_grad,
    values,
    variants,
    vmap,
)

__all__: list[str] = []

_MODULES = (
    values,
    layout,
    dtypes,
    aliasing,
    grad,
    errors,
    out,
    variants,
    forward_grad,
    second_grad,
    vmap,
    fake,
    dynamic,
)
BY_NAME = {module.CHECK.name: module.CHECK for module in _MODULES}
