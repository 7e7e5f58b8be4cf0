"""The Core ATen table of docs/xla.md, from stored runs: the first run whole, and then all on the cases they share.

python benchmarks/xla_coverage.py OURS PEER ...
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from opwright.core.result import Result
from opwright.report.markdown import table
from opwright.report.reach import CORE_VERDICTS, core_aten
from opwright.report.runs import Run, load_run
from opwright.report.tally import tally

key = attrgetter("op", "check", "case")


@dataclass(frozen=True)
class Narrowed(Run):
    keys: frozenset = frozenset()

    def results(self) -> Iterator[Result]:
        return (result for result in super().results() if key(result) in self.keys)


def main() -> None:
    ours, *_ = runs = [load_run(Path(folder)) for folder in sys.argv[1:]]
    # A peer on an older torch lacks some overloads, which should count against nobody.
    everywhere = set.intersection(*(set(run.inventory().core_aten) for run in runs))
    shared = frozenset.intersection(*(frozenset(map(key, run.results())) for run in runs))
    columns = [core_aten(tally(ours))]
    columns += [core_aten(tally(Narrowed(**vars(run), keys=shared)), sorted(everywhere)) for run in runs]
    header = ["Overloads", f"{ours.label}, the whole run", *(run.label for run in runs)]
    rows = [[verdict, *(str(len(column[verdict])) for column in columns)] for verdict in CORE_VERDICTS]
    print(table(header, [row for row in rows if set(row[1:]) != {"0"}]))
    print(f"\nThe last {len(runs)} columns share {len(shared):,} cases of {len(everywhere)} overloads.")
    for verdict, ops in list(columns[0].items())[1:]:
        if ops:
            print(f"{verdict}: {' '.join(ops)}")


if __name__ == "__main__":
    main()
