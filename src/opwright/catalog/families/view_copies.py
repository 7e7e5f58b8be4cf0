"""The forms of views that return a copy, which functionalization puts in their place."""

import torch

from opwright.catalog.families import views
from opwright.catalog.families._common import Function
from opwright.catalog.families._derived import derived, drawn_by
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.draw import Draw
from opwright.inputs.spec import shaped

_EXPANDING = drawn_by(views, "expand")


def _copy(fn: Function, query: str, **fields: object) -> OpInfo:
    return derived(fn, views, query, None, view=False, **fields)


def _expanding(draw: Draw) -> Call:
    return call(*_EXPANDING(draw).args, implicit=draw.option("implicit", True))


OPS = [
    _copy(torch.alias_copy, "resolve_conj"),
    _copy(torch.as_strided_copy, "as_strided"),
    _copy(torch.diagonal_copy, "diagonal"),
    _copy(torch.expand_copy, "expand", inputs=_expanding),
    _copy(torch.permute_copy, "permute"),
    _copy(torch.split_with_sizes_copy, "split[sizes=listed*]", invalid={"too few": call(shaped(3), [1, 1])}),
    _copy(torch.squeeze_copy, "squeeze"),
    _copy(torch.t_copy, "t"),
    _copy(torch.transpose_copy, "transpose"),
    _copy(torch.unbind_copy, "unbind"),
    _copy(torch.unsqueeze_copy, "unsqueeze"),
    # Unlike the view, it takes any layout.
    _copy(torch.view_copy, "reshape"),
]
