"""JUnit XML: a suite for each run, and a test for each check of each operator. One a case would choke CI."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opwright.core.conclusion import Conclusion, conclude
from opwright.core.result import FAILURES
from opwright.report.modules import module_tree
from opwright.report.pairs import PairReport
from opwright.report.runs import script_of
from opwright.report.summary import Group
from opwright.report.tally import Cell, Tally
from opwright.report.terminal import group_lines, printable
from opwright.report.verdicts import in_a_line

_NOT_ANSWERS = ("error", "crash", "timeout")


def _add(parent: Element, tag: str, lines: Sequence[str] = (), **attributes: object) -> Element:
    """XML 1.0 cannot hold control characters, even escaped."""
    element = SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = "\n".join(map(printable, lines)) or None
    return element


def _add_outcome(test: Element, tally: Tally, cells: Counter[Cell], red: Sequence[Group]) -> None:
    statuses = Counter[str]()
    for cell, count in cells.items():
        statuses[cell.status] += count
    op, check = next(iter(cells))[:2]
    conclusion = conclude(tally.coverages[op, check])
    if conclusion.as_test == "failed":
        lines = []
        for group in red:
            lines += [line.plain for line in group_lines(group, tally.summary.info, None)]
            lines += ["", *script_of(group.example).splitlines(), ""]
        tag = "error" if red and all(group.example.status in _NOT_ANSWERS for group in red) else "failure"
        causes = dict.fromkeys(group.example.headline for group in red) or conclusion.causes
        _add(test, tag, lines, message="; ".join(causes), type=red[0].example.status if red else conclusion.verdict)
    else:
        _add_if_skipped(test, conclusion)
    lines = [", ".join(f"{count} {status}" for status, count in statuses.items())]
    if share := max(tally.nearest.get(cell[:3], (0,))[0] for cell in cells):
        lines.append(f"the nearest pass used {share:.0%} of its bound")
    _add(test, "system-out", lines)


def _add_if_skipped(test: Element, conclusion: Conclusion) -> None:
    if conclusion.as_test == "known":
        _add(test, "skipped", message=f"known: {'; '.join(sorted(conclusion.known))}")
    elif conclusion.as_test == "skipped":
        _add(test, "skipped", message=f"nothing was proven: {'; '.join(sorted(conclusion.causes))}")


def _add_verdict(test: Element, report: PairReport, conclusion: Conclusion) -> None:
    """A pair can lack a proof though none of its checks has failed."""
    if conclusion.as_test == "failed":
        _add(test, "failure", message="; ".join(conclusion.causes), type=conclusion.verdict)
    else:
        _add_if_skipped(test, conclusion)
    _add(test, "system-out", [f"the pair is {conclusion.verdict}: {in_a_line(report, conclusion)}"])


def _add_suite(root: Element, tally: Tally) -> None:
    summary, info, label = tally.summary, tally.summary.info, tally.run.label
    suite = _add(root, "testsuite", name=label, time=info.seconds, timestamp=info.started[:19])
    properties = _add(suite, "properties")
    for name, value in {"depth": info.depth, "seed": info.seed, **info.versions, **info.machine}.items():
        _add(properties, "property", name=name, value=value)
    units: defaultdict[tuple[str, str], Counter[Cell]] = defaultdict(Counter)
    red: defaultdict[tuple[str, str], list[Group]] = defaultdict(list)
    for cell, count in tally.cells.items():
        units[cell.op, cell.check][cell] = count
    # A group that was reduced to one culprit may span several checks.
    for cell in tally.cells:
        group = summary.groups.get(cell.group) if cell.group else None
        if group and summary.is_red(group.example) and group not in red[cell.op, cell.check]:
            red[cell.op, cell.check].append(group)
    for group in (each for each in summary.unexpected if each.example.status not in FAILURES):
        red[group.example.op, group.example.check].append(group)
    for (op, check), cells in sorted(units.items()):
        test = _add(suite, "testcase", classname=f"{label}.{op}", name=f"{op} {check}")
        _add_outcome(test, tally, cells, red[op, check])
    for name, report in summary.pairs.items():
        test = _add(suite, "testcase", classname=f"{label}.{name}", name=f"{name} verdict")
        _add_verdict(test, report, summary.conclusion.subjects[name])
    whole = _add(suite, "testcase", classname=label, name="the run as a whole")
    if faults := summary.conclusion.faults:
        _add(whole, "failure", [*info.stale, *summary.broken.values()], message="; ".join(faults), type="run")
    if remarks := [*summary.notes, *module_tree(summary).lines()]:
        _add(whole, "system-out", remarks)
    _count(suite)


def _count(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(name, str(sum(1 for _ in element.iter(tag))))


def junit(tallies: Sequence[Tally]) -> str:
    root = Element("testsuites", name="opwright")
    for tally in tallies:
        _add_suite(root, tally)
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
