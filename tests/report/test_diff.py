from collections import Counter

import pytest
from helpers import cli
from stored import MARKUP, result, store

from opwright.report import diff as diffing
from opwright.report.comparisons import diff_lines
from opwright.report.diff import compare
from opwright.report.runs import load_run

STEADY = result(op="steady")


def compared(folder, old, new, **fields):
    runs = store(folder / "old", [STEADY, *old]), store(folder / "new", [STEADY, *new], **fields)
    return diffing.compare(*map(load_run, runs))


@pytest.mark.parametrize(
    ("was", "now", "kind", "code"),
    [
        *[("pass", now, "newly wrong", 1) for now in ("fail", "error", "crash", "timeout", "flaky")],
        *[(was, "fail", "newly wrong", 1) for was in ("fallback", "unsupported", "skipped", None)],
        ("pass", "fallback", "newly falling back", 1),
        ("pass", "unsupported", "newly unsupported", 1),
        ("fallback", "unsupported", "newly unsupported", 1),
        ("fail", "unsupported", "newly unsupported", 0),
        ("fail", "inconclusive", "newly inconclusive", 0),
        *[(was, "pass", "fixed", 0) for was in ("fail", "crash", "fallback", "unsupported")],
        ("fail", "fallback", "fixed", 0),
        ("fail", None, "no longer run", 0),
        ("pass", "skipped", "no longer run", 0),
        ("fail", "crash", None, 0),
        (None, "pass", None, 0),
        (None, "unsupported", None, 0),
    ],
)
def test_each_change(tmp_path, was, now, kind, code):
    diff = compared(tmp_path, *([result(status)] if status else [] for status in (was, now)))
    assert ([change.kind for change in diff.changes.values()], diff.exit_code) == ([kind] if kind else [], code)


def test_more_cases_of_an_old_failure_are_no_regression(tmp_path):
    assert compared(tmp_path, [result("fail")], [result("fail"), result("fail", case="x=4")]).exit_code == 0


def test_an_expectation_does_not_hide_a_case_that_used_to_pass(tmp_path):
    assert compared(tmp_path, [result()], [result("fail", expected=True, reason="broad")]).exit_code == 1


def test_a_dtype_is_compared_whichever_case_stands_for_it(tmp_path):
    diff = compared(tmp_path, [result(check="dtypes")], [result("unsupported", check="dtypes", case="x=9")])
    assert [change.kind for change in diff.changes.values()] == ["newly unsupported"]


def test_a_diff_that_proves_nothing_is_not_green(tmp_path):
    assert compared(tmp_path, [], [], finished=False).doubts == ["the new run did not finish"]
    assert compared(tmp_path, [], [], shard=(1, 2)).doubts == ["in the new run, shard 2/2 is missing"]
    other = store(tmp_path / "other", [result()])
    assert diffing.compare(load_run(tmp_path / "old"), load_run(other)).exit_code == 1


def test_many_parts_and_any_order_give_the_same_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(diffing, "_PART_BYTES", 5000)
    old = [result(case=f"x={n}") for n in range(300)]
    new = [result("pass" if n % 10 else "fail", case=f"x={n}") for n in reversed(range(200))]
    diff = compared(tmp_path, old, new)
    assert Counter({each.kind: each.count for each in diff.changes.values()}) == {
        "newly wrong": 20,
        "no longer run": 100,
    }


def test_the_command_names_the_versions_and_how_to_rerun(tmp_path):
    compared(tmp_path, [result(op=MARKUP), result()], [result("fail")], versions={"torch": "2.14.1"})
    done = cli("diff", "old", "new", cwd=tmp_path)
    assert done.code == 1 and "torch: 2.13.0 -> 2.14.1" in done.stdout and "\x1b" not in done.stdout
    assert "opwright run add --check values --case x=3" in done.stdout


def test_a_pass_that_drifts_towards_its_bound_is_shown_and_is_no_regression(tmp_path):
    runs = [
        load_run(store(tmp_path / name, [result(nearness=first), result(case="x=4", nearness=second)]))
        for name, first, second in (("old", 0.1, 0.5), ("new", 0.9, 0.6))
    ]
    diff = compare(*runs)
    text = "\n".join(line.plain for line in diff_lines(diff))
    assert "Nearer to its bound: 1 case" in text and "10% -> 90% of the bound" in text and diff.exit_code == 0
