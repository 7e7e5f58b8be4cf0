import msgspec
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from opwright.core.result import STATUSES, not_binding
from opwright.core.row import Row
from opwright.core.store import read_results

#: `binding`, `expected`, `reason` and `issue`, in each way that a run stores them.
EXCUSES = [
    (True, False, "", ""),
    (True, True, "", ""),
    (True, True, "a known bug", "#12"),
    (False, True, not_binding("special"), ""),
    (False, True, "a known bug", ""),
]
WORDS = st.lists(st.text(max_size=3), max_size=2).map(tuple)


@given(
    st.sampled_from(EXCUSES),
    st.builds(
        Row,
        status=st.sampled_from(STATUSES),
        axis=st.just("special"),
        **dict.fromkeys(("message", "repro", "no_repro", "code", "diagnosis"), st.text(max_size=3)),
        **dict.fromkeys(("notes", "limits", "vacuous", "kernels", "left_to_torch"), WORDS),
        **dict.fromkeys(("details", "smallest", "modules", "reached"), WORDS),
        **dict.fromkeys(("size", "extent", "lost_bits"), st.integers(0, 9)),
        **dict.fromkeys(("empty", "narrow_truth", "declared", "native"), st.booleans()),
    ),
)
def test_a_stored_row_survives_being_grouped(excuse, row):
    row = msgspec.structs.replace(row, **dict(zip(("binding", "expected", "reason", "issue"), excuse, strict=True)))
    result = row.result()
    assert Row.of(result) == row
    assert (result.expectation is not None) == (row.reason == "a known bug")


def test_so_does_every_row_that_a_release_stored():
    rows = [row for file in ROOT.glob("tests/released/*/*/results.jsonl") for row in read_results(file.parent)]
    assert rows and [Row.of(row.result()) for row in rows] == rows
