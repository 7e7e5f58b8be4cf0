"""Evaluating a case in float64, with its NumPy reference or with PyTorch."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opwright.checks._torch_errors import lacks_float64
from opwright.core.cause import Cause
from opwright.core.errors import DeclarationError, describe
from opwright.core.verdict import EarlyVerdict, Verdict, not_applicable
from opwright.execution.executor import Executor
from opwright.execution.program import flatten
from opwright.inputs.examples import EXAMPLE, is_as_given
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import Sample
from opwright.judge.arrays import to_array, to_tensor
from opwright.judge.oracle import Arrays

WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
_RAISES_IN_FLOAT64 = Cause("raises_in_float64", "eager CPU raises in float64, so there is no truth to compare with")
_REJECTED_VARIATION = Cause("rejected_variation", "the reference rejects this variation of the example")


def is_known_valid(recipe: Recipe) -> bool:
    """A drawn call is valid by declaration, and so is an example as it was given. A variation of one may not be."""
    return recipe.op.inputs is not None or EXAMPLE not in recipe.choices or is_as_given(recipe.case.params)


def reference_failure(recipe: Recipe, error: Exception) -> Exception:
    """What to raise when the reference has raised `error`."""
    if recipe.is_undeclared:
        return EarlyVerdict(not_applicable("the case goes beyond the declaration, and the reference rejects it"))
    if not is_known_valid(recipe):
        return EarlyVerdict(Verdict("skipped", _REJECTED_VARIATION, describe(error)))
    hint = " If it is written for NumPy arrays, pass it as `numpy=`." if recipe.op.reference else ""
    return DeclarationError(f"{recipe.op.name}: the reference raised {describe(error)}.{hint}")


def by_numpy(recipe: Recipe, executor: Executor, arrays: Arrays) -> Arrays:
    reference = recipe.op.numpy
    assert reference is not None
    copies = [array.copy() for array in arrays]
    extra = {"test_dtype": recipe.dtype} if _takes_test_dtype(reference) else {}
    if extra and recipe.edge == "mixed":
        raise EarlyVerdict(not_applicable("the reference is written for one dtype, and the case mixes two"))
    try:
        with np.errstate(all="ignore"), executor.running_oracle(recipe.op):
            result = recipe.bind(copies).apply(reference, **extra)
    except Exception as error:
        raise reference_failure(recipe, error) from error
    parts = [part for part in result if part is not None] if isinstance(result, (tuple, list)) else [result]
    return [_as_wide_array(part) for part in (*parts, *recipe.written(copies))]


def by_torch(sample: Sample, executor: Executor, baseline: Callable[..., Any], arrays: Arrays) -> Arrays:
    """Without a float64 kernel, the baseline in the case's own dtype is the best there is. The result says so."""
    recipe, op = sample.recipe, sample.recipe.op
    function = op.reference if op.reference and not op.unmet_requirement else op.fn
    dtypes = [spec.dtype for spec in recipe.tensors]
    with executor.running_oracle(op):
        try:
            tensors = [
                to_tensor(a, None if a.dtype.kind in "fc" else own) for a, own in zip(arrays, dtypes, strict=True)
            ]
            # An argument such as `dtype=` is widened as the tensors were.
            call = recipe.bind(tensors).map(
                lambda leaf: WIDER.get(leaf, leaf) if isinstance(leaf, torch.dtype) else leaf
            )
            result = call.apply(function)
        except Exception as error:
            if not lacks_float64(error):
                raise _float64_failure(recipe, function, error) from error
            executor.narrow_truth = True
            tensors = list(map(to_tensor, arrays, dtypes))
            result = recipe.bind(tensors).apply(baseline)
    return [to_array(part) for part in flatten(result) + recipe.written(tensors)]


def _float64_failure(recipe: Recipe, function: Callable[..., Any], error: Exception) -> Exception:
    if function is not recipe.op.reference:
        return EarlyVerdict(Verdict("inconclusive", _RAISES_IN_FLOAT64, describe(error)))
    if not is_known_valid(recipe):
        return reference_failure(recipe, error)
    return DeclarationError(f"{recipe.op.name}: in float64, the reference raised {describe(error)}")


def _as_wide_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    wide = {"f": np.float64, "c": np.complex128, "b": np.bool_}.get(array.dtype.kind, np.int64)
    return array.astype(wide, copy=False)


def _takes_test_dtype(reference: Callable[..., Any]) -> bool:
    code = getattr(inspect.unwrap(getattr(reference, "func", reference)), "__code__", None)
    return code is not None and "test_dtype" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
