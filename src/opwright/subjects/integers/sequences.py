"""The lengths of a batch's sequences, the forms in which inputs give them, and other lengths that fit."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opwright.inputs.choices import Rejected
from opwright.subjects.slots import Limit, Sizes, Slot

Vector = Sequence[int]

#: Each makes an input from the lengths.
FORMS: dict[str, Callable[[Vector], list[int]]] = {
    "lengths": list,
    "offsets": lambda lengths: [0, *itertools.accumulate(lengths)],
    "ends": lambda lengths: list(itertools.accumulate(lengths)),
    "starts": lambda lengths: [0, *itertools.accumulate(lengths)][:-1],
    "sequence numbers": lambda lengths: [k for k, length in enumerate(lengths) for _ in range(length)],
    "positions": lambda lengths: [place for length in lengths for place in range(length)],
}
RAGGED = "ragged"
#: With a number, as in `near64`, it gives lengths on both sides of that number and its multiples.
NEAR = "near"
PATTERNS = (RAGGED, "single", "empty", "lopsided", "even")


@dataclass
class Lengths:
    """One length for each sequence."""

    example: tuple[int, ...]
    #: The slot that counts the sequences, and how many more it holds.
    count: tuple[Slot, int]
    #: What they add up to, or else what each is at most. With neither, they follow from `terms`.
    total: Limit | None = None
    capacity: Limit | None = None
    #: They are a sum of other lengths, each with its sign.
    terms: Sequence[tuple[int, "Lengths"]] = ()
    #: The inputs that give them, by position, with the form of each.
    inputs: dict[int, str] = field(default_factory=dict)

    def is_within(self, other: "Lengths") -> bool:
        pairs = zip(self.example, other.example, strict=False)
        return len(self.example) == len(other.example) and all(ours <= theirs for ours, theirs in pairs)

    def number(self, sizes: Sizes) -> int:
        return sizes[self.count[0]] - self.count[1]

    def fits(self, sizes: Sizes, ceiling: int) -> bool:
        """Whether the example's own lengths still do."""
        is_whole = self.total is None or self.total.at(sizes) == sum(self.example)
        return self.number(sizes) == len(self.example) and is_whole and max(self.example) <= ceiling


def _wishes(pattern: str, count: int, typical: int, most: int, rng: random.Random) -> list[int]:
    """Lengths of a pattern, which are yet to be made to fit."""
    wishes = [rng.randint(1, max(1, min(most, 2 * typical))) for _ in range(count)]
    places = rng.sample(range(count), count)
    if pattern == "even":
        return [typical if most < typical * count else most] * count
    if pattern == "lopsided":
        return [most if k == places[0] else 1 for k in range(count)]
    if pattern.startswith(NEAR):
        step = int(pattern.removeprefix(NEAR))
        edges = itertools.cycle([each for each in (step + 1, step, step - 1, 2 * step + 1, 2 * step) if each <= most])
        wishes = [next(edges, wish) for wish in wishes]
        return [wishes[k] for k in places]
    if pattern in ("single", "empty") and count > 1:
        for k in places[: max(1, count // 3)]:
            wishes[k] = 1 if pattern == "single" else 0
    return wishes


def _adding_up(wishes: list[int], floors: Vector, ceilings: Vector, total: int, keeps: Vector) -> list[int]:
    """The nearest that add up to `total`. Those at the places in `keeps` are the last to change."""
    if not sum(floors) <= total <= sum(ceilings):
        raise Rejected
    lengths = [min(max(wish, low), high) for wish, low, high in zip(wishes, floors, ceilings, strict=True)]
    free = [k for k in range(len(lengths)) if k not in keeps]
    for some in (free, list(keeps)):
        while (gap := total - sum(lengths)) and (
            movable := [k for k in some if (lengths[k] < ceilings[k] if gap > 0 else lengths[k] > floors[k])]
        ):
            for k in movable[: abs(gap)]:
                share = max(1, abs(gap) // len(movable)) * (1 if gap > 0 else -1)
                lengths[k] = min(max(lengths[k] + share, floors[k]), ceilings[k])
    return lengths


def draw_lengths(
    family: Sequence[Lengths], sizes: Sizes, ceilings: Vector, pattern: str, rng: random.Random
) -> list[list[int]]:
    """For each member, lengths up to its ceiling. One that is within another in the example stays so."""
    drawn: list[list[int]] = []
    for member in family:
        count, earlier = member.number(sizes), list(zip(family, drawn, strict=False))
        if member.terms:
            parts = [(sign, next(values for each, values in earlier if each is term)) for sign, term in member.terms]
            drawn.append([sum(sign * values[k] for sign, values in parts) for k in range(count)])
            continue
        most = min(top for other, top in zip(family, ceilings, strict=True) if member.is_within(other))
        below = [values for each, values in earlier if each.is_within(member)]
        above = [values for each, values in earlier if member.is_within(each)]
        # Only the first has empty sequences. Others beside it, as the fill of a last page, may have to be positive.
        own = RAGGED if pattern == "empty" and drawn else pattern
        least = 0 if own == "empty" or not min(member.example) else 1
        tops = [min([most, *(values[k] for values in above)]) for k in range(count)]
        floors = [max([min(least, top), *(values[k] for values in below)]) for k, top in enumerate(tops)]
        if not count or any(low > top for low, top in zip(floors, tops, strict=True)) or (not most and least):
            raise Rejected
        if member.total is None:
            wishes = _wishes(own, count, most, most, rng)
            if own == RAGGED:
                wishes[rng.randrange(count)] = most
            drawn.append([min(max(wish, low), top) for wish, low, top in zip(wishes, floors, tops, strict=True)])
            continue
        total = member.total.at(sizes)
        wishes = _wishes(own, count, total // count, min(most, total), rng)
        by_wish = sorted(range(count), key=wishes.__getitem__)
        keeps = by_wish[:-1] if own.startswith(NEAR) else [k for k in by_wish[:-1] if wishes[k] <= 1]
        drawn.append(_adding_up(wishes, floors, tops, total, keeps))
    return drawn
