"""Derivatives against finite differences in float64, with an error estimate that also finds kinks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Verdict
from opwright.judge.arrays import FLOAT64_UNIT, C, magnitude
from opwright.judge.mismatch import wrong_elements
from opwright.judge.oracle import Arrays

AT_A_KINK = Verdict(
    "inconclusive", Cause("not_smooth", "finite differences are unreliable here: the inputs sit on a kink or a pole")
)
_STEP = 2.0**-17
_JITTER = 2.0**-11
#: A slope counts as measured if its uncertainty is this far below its size.
_SHARP = 1e-3
#: An error this small may come from cancellation inside the function, which its outputs do not show.
_NOISE = 2.0**-21
_SINGLES = 4


@dataclass
class Differences:
    """Differentiates `evaluate` numerically at `point`, which holds all of its inputs."""

    evaluate: Callable[[Arrays], Arrays | None]
    point: Arrays
    centre: Arrays
    rng: np.random.Generator
    #: The rounding error of the derivatives under test, if they are narrower than float64.
    slack: float = 0.0
    #: Derivatives that are NaN or infinite are passed over.
    tolerates_nan: bool = False

    def slope(self, direction: dict[int, np.ndarray]) -> tuple[Arrays, Arrays]:
        """Each output's directional derivative, and its uncertainty: infinite where it is unknown."""
        steps = (_STEP, -_STEP, _STEP / 2, -_STEP / 2)
        moved = [
            self.evaluate([x + h * direction[i] if i in direction else x for i, x in enumerate(self.point)])
            for h in steps
        ]
        inputs_size = max(float(magnitude(self.point[i]).max(initial=0)) for i in direction)
        slopes, doubts = [], []
        for k, centre in enumerate(self.centre):
            up, down, half_up, half_down = (
                np.full(centre.shape, np.nan) if each is None else each[k] * 1.0 for each in moved
            )
            wide, narrow = (up - down) / (2 * _STEP), (half_up - half_down) / _STEP
            # The jump in slope. It vanishes to third order where the function is smooth.
            kink = np.abs(4 * (half_up + half_down - 2.0 * centre) - (up + down - 2.0 * centre)) / _STEP
            size = magnitude(centre) + magnitude(narrow) * inputs_size + min(1.0, inputs_size)
            untouched = (up == centre) & (down == centre) & (half_up == centre)
            doubt = np.abs(wide - narrow) + kink + FLOAT64_UNIT / _STEP * np.where(untouched, size / 64, size)
            slopes.append((4 * narrow - wide) / 3)
            doubts.append(np.where(np.isfinite(doubt), C * doubt + self.slack, np.inf))
        return slopes, doubts

    def jumps(self, moving: Sequence[int]) -> bool:
        """Whether some output changes by far more than the step on which these inputs move."""
        slopes, doubts = self.slope({i: self._direction(self.point[i]) for i in moving})
        return any(
            (
                np.isfinite(doubt) & (doubt > np.maximum(magnitude(slope), _SHARP / _STEP * (magnitude(centre) + 1)))
            ).any()
            for slope, doubt, centre in zip(slopes, doubts, self.centre, strict=True)
        )

    def _nearby(self, moving: Sequence[int]) -> Iterator["Differences"]:
        """The same function at points close by. Ties can hide a kink from one direction, but not from these."""
        for _ in range(6):
            point = [x + _JITTER * self._direction(x) if i in moving else x for i, x in enumerate(self.point)]
            centre = self.evaluate(point)
            if centre is not None:
                yield Differences(self.evaluate, point, centre, self.rng, self.slack)

    def _not_smooth(self, moving: Mapping[int, np.ndarray | bool]) -> Arrays:
        """Where slopes jump or do not add up when the marked elements of some inputs move together.

        The median of equal elements is so, though moving any one of them shows no kink.
        """
        found = [np.zeros(centre.shape, bool) for centre in self.centre]
        for _attempt in range(3):
            first, second = ({i: marked * self._direction(self.point[i]) for i, marked in moving.items()} for _ in "ab")
            both = {i: first[i] + second[i] for i in moving}
            (a, doubts), (b, _), (c, _) = map(self.slope, (first, second, both))
            for k, part in enumerate(found):
                part |= np.abs(a[k] + b[k] - c[k]) + doubts[k] > 4 * _SHARP * (magnitude(a[k]) + magnitude(b[k]) + 1)
        return found

    def _direction(self, like: np.ndarray) -> np.ndarray:
        phase = (
            np.exp(2j * np.pi * self.rng.random(like.shape))
            if like.dtype.kind == "c"
            else self.rng.choice([-1.0, 1.0], like.shape)
        )
        return np.asarray(phase * self.rng.uniform(0.5, 1.5, like.shape))

    def judge_tangents(
        self, tangents: dict[int, np.ndarray], answers: Arrays, of: Sequence[int], labels: Sequence[str]
    ) -> Verdict:
        """`answers` are the forward derivatives of the outputs `of`."""
        slopes, doubts = self.slope(tangents)
        measured = False
        for position, (k, answer) in enumerate(zip(of, answers, strict=True)):
            sharp = doubts[k] <= _SHARP * (magnitude(slopes[k]) + 1)
            error = np.abs(answer - slopes[k])
            right = error <= doubts[k] + _NOISE * (magnitude(slopes[k]) + 1)
            wrong = sharp & ~right & (np.isfinite(answer) | (not self.tolerates_nan))
            if wrong.any():
                wrong &= ~self._not_smooth(dict.fromkeys(tangents, True))[k]
                for other in self._nearby(list(tangents)):
                    wrong &= np.abs(other.slope(tangents)[0][k] - slopes[k]) < _tolerated_drift(error, slopes[k])
            if wrong.any():
                expected, allowed = np.where(sharp, slopes[k], answer), np.where(wrong, doubts[k], np.inf)
                return wrong_elements(f"out[{position}]", answer, expected, wrong, allowed, label=labels[position])
            measured |= bool((sharp & right).any()) or not answer.size
        return PASS if measured else AT_A_KINK

    def _weighted(self, i: int, direction: np.ndarray, cotangents: dict[int, np.ndarray]) -> tuple[float, float]:
        """The derivative of the cotangent-weighted outputs along a direction of input `i`, and its uncertainty."""
        slopes, doubts = self.slope({i: direction})
        value = sum(np.where(v != 0, (v.conj() * slopes[k]).real, 0).sum() for k, v in cotangents.items())
        doubt = sum(np.where(v != 0, np.abs(v) * doubts[k], 0).sum() for k, v in cotangents.items())
        return float(value), float(doubt)

    def judge_gradients(
        self, cotangents: dict[int, np.ndarray], answers: Arrays, wrt: Sequence[int], labels: Sequence[str]
    ) -> Verdict:
        """`answers` are the gradients for the inputs `wrt`. A dense direction tests every element at once."""
        measured = not any(answer.size for answer in answers)
        for position, (i, answer) in enumerate(zip(wrt, answers, strict=True)):
            if not answer.size:
                continue
            flat, direction = answer.ravel(), self._direction(answer)
            finite = np.flatnonzero(np.isfinite(flat))
            suspects = [] if self.tolerates_nan else np.flatnonzero(~np.isfinite(flat))[:_SINGLES].tolist()
            agrees = self._agrees(i, answer, direction, finite, cotangents)
            if agrees is False:
                suspects.append(self._narrow_down(i, answer, direction, finite, cotangents))
            elif agrees is None and finite.size:
                suspects += [finite[-1], *self.rng.choice(finite, min(finite.size, 2 * _SINGLES), replace=False)]
            measured |= bool(agrees)
            for element in suspects:
                verdict = self._judge_element(
                    i, answer, int(element), cotangents, wrt, f"out[{position}]", labels[position]
                )
                if verdict.failed:
                    return verdict
                measured |= verdict is PASS
        return PASS if measured else AT_A_KINK

    def _agrees(
        self, i: int, answer: np.ndarray, direction: np.ndarray, elements: np.ndarray, cotangents: dict[int, np.ndarray]
    ) -> bool | None:
        """Whether the gradient fits along `direction` cut down to some elements. None if that cannot be measured."""
        cut = np.zeros(answer.size, direction.dtype)
        cut[elements] = direction.ravel()[elements]
        value, doubt = self._weighted(i, cut.reshape(answer.shape), cotangents)
        terms = (answer.ravel()[elements].conj() * cut[elements]).real
        if not elements.size or not np.isfinite(doubt):
            return None
        if abs(terms.sum() - value) > doubt + C * FLOAT64_UNIT * np.abs(terms).sum():
            return False
        return True if doubt <= _SHARP * (np.abs(terms).mean() + 1) else None

    def _narrow_down(
        self, i: int, answer: np.ndarray, direction: np.ndarray, elements: np.ndarray, cotangents: dict[int, np.ndarray]
    ) -> int:
        while elements.size > 1:
            head, tail = np.array_split(elements, 2)
            elements = head if self._agrees(i, answer, direction, head, cotangents) is False else tail
        return int(elements[0])

    def _partial(self, i: int, element: int, cotangents: dict[int, np.ndarray]) -> tuple[complex, float]:
        value, doubt = np.complex128(0), 0.0  # Unlike Python's, its absolute value does not raise on overflow.
        for unit in (1, 1j) if self.point[i].dtype.kind == "c" else (1,):
            direction = np.zeros(self.point[i].shape, self.point[i].dtype)
            direction.flat[element] = unit
            part, part_doubt = self._weighted(i, direction, cotangents)
            value, doubt = value + unit * part, doubt + part_doubt
        return value, doubt

    def _judge_element(
        self,
        i: int,
        answer: np.ndarray,
        element: int,
        cotangents: dict[int, np.ndarray],
        wrt: Sequence[int],
        probe: str,
        label: str,
    ) -> Verdict:
        value, doubt = self._partial(i, element, cotangents)
        error = np.abs(answer.flat[element] - value)
        if not doubt <= _SHARP * (abs(value) + 1):
            return AT_A_KINK
        if error <= doubt + _NOISE * (abs(value) + 1):
            return PASS
        tied = self.point[i] == self.point[i].flat[element]
        if tied.sum() > 1 and any(part.any() for part in self._not_smooth({i: tied})):
            return AT_A_KINK
        if (
            not np.isfinite(error)
            and abs(value) <= doubt
            and not all(np.isfinite(self.centre[k]).all() for k in cotangents)
        ):
            return AT_A_KINK  # The element may feed only outputs that are undefined themselves.
        drift = _tolerated_drift(error, np.asarray(value))
        if not all(abs(other._partial(i, element, cotangents)[0] - value) < drift for other in self._nearby(wrt)):
            return AT_A_KINK
        expected, wrong = answer.copy(), np.zeros(answer.shape, bool)
        expected.flat[element], wrong.flat[element] = value if answer.dtype.kind == "c" else value.real, True
        allowed = np.where(wrong, doubt, np.inf)
        verdict = wrong_elements(probe, answer, expected, wrong, allowed, label=label, all_measured=False)
        return replace(verdict, detail=f"{verdict.detail}, by finite differences")


def _tolerated_drift(error: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """How far the slope may move close by before a disagreement is put down to a kink.

    A smooth slope drifts in proportion to the jitter, and one across a kink jumps by about the error.
    """
    smooth = 16 * _JITTER * (np.abs(slope) + 1)
    return np.where(np.isfinite(error), np.maximum(error / 4, smooth), 4 * smooth)
