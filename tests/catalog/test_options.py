"""Each entry draws every option of its operator, and Core ATen is whole."""

import inspect
import itertools
from collections import defaultdict

import pytest
import torch

from opwright import OpInfo, call, catalog
from opwright._torch import core_aten_overloads, registered_op
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover
from opwright.inputs.spec import TensorSpec
from opwright.worker.dispatched import dispatched_by

OPS = catalog.load()
#: The backend chooses where tensors live, and the checks own out=, in-place forms, seeds and gradients.
NOT_AN_ENTRYS = {
    "out",
    "inplace",
    "device",
    "layout",
    "pin_memory",
    "requires_grad",
    "generator",
    "names",
    "_stacklevel",
}
#: Parameters that an entry holds to one value, each for a reason.
NEVER_VARIED = {
    **dict.fromkeys(["mm", "bmm", "addmm", "baddbmm"], "out_dtype"),  # Only CUDA has it.
    **dict.fromkeys(["linalg.svd", "linalg.svdvals"], "driver"),  # Likewise.
    **dict.fromkeys(["aten._softmax", "aten._log_softmax"], "half_to_float"),  # Likewise.
    **dict.fromkeys(["expand", "aten.expand"], "implicit"),  # A note for tracers, with no effect.
    "aten._native_batch_norm_legit": "training",  # Its `no_training` overload is the other mode.
    "aten._native_batch_norm_legit.no_stats": "training",  # There is nothing to evaluate with.
    "aten.sym_is_contiguous": "memory_format",  # A reference sees values, not strides.
    "bernoulli": "p",  # An undocumented form.
    "linalg.matrix_rank": "tol",  # A deprecated name for atol.
    "linalg.pinv": "rcond",  # A deprecated name for rtol.
    "normal": "size dtype",  # Of the form that takes no tensor, which is `randn` scaled.
    "scatter": "reduce",  # Deprecated for scatter_reduce.
    "stft": "return_complex align_to_window",  # A deprecated form, and one that the reference lacks.
    "_scaled_mm": "scale_result",  # Only a float8 result has it.
    "_grouped_mm": "bias",  # No kernel supports it.
    "segment_reduce": "indices",  # No kernel supports it.
    "_upsample_bilinear2d_aa": "align_corners",  # With antialiasing, the reference lacks it, as for interpolate.
    "sort": "reverse",  # TorchScript's sort of a list.
}


def signatures(fn):
    """Each form of a call: the names that may be positional, and all names."""
    fn = torch._jit_internal.boolean_dispatched.get(fn, {}).get("if_true", fn) if inspect.isfunction(fn) else fn
    if inspect.isfunction(fn):
        named = [each for each in inspect.signature(fn).parameters.values() if "VAR" not in each.kind.name]
        return [([each.name for each in named if each.kind != each.KEYWORD_ONLY], [each.name for each in named])]
    op = registered_op(fn)
    schemas = [op._schema] if op else torch._C._jit_get_schemas_for_operator(f"aten::{fn.__name__}")
    return [
        (
            [each.name for each in schema.arguments if not each.kwarg_only],
            [each.name for each in schema.arguments if not each.is_out],
        )
        for schema in schemas
        if op or ("Tensor" in str(schema) and "Dimname" not in str(schema) and "str dim" not in str(schema))
    ]


def never_varied(op):
    """Of the signatures that the entry's calls fit, the parameters that always have the same value."""
    seen, forms = defaultdict(set), signatures(op.fn)
    for recipe in itertools.islice(cover(op, Scope(depth="quick", values=("normal",), layouts=("contiguous",))), 150):
        call = recipe.call
        for positional, names in forms:
            if len(call.args) <= len(positional) and set(call.kwargs) <= {*names, "out"}:
                given = dict(zip(positional, call.args, strict=False)) | dict(call.kwargs)
                for name in names:
                    value = given.get(name, "omitted")
                    seen[name] |= {"a tensor", "of any values"} if isinstance(value, TensorSpec) else {repr(value)}
        if seen and all(len(values) > 1 for name, values in seen.items() if name not in NOT_AN_ENTRYS):
            break
    return {name for name, values in seen.items() if len(values) == 1} - NOT_AN_ENTRYS


def excused(name):
    return set(NEVER_VARIED.get(name, "").split())


@pytest.mark.parametrize("part", range(4))
def test_every_option_is_drawn(part):
    names = sorted(OPS)[part::4]
    assert {name: fixed for name in names if (fixed := never_varied(OPS[name]) - excused(name))} == {}


def test_an_option_that_is_never_drawn_is_listed():
    assert never_varied(OpInfo(torch.topk, lambda draw: call(draw.tensor("x"), 1, sorted=draw.flag("sorted")))) == {
        "k",
        "dim",
        "largest",
    }


def test_every_core_overload_is_called_directly_by_its_entry():
    entries = {str(op.fn): op for op in OPS.values() if registered_op(op.fn)}
    assert [
        name for name in core_aten_overloads() if name not in entries or name not in dispatched_by(entries[name])
    ] == []
