"""One rule for the verdict and the exit code, and every report says the same."""

from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored import result, store, tallies

from opwright.core.conclusion import conclude
from opwright.core.coverage import Coverage
from opwright.core.names import AXES
from opwright.core.result import STATUSES
from opwright.report.junit import junit
from opwright.report.markdown import markdown
from opwright.report.verdicts import run_lines

PAIR = {"pairs": {"add": ("task.py", "answer.py")}}
INSENSITIVE = {"code": "insensitive"}


def on(axis, status="pass", case="draw=1", binding=True, **fields):
    if not binding:
        fields |= {"expected": True, "reason": f"the axis `{axis}` does not bind"}
    return result(status, check="outputs", case=case, axis=axis, binding=binding, **fields)


def concluded(*results, scope="whole"):
    coverage = Coverage(is_pair=True)
    for each in results:
        coverage.add(each)
    return conclude(coverage, scope)


@pytest.mark.parametrize(
    ("verdict", "results"),
    [
        ("right", [on(""), on("values"), on("sizes", "unsupported")]),
        ("right", [on("", "inconclusive", **INSENSITIVE), on("values")]),
        ("right", [on(""), on("values"), on("sizes", "skipped", code="not_applicable")]),
        ("right", [on(""), on("special", "fail", binding=False)]),
        ("unproven", [on(""), on("values"), on("values", "unsupported")]),
        ("unproven", [on(""), on("values", "skipped", code="not_applicable")]),
        ("unproven", [on(""), on("values"), on("sizes", "inconclusive", **INSENSITIVE)]),
        ("unproven", [on(""), on("sizes"), on("sizes", "inconclusive", code="an_excuse_of_tomorrow")]),
        ("unproven", [on("", "unsupported"), on("values")]),
        ("unproven", [on("", "skipped", code="oracle_lost"), on("values")]),
        ("unproven", [on(""), on("values"), on("values", "skipped", code="forward_wrong")]),
        ("unproven", [on("", vacuous=("output 1",)), on("values", vacuous=("output 1",))]),
        ("right", [on("", vacuous=("output 1",)), on("values")]),
        ("wrong", [on(""), on("sizes", "error")]),
        ("wrong", [on(""), on("empty", "fail", binding=False, code="race").binding_if_bad_access()]),
        ("error", [on("", "crash")]),
    ],
)
def test_what_right_needs(verdict, results):
    conclusion = concluded(*results)
    assert (conclusion.verdict, conclusion.is_red, bool(conclusion.causes)) == (verdict, *[verdict != "right"] * 2)


def test_a_pair_that_was_cut_short_is_not_right():
    assert concluded(on(""), on("values"), scope="cut").verdict == "unproven"


def printed(tally):
    return "\n".join(line.plain for line in run_lines(tally.summary, None))


def junit_counts(found):
    root = ElementTree.fromstring(junit(found).encode())
    return [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_a_known_failure_is_wrong_and_green(tmp_path):
    known = on("sizes", "fail", expected=True, reason="the tail")
    (tally,) = tallies(store(tmp_path, [on(""), on("values"), known], **PAIR))
    assert tally.summary.exit_code == 0 and "WRONG answer.py against task.py, as expected" in printed(tally)
    assert tally.summary.conclusion.subjects["add"].causes == ("it is fail",)


def test_a_range_never_covers_a_size_that_was_refused(tmp_path):
    sizes = [on("sizes", "unsupported" if n == 17 else "pass", f"x0.dim1={n}") for n in (1, 15, 17, 33, 4099)]
    text = printed(*tallies(store(tmp_path, [on(""), *sizes], **PAIR)))
    assert all(words in text for words in ("x0.dim1 1 to 15 and 33 to 4,099", "refuses x0.dim1=17", "with 2 limits"))


def test_a_run_that_is_red_only_for_strict_says_so(tmp_path):
    (tally,) = tallies(store(tmp_path, [result(), result("unsupported", case="x=4")], strict=True))
    assert "FAILED: --strict refuses 1 result that proved nothing." in printed(tally)


def test_junit_passes_a_right_pair_whatever_does_not_bind(tmp_path):
    results = [on(""), on("dtypes", dtype="float16", binding=False), on("special", "fail", binding=False)]
    assert junit_counts(tallies(store(tmp_path, results, **PAIR))) == [3, 0, 0, 0]


RESULTS = st.builds(
    on,
    st.sampled_from(AXES),
    st.sampled_from(STATUSES),
    binding=st.booleans(),
    code=st.sampled_from(["", "insensitive", "not_applicable", "state_unmatched"]),
)


@given(st.sampled_from(STATUSES), st.lists(RESULTS, max_size=5), st.booleans())
def test_the_exit_code_and_every_report_agree_with_the_verdict(tmp_path_factory, example, others, strict):
    (tally,) = found = tallies(store(tmp_path_factory.mktemp("run"), [on("", example), *others], strict=strict, **PAIR))
    verdict = tally.summary.conclusion.subjects["add"].verdict
    signs_of_green = [
        tally.summary.exit_code == 0,
        not tally.summary.problems,
        junit_counts(found)[1:3] == [0, 0],
        "**FAILED**" not in markdown(found),
    ]
    assert signs_of_green == [verdict == "right"] * 4 and f"{verdict.upper()} answer.py" in printed(tally)


def test_examples_in_several_dtypes_have_tried_other_dtypes():
    assert "other dtypes" in concluded(on("")).limits[-1]
    assert "other dtypes" not in concluded(on(""), on("", dtype="float16")).limits[-1]
