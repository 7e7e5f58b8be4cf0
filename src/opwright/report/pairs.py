"""What a run of `verify` observed of one pair, beside the coverage that its verdict comes from."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from opwright.core.case import Case
from opwright.core.conclusion import Conclusion
from opwright.core.coverage import EXAMPLES, Coverage, sizes_in
from opwright.core.names import AXES
from opwright.core.result import Result, Timing


@dataclass
class PairReport:
    name: str
    coverage: Coverage
    notes: dict[str, None] = field(default_factory=dict)
    kernels: dict[str, None] = field(default_factory=dict)
    left_to_torch: dict[str, None] = field(default_factory=dict)
    #: By dtype.
    timings: dict[str, Timing] = field(default_factory=dict)
    #: The evidence of where the examples ran, and of any other case that did not run natively.
    natives: set[bool | None] = field(default_factory=set)
    nearness: float = 0.0
    dtypes: dict[str, None] = field(default_factory=dict)
    kinds: dict[str, None] = field(default_factory=dict)
    #: For each extent, the sizes at which the candidate was right, and those of the cases in which it was not.
    sizes: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    other_sizes: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, result: Result) -> None:
        self.coverage.add(result)
        self.notes.update(dict.fromkeys(result.judging.notes))
        self.kernels.update(dict.fromkeys(result.work.kernels))
        if not result.axis:
            self.left_to_torch.update(dict.fromkeys(result.work.left_to_torch))
        if result.status != "skipped" and (not result.axis or result.native is False):
            self.natives.add(result.native)
        if result.work.timing:
            self.timings[result.dtype] = result.work.timing
        outcome = self.coverage.rules.outcome(result)
        if result.axis == "sizes" and outcome not in ("agreed", "dropped"):
            for name, size in sizes_in(result.case).items():
                (self.sizes if outcome == "proven" else self.other_sizes)[name].add(size)
        if outcome == "proven" and result.binding:
            self.nearness = max(self.nearness, result.judging.nearness or 0)
            params = Case.parse(result.case).params
            if result.axis != "dtypes":
                self.dtypes[result.dtype] = None
            if result.axis in ("values", "sizes") and "inputs.values" in params:
                self.kinds[params["inputs.values"]] = None
            if "state" in params:
                self.kinds["random parameters"] = None

    @property
    def ranges(self) -> list[str]:
        """Such as "x0.dim1 1 to 15 and 33 to 4,099". No range spans a size of a case that failed or was refused."""
        found = []
        for name, right in sorted(self.sizes.items()):
            others = self.other_sizes.get(name, set())
            stretches = itertools.groupby(sorted(right | others), key=others.__contains__)
            spans = [list(sizes) for is_other, sizes in stretches if not is_other]
            words = [f"{span[0]:,} to {span[-1]:,}" if len(span) > 1 else f"{span[0]:,}" for span in spans]
            if words:
                found.append(f"{name} {' and '.join(words)}")
        return found

    def _right_on(self, name: str) -> list[str]:
        if name == "sizes":
            return self.ranges
        inputs = self.coverage.axes[name].inputs
        right = [*inputs.get("proven", ()), *(inputs.get("agreed", ()) if name == "empty" else ())]
        others = {
            each for outcome, own in inputs.items() if outcome not in ("proven", "agreed", "dropped") for each in own
        }
        return [each for each in right if not any(other.startswith(each) for other in others)]

    @property
    def axis_rows(self) -> list[tuple[str, str, str, str]]:
        """The contract as a table: each axis, whether it binds, its results, and where the candidate was right."""
        axes = self.coverage.axes
        return [
            (
                name,
                "yes" if axes[name].binds else "no",
                ", ".join(f"{count:,} {status}" for status, count in axes[name].statuses.most_common()),
                ", ".join(self._right_on(name)),
            )
            for name in (EXAMPLES, *AXES)
            if name in axes
        ]

    @property
    def contract(self) -> str:
        """Such as "right for float32, with x0.dim1 1 to 4,099; also right on transposed input"."""
        if not self.dtypes:
            return ""
        contract = f"right for {', '.join(self.dtypes)}"
        if ranges := self.ranges:
            contract += f", with {', '.join(ranges)}"
        axes = (name for name in AXES if name in self.coverage.axes and name not in ("values", "sizes"))
        if others := [each for name in axes for each in self._right_on(name)]:
            contract += f"; also right on {', '.join(others)}"
        return contract

    def as_json(self, conclusion: Conclusion) -> dict[str, Any]:
        return {
            "verdict": conclusion.verdict,
            "causes": conclusion.causes,
            "limits": conclusion.limits,
            "known": conclusion.known,
            "green": not conclusion.is_red and bool(self.coverage.proven),
            "notes": list(self.notes),
            "kernels": list(self.kernels),
            "left_to_torch": list(self.left_to_torch),
            "timings": msgspec.to_builtins(self.timings),
        }
