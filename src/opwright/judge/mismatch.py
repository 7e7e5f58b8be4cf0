"""Turning wrong elements into a verdict that says which is worst, and in what way."""

import numpy as np

from opwright.core.cause import Cause
from opwright.core.verdict import Mismatch, Verdict
from opwright.judge.arrays import magnitude

WRONG_VALUES = Cause("wrong_values", "wrong values")
EAGER_WRONG_TOO = Verdict("inconclusive", Cause("eager_wrong_too", "eager CPU is itself wrong where this answer is"))
_GROSS, _FAR_OFF = 0.1, 0.02


def _number(value: np.generic) -> str:
    return f"{value:.9g}" if value.dtype.kind in "fc" else str(value)


def _kind_of_error(actual: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> tuple[Cause, np.ndarray]:
    """The plainest description that fits some wrong elements, and those elements."""
    if actual.dtype.kind in "fc":
        for cause, where in (
            (WRONG_VALUES, np.isfinite(actual) & np.isfinite(expected)),
            (Cause("unexpected_nan", "NaN where there should be none"), np.isnan(actual)),
            (Cause("nan_lost", "a NaN is lost"), np.isnan(expected)),
            (Cause("unexpected_infinity", "infinite where it should be finite"), np.isfinite(expected)),
            (Cause("infinity_lost", "an infinity is lost"), wrong),
        ):
            if (wrong & where).any():
                return cause, wrong & where
    return WRONG_VALUES, wrong


def wrong_elements(
    probe: str,
    actual: np.ndarray,
    expected: np.ndarray,
    wrong: np.ndarray,
    allowed: np.ndarray | float = 0.0,
    *,
    label: str = "",
    cause: Cause | None = None,
    expected_probe: str | None = None,
    helpers: str = "",
    all_measured: bool = True,
) -> Verdict:
    """A failure at the worst of the `wrong` elements. `label` names the output, where there are several.

    Without `all_measured`, other elements may be wrong too, so nothing is said of how many are or where.
    """
    actual, expected, wrong = np.asarray(actual), np.asarray(expected), np.asarray(wrong)
    allowed = np.broadcast_to(allowed, actual.shape)
    kind, chosen = _kind_of_error(actual, expected, wrong)
    gap = np.abs(actual.astype(np.complex128) - expected)
    badness = np.nan_to_num(gap / np.where(allowed > 0, allowed, 1), nan=1.0, posinf=1e300)
    index = tuple(map(int, np.unravel_index(np.argmax(np.where(chosen, badness, -1)), actual.shape)))
    place = f"at {list(index)} " if index else ""
    detail = f"{place}expected {_number(expected[index])}, got {_number(actual[index])}"
    if allowed[index] > 0 and np.isfinite(gap[index]):
        detail += f" (off by {gap[index]:.2g}, allowed {allowed[index]:.2g})"
    if actual.size > 1 and all_measured:
        detail += f"; {int(wrong.sum())} of {actual.size} elements are wrong"
    mismatch = Mismatch(
        probe, actual, expected, allowed, index, expected_probe, helpers, wrong if all_measured else None
    )
    return Verdict("fail", (cause or kind).in_output(label), detail, mismatch)


def has_values(failure: Verdict) -> bool:
    return failure.mismatch is not None and isinstance(failure.mismatch.actual, np.ndarray)


def is_far_off(failure: Verdict) -> bool:
    """Whether some element is off by so much that no matter of precision or of a formula's form explains it."""
    assert failure.mismatch is not None
    actual, expected = failure.mismatch.actual * 1.0, failure.mismatch.expected * 1.0
    scale = np.nan_to_num(magnitude(expected), posinf=0).max(initial=0)
    return not np.all(magnitude(actual - expected)[np.isfinite(expected)] <= _FAR_OFF * scale)


def is_gross(failure: Verdict) -> bool:
    """Whether the error is near the answer's own size, as it is when weights or random draws are in other places."""
    if failure.mismatch is None or not has_values(failure):
        return False
    actual, expected = failure.mismatch.actual * 1.0, failure.mismatch.expected * 1.0
    return bool(np.linalg.norm(magnitude(actual - expected)) > _GROSS * np.linalg.norm(magnitude(expected)))
