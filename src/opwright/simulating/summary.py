"""What `opwright simulate` prints once its program has ended."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.text import Text

from opwright.gpu.coverage import Covered
from opwright.report.summary import counted
from opwright.report.terminal import plain

_MOST_LISTED = 10


def _listed(heading: str, lines: list[str], style: str = "bold") -> Iterator[Text]:
    if lines:
        yield plain(heading, style)
    yield from (plain(f"  {line}") for line in lines[:_MOST_LISTED])
    if len(lines) > _MOST_LISTED:
        yield Text(f"  and {len(lines) - _MOST_LISTED:,} more", "dim")


def _by_count(texts: Counter[str]) -> list[str]:
    return [text if count == 1 else f"{text} ({count:,} times)" for text, count in texts.most_common()]


def _stretches(every: Iterable[int], ran: set[int]) -> str:
    """Such as "3, 7-9"."""
    groups = (list(lines) for has_run, lines in itertools.groupby(sorted(every), ran.__contains__) if not has_run)
    return ", ".join(str(lines[0]) if len(lines) == 1 else f"{lines[0]}-{lines[-1]}" for lines in groups)


def _shown(file: str) -> str:
    return os.path.relpath(file) if file.startswith(os.getcwd() + os.sep) else file


def summary_lines(covered: Covered, gpu: str) -> Iterator[Text]:
    lines = {key: every - covered.lines_run[key] for key, every in sorted(covered.lines.items())}
    configurations = {name: every - covered.configurations_run[name] for name, every in covered.configurations.items()}
    yield Text()
    yield from _listed(
        "Kernel lines that never ran",
        [
            f"{_shown(file)}: {kernel}: {_stretches(covered.lines[file, kernel], covered.lines_run[file, kernel])}"
            for (file, kernel), missed in lines.items()
            if missed
        ],
    )
    yield from _listed(
        "Autotune configurations that never ran",
        [
            f"{name}: {len(missed)} of {len(covered.configurations[name])}, such as {min(missed)}"
            for name, missed in sorted(configurations.items())
            if missed
        ],
    )
    yield from _listed("Skipped", _by_count(covered.skips), "bold yellow")
    yield from _listed("Not simulated", _by_count(covered.unjudged), "bold yellow")
    yield from _listed("Faults", _by_count(covered.faults), "bold red")
    launches = covered.launches.total()
    facts = [
        f"{launches:,} {'launch' if launches == 1 else 'launches'} of {counted(len(covered.launches), 'kernel')}",
        counted(covered.faults.total(), "fault"),
        f"{counted(covered.skips.total(), 'test')} skipped by the simulator",
    ]
    never = [
        f"{sum(map(len, missed.values())):,} of {counted(sum(map(len, every.values())), noun)}"
        for missed, every, noun in (
            (lines, covered.lines, "kernel line"),
            (configurations, covered.configurations, "autotune configuration"),
        )
        if every
    ]
    text = f"{', '.join(facts)}. {' and '.join(never)} never ran." if never else f"{', '.join(facts)}."
    yield Text(f"Simulated {gpu}: ", "bold red" if covered.faults else "bold") + plain(text)
