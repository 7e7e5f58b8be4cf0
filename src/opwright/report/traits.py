"""What the failing cases of a group have in common, and the passing ones do not."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from opwright.core.case import Case, default_label
from opwright.core.result import Result

#: A trait is stated only if chance would produce it less often than this.
_CHANCE = 0.002
_MOST_VALUES = 3
_MOST_DTYPES = 5


@dataclass
class Census:
    """How often each parameter takes each value in a set of results."""

    count: int = 0
    labels: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    extents: Counter[int] = field(default_factory=Counter)

    def add(self, result: Result) -> None:
        self.count += 1
        self.extents[0 if result.empty else result.extent] += 1
        params = Case.parse(result.case).params
        for name, label in params.items():
            self.labels[name][label] += 1
        self.labels["*layout"]["strided" if any(name.endswith(".layout") for name in params) else "contiguous"] += 1

    def of(self, name: str) -> Counter[str]:
        """The same, with the default value counted too."""
        given = self.labels.get(name, Counter())
        return given + Counter({default_label(name): self.count - given.total()})


def _phrase(name: str, values: list[str]) -> str:
    if name == "*layout":
        return "only non-contiguous" if values == ["strided"] else "only contiguous"
    if name == "dtype":
        return f"only {', '.join(values)}"
    return f"only {name}={'|'.join(values)}"


def shared_traits(failing: Census, tried: Census) -> list[str]:
    """`tried` counts every case of the same operator and check, the failing ones included."""
    candidates: list[tuple[float, str]] = []

    def consider(matching: int, phrase: str, ways: int = 1) -> None:
        """`matching` of the tried cases have the trait. There were `ways` to pick a trait like it."""
        share = matching / tried.count
        if share < 1 and ways * share**failing.count < _CHANCE:
            candidates.append((share, phrase))

    for name in tried.labels:
        values, known = sorted(failing.of(name)), tried.of(name)
        # That a second operand is a plain tensor of the same dtype goes without saying.
        unremarkable = values == [default_label(name)] and name.endswith(("_is", ".dtype"))
        if len(values) <= (_MOST_DTYPES if name == "dtype" else _MOST_VALUES) and not unremarkable:
            consider(sum(known[value] for value in values), _phrase(name, values), math.comb(len(known), len(values)))
    low, high = min(failing.extents), max(failing.extents)
    below = [extent for extent in tried.extents if extent < low]
    if high == 0:
        consider(tried.extents[0], "only empty inputs")
    elif below and max(below) > 1:
        consider(
            sum(n for extent, n in tried.extents.items() if extent >= low),
            f"only above {max(below)} elements in a dimension",
        )
    if high:
        consider(
            sum(n for extent, n in tried.extents.items() if extent <= high),
            f"only up to {high} elements in a dimension",
        )
    return [phrase for _, phrase in sorted(candidates)[:4]]
