import re

import junitparser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from stored import MARKUP, result, store, tallies

from opwright.report.junit import junit
from opwright.report.markdown import markdown
from opwright.report.terminal import printable

OUR_TAGS = {"h2", "h3", "table", "thead", "tbody", "tr", "th", "td", "code", "pre", "strong"}
TEXTS = st.text(min_size=1, max_size=20) | st.text("`|\\<>*_[]\n ", min_size=1, max_size=12)


def with_text(folder, text):
    failure = result("fail", op=text, cause=text, message=text, details=(text,), repro="repros/add_values_1.py")
    known = result("error", op=text, cause=text, reason=text, issue=text, expected=True)
    return tallies(
        store(folder, [failure, known], scripts=[text], backend=text, versions={"torch": text}, stale=[text])
    )


def test_junit_has_one_test_for_each_check_and_never_passes_what_proved_nothing(tmp_path):
    results = [
        result(op="passes"),
        result(op="wrong"),
        result("fail", op="wrong", case="x=4", repro="repros/add_values_1.py"),
        result("crash", op="crashes"),
        result("fail", op="known", expected=True, reason="a driver bug"),
        result("unsupported", op="refused"),
        result(op="empty", empty=True),
    ]
    report = junitparser.JUnitXml.fromstring(junit(tallies(store(tmp_path, results, scripts=["import x"]))).encode())
    tests = {test.name: test for suite in report for test in suite}
    assert {name: [type(each).__name__ for each in test.result] for name, test in tests.items()} == {
        "passes values": [],
        "wrong values": ["Failure"],
        "crashes values": ["Error"],
        "known values": ["Skipped"],
        "refused values": ["Skipped"],
        "empty values": ["Skipped"],
        "the run as a whole": [],
    }
    assert (report.tests, report.failures, report.errors, report.skipped) == (7, 1, 1, 3)
    assert "import x" in tests["wrong values"].result[0].text


def test_junit_is_red_when_nothing_passed(tmp_path):
    assert '<failure message="nothing passed"' in junit(tallies(store(tmp_path, [result("unsupported")])))


@given(TEXTS)
@example(MARKUP)
@settings(max_examples=30)
def test_users_text_stays_text(tmp_path_factory, text):
    found = with_text(tmp_path_factory.mktemp("run"), text)
    (suite,) = junitparser.JUnitXml.fromstring(junit(found).encode())
    assert next(iter(suite)).result[0].message == printable(text)

    page = MarkdownIt("commonmark").enable("table").render(markdown(found))
    assert set(re.findall(r"<(\w+)", page)) <= OUR_TAGS
    assert (page.count("<td"), page.count("<strong"), page.count("<h3")) == (6, 1, 2)


def test_markdown_fits_in_a_pull_request_comment(tmp_path):
    results = [result("fail", op=f"op{number}", message="x" * 5000) for number in range(400)]
    text = markdown(tallies(store(tmp_path, results)))
    assert len(text) < 65_536 and "400 unexpected results" in text and "does not fit" in text
