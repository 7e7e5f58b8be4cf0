"""The judge for random operators."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opwright._torch import is_inexact
from opwright.core.cause import Cause
from opwright.core.errors import DeclarationError, describe
from opwright.core.verdict import PASS, Mismatch, Verdict
from opwright.judge.arrays import to_array, ulp
from opwright.judge.base import Judge
from opwright.judge.oracle import Arrays, Oracle

#: The chance that one test fails a right sampler.
_FALSE_ALARM = 1e-10
#: Fewer draws than this cannot tell a distribution from the same one at half the scale.
_ENOUGH = 1000
_LEVELS = np.linspace(0, 1, 257)[1:-1]


@dataclass(frozen=True)
class _Distribution(Judge):
    cdf: Callable[..., np.ndarray]
    random = True
    self_sufficient = True

    def _probability(self, oracle: Oracle, points: np.ndarray) -> np.ndarray:
        parameters = list(inspect.signature(self.cdf).parameters.values())[1:]
        try:
            chance = self.cdf(points, **{each.name: oracle.named(each.name, each.default) for each in parameters})
            return np.broadcast_to(np.asarray(chance, np.float64), points.shape).ravel()
        except Exception as error:
            raise DeclarationError(f"the judge's cdf raised {describe(error)}") from error

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        dtype, draws = oracle.eager[0].dtype, outputs[0].real.astype(np.float64)
        if not draws.size:
            return PASS
        # Each draw stands for the interval that rounds to it, which also serves discrete distributions.
        slack = 2 * ulp(draws, dtype) if is_inexact(dtype) else 0.5
        below, above = self._probability(oracle, draws - slack), self._probability(oracle, draws + slack)
        impossible = ~((above > 0) & (below < 1)) | np.isnan(draws).ravel()
        if impossible.any():
            value = draws.ravel()[impossible.argmax()]
            probe = (
                "out[0].isnan().any().item()"
                if math.isnan(value)
                else f"(out[0].real.double() == {value.item()!r}).any().item()"
            )
            return Verdict(
                "fail",
                Cause("impossible_draw", "an impossible value was drawn"),
                f"{value:.9g}",
                Mismatch(probe, True, False),
            )

        # Dvoretzky-Kiefer-Wolfowitz: how far an empirical distribution may stray from the true one.
        allowed = math.sqrt(math.log(2 / _FALSE_ALARM) / (2 * draws.size))
        too_low = np.searchsorted(np.sort(above), _LEVELS, "right") / draws.size - _LEVELS
        too_high = _LEVELS - np.searchsorted(np.sort(below), _LEVELS, "right") / draws.size
        gap = max(too_low.max(), too_high.max())
        if gap > allowed:
            return Verdict(
                "fail",
                Cause("wrong_distribution", "wrong distribution"),
                f"quantiles are off by {gap:.2g}, allowed {allowed:.2g}",
                _summary(oracle, draws),
            )
        centred = (below + above) / 2 - 0.5
        # Hoeffding, on products that are each within 1/4 of zero.
        if abs(centred[1:] @ centred[:-1]) > math.sqrt(draws.size * math.log(2 / _FALSE_ALARM) / 8):
            return Verdict(
                "fail", Cause("correlated_draws", "neighbouring draws are correlated"), "", _summary(oracle, draws)
            )
        return (
            PASS
            if draws.size >= _ENOUGH
            else Verdict("inconclusive", Cause("too_few_draws", "too few draws to test a distribution"))
        )


def _summary(oracle: Oracle, draws: np.ndarray) -> Mismatch:
    """What a script can test without the cdf: the shares of draws below eager's quantiles, and of those that rise."""
    eager = to_array(oracle.eager[0]).real.ravel().astype(np.float64)
    cuts = np.quantile(eager, [0.1, 0.25, 0.5, 0.75, 0.9], method="lower")

    def shares(values: np.ndarray) -> np.ndarray:
        return np.array([*(values[:, None] <= cuts).mean(0), (values[1:] > values[:-1]).mean()])

    helper = (
        "def shares(t):\n    t = t.real.double().flatten()\n"
        f"    events = [t <= cut for cut in {cuts.tolist()}] + [t[1:] > t[:-1]]\n"
        "    return torch.stack([each.double().mean() for each in events])\n"
    )
    allowed = np.full(6, 3 / math.sqrt(draws.size))
    return Mismatch("shares(out[0])", shares(draws.ravel()), shares(eager), allowed, (2,), helpers=helper)


def distribution(cdf: Callable[..., np.ndarray]) -> Judge:
    """For a random operator whose elements are independent.

    `cdf` takes an array of points, then any draws by name, and returns the chance that each element is at most
    its point.
    """
    return _Distribution(cdf)
