"""Each entry declares every dtype that eager PyTorch takes, so that the answers in it are judged."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F

from opwright import OpInfo, call, catalog
from opwright.catalog.families.interpolation import byte_image_claims
from opwright.core.errors import DeclarationError
from opwright.core.names import dtype_label
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover
from opwright.inputs.declared import declared_dtypes
from opwright.inputs.dtypes import ALL, BOOL, COMPLEX, FLOATS, INTEGERS
from opwright.inputs.sample import make_sample

OPS = {name: op for name, op in catalog.load().items() if not name.startswith("opwright.")}
#: Dtypes that get through eager, but in which neither mathematics nor PyTorch's docs give the operator a meaning.
WITHOUT_MEANING = {
    "soft_margin_loss": COMPLEX,  # A margin has a sign.
    "masked.median": COMPLEX,  # Complex numbers have no order.
    "masked.logsumexp": INTEGERS,  # It answers in the input's dtype, and a logarithm is no integer.
    "aten.embedding_dense_backward": INTEGERS + BOOL,  # No gradient is an integer, and this one divides.
    "aten.avg_pool2d_backward": (torch.int64,),  # Likewise.
    "_scaled_mm": (torch.float64, *INTEGERS, *BOOL),  # The dtype is that of a result which is summed in float32.
    "_addmm_activation": INTEGERS[:4],  # Its gelu is no integer.
    "feature_alpha_dropout": INTEGERS + BOOL + COMPLEX,  # They get through only where nothing is dropped.
    **dict.fromkeys(["silu_backward", "_fused_rms_norm"], COMPLEX),  # Nothing says what they conjugate.
}


def is_accepted(op, dtype):
    scope = Scope("quick", values=("normal",), layouts=("contiguous",), max_size=300, forced_dtype=dtype)
    try:
        recipes = list(itertools.islice((each for each in cover(op, scope) if not each.empty), 3))
    except DeclarationError:
        return False
    if not recipes or any("dtype" not in recipe.choices for recipe in recipes):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for recipe in recipes:
                recipe.bind(make_sample(recipe, 0).fresh()).apply(op.fn)
    except Exception:
        return False
    return True


def left_out(op):
    declared = declared_dtypes(op)
    return {dtype_label(dtype) for dtype in ALL if dtype_label(dtype) not in declared and is_accepted(op, dtype)}


def test_no_entry_leaves_out_a_dtype_that_eager_takes():
    found = {name: dtypes for name, op in OPS.items() if (dtypes := left_out(op))}
    assert found == {name: set(map(dtype_label, dtypes)) for name, dtypes in WITHOUT_MEANING.items()}


def test_a_dtype_that_is_left_out_is_found():
    careless = OpInfo(torch.erf, lambda draw: call(draw.tensor("x", dtypes=FLOATS)))
    assert left_out(careless) == {"int64", "int32", "int16", "int8", "uint8", "bool"}


@pytest.mark.parametrize(("error", "holds"), [(0, True), (1, True), (2, False)])
def test_a_resized_byte_may_be_off_by_one_and_no_more(error, holds):
    x = torch.arange(0, 240, 20).view(1, 1, 3, 4)
    out = F.interpolate(x.double(), 7, mode="bilinear").round().long()
    out[0, 0, 3, 3] += error
    ((within, _),) = byte_image_claims([out], x, 7).values()
    assert bool(within.all()) is holds
