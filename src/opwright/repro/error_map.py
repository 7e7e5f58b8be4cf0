"""Where in a result the wrong elements lie, as a grid that is small enough to store with each failure."""

import numpy as np

from opwright.core.result import ErrorMap
from opwright.core.verdict import Mismatch

_MOST_ROWS, _MOST_COLUMNS = 12, 48


def error_map(mismatch: Mismatch | None) -> ErrorMap | None:
    if mismatch is None or mismatch.wrong is None or mismatch.wrong.size < 2:
        return None
    shape = mismatch.actual.shape
    wrong = np.broadcast_to(mismatch.wrong, shape).reshape(-1, shape[-1])
    worst = np.unravel_index(np.ravel_multi_index(mismatch.index, shape), wrong.shape)
    counts, sizes, cell = wrong.astype(np.int64), np.ones((), np.int64), []
    for axis, most in enumerate((_MOST_ROWS, _MOST_COLUMNS)):
        extent = wrong.shape[axis]
        starts = np.arange(min(most, extent)) * extent // min(most, extent)
        counts, sizes = np.add.reduceat(counts, starts, axis), sizes[..., None] * np.diff(starts, append=extent)
        cell.append(int(np.searchsorted(starts, worst[axis], "right")) - 1)
    # Rounded up, so that one wrong element in a million still shows.
    ninths = -(-9 * counts // sizes)
    return ErrorMap(shape, tuple("".join(map(str, row)) for row in ninths.tolist()), (cell[0], cell[1]))
