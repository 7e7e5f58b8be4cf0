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
#: More would cost memory, and only add to evidence that is overwhelming already.
_ENOUGH_PROGRAMS = 200


@dataclass
class ParameterCounts:
    """How often each parameter takes each value in a set of results."""

    count: int = 0
    labels: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    extents: Counter[int] = field(default_factory=Counter)
    sizes: Counter[int] = field(default_factory=Counter)

    #: Cases that differ only in their values are one piece of evidence about anything else.
    programs: set[int] = field(default_factory=set)

    def add(self, result: Result) -> None:
        self.count += 1
        self.extents[0 if result.inputs.empty else result.inputs.extent] += 1
        self.sizes[0 if result.inputs.empty else result.inputs.size] += 1
        params = Case.parse(result.case).params
        if len(self.programs) < _ENOUGH_PROGRAMS:
            self.programs.add(hash(tuple(item for item in params.items() if not item[0].endswith(".values"))))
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


def _thresholds(failing: Counter[int], tried: Counter[int], unit: str) -> list[tuple[int, str]]:
    """How many tried cases are as large as the smallest failing one, and how many as small as the largest."""
    low, high = min(failing), max(failing)
    below = max((size for size in tried if size < low), default=0)
    # That empty inputs pass goes without saying.
    larger = sum(count for size, count in tried.items() if size >= low or not below)
    smaller = sum(count for size, count in tried.items() if size <= high)
    return [(larger, f"only above {below} {unit}"), (smaller, f"only up to {high} {unit}")]


def shared_traits(failing: ParameterCounts, passed: ParameterCounts, tried: ParameterCounts) -> list[str]:
    """`tried` counts every case of the same operator and check, the failing ones included."""
    candidates: list[tuple[float, str]] = []

    def consider(matching: int, phrase: str, ways: int = 1, *, of_values: bool = False) -> None:
        """`matching` of the tried cases have the trait. There were `ways` to pick a trait like it."""
        share = matching / tried.count
        if share < 1 and ways * share ** (failing.count if of_values else len(failing.programs)) < _CHANCE:
            candidates.append((share, phrase))

    for name in tried.labels:
        values, known = sorted(failing.of(name)), tried.of(name)
        # That a second operand is a plain tensor of the same dtype goes without saying.
        unremarkable = values == [default_label(name)] and name.endswith(("_is", ".dtype"))
        if len(values) <= (_MOST_DTYPES if name == "dtype" else _MOST_VALUES) and not unremarkable:
            matching, ways = sum(known[value] for value in values), math.comb(len(known), len(values))
            consider(matching, _phrase(name, values), ways, of_values=name.endswith(".values"))
    if max(failing.extents) == 0:
        consider(tried.extents[0], "only empty inputs")
    else:
        measures = (
            (failing.extents, tried.extents, "elements in a dimension"),
            (failing.sizes, tried.sizes, "elements"),
        )
        for thresholds in zip(*(_thresholds(*measure) for measure in measures), strict=True):
            consider(*min(thresholds, key=lambda threshold: threshold[0]))
    return [phrase for _, phrase in sorted(candidates)[:4]] or _what_avoids_it(passed, tried)


def _what_avoids_it(passed: ParameterCounts, tried: ParameterCounts) -> list[str]:
    """A failure with several triggers shares no trait, but the cases that pass do."""
    triggers, chance = [], 1.0
    for name in tried.labels:
        known, safe = tried.of(name), sorted(passed.of(name))
        share = sum(known[value] for value in safe) / tried.count
        alone = math.comb(len(known), len(safe)) * share ** len(passed.programs)
        if 0 < len(safe) <= _MOST_VALUES and name != "*layout" and alone < 10 * _CHANCE:
            triggers.append(f"{name} is not {'|'.join(safe)}")
            chance *= alone
    return [f"only if {' or '.join(triggers)}"] if chance < _CHANCE else []
