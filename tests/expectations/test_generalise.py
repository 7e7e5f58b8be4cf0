import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored import result

from opwright.core.case import Case
from opwright.core.query import Query
from opwright.core.settings import Selection
from opwright.expectations.generalise import generalise
from opwright.expectations.writing import update_file

LABELS = {
    "dtype": ["float32", "float16", "int8"],
    "x": ["3", "16", "2x3", "0d", "67", "1025"],
    "x.layout": ["", "stepped", "offset"],
    "dim": ["", "0", "-1", "(0,1)"],
}
cases = st.fixed_dictionaries({name: st.sampled_from(labels) for name, labels in LABELS.items()}).map(
    lambda params: Case({name: params[name] for name in LABELS if params[name]}).id
)


def outcome(status, case, check="values"):
    return result(status, case=case, check=check, dtype=Case.parse(case)["dtype"])


def written(folder, results, selection=Selection()):  # noqa: B008
    entries = generalise(lambda: results, lambda each: each.status in ("fail", "flaky"), selection, 0)
    return update_file(folder / "known.toml", [], list(entries)).entries


def covered(entries, each):
    return any(entry.selects(each.op, each.check, each.dtype, each.case) and entry.covers(each) for entry in entries)


@given(
    st.dictionaries(
        st.tuples(cases, st.sampled_from(["values", "grad"])),
        st.sampled_from(["fail", "pass", "pass", "inconclusive", "unsupported", "fallback"]),
        max_size=60,
    )
)
def test_entries_cover_every_failure_and_no_case_that_was_right(tmp_path_factory, statuses):
    entries = written(tmp_path_factory.mktemp("known"), [outcome(status, *key) for key, status in statuses.items()])
    for key, status in statuses.items():
        assert covered(entries, outcome("fail", *key)) == (status == "fail")


def grid(fails):
    ids = [f"dtype={dtype},x={x},dim={dim}" for dtype in LABELS["dtype"] for x in range(1, 30) for dim in (0, 1, -1)]
    return [outcome("fail" if fails(Case.parse(case)) else "pass", case) for case in ids]


@pytest.mark.parametrize(
    ("fails", "queries", "dtypes"),
    [
        (lambda case: True, ["add"], ()),
        (lambda case: case["dtype"] == "int8", ["add"], ("int8",)),
        (lambda case: case["x"] != "3", ["add[x!=3]"], ()),
        (lambda case: case["x"] in ("7", "9") and case["dim"] == "-1", ["add[x=7|9,dim=-1]"], ()),
        (lambda case: case["x"] == "7" or case["dim"] == "0", ["add[dim=0]", "add[x=7]"], ()),
    ],
)
def test_a_simple_pattern_gets_a_short_entry(tmp_path, fails, queries, dtypes):
    (entry,) = written(tmp_path, grid(fails))
    assert (list(map(str, entry.queries)), entry.dtypes) == (queries, dtypes)


@pytest.mark.parametrize("selection", [Selection(case="dtype=int8,x=3"), Selection((Query.parse("add[x=3]"),))])
def test_an_entry_keeps_within_what_was_selected(tmp_path, selection):
    entries = written(tmp_path, [outcome("fail", "dtype=int8,x=3")], selection)
    assert covered(entries, outcome("fail", "dtype=int8,x=3")) and not covered(
        entries, outcome("fail", "dtype=int8,x=4")
    )


def test_an_entry_for_a_flaky_failure_does_not_cover_a_steady_one(tmp_path):
    (entry,) = written(tmp_path, [outcome("flaky", "dtype=int8,x=3"), outcome("pass", "dtype=int8,x=4")])
    assert entry.statuses == ("flaky",) and entry.message == re.compile("^it is flaky$")
