import itertools

import pytest

from opwright.core.result import RunInfo
from opwright.core.row import Row
from opwright.report.summary import summarise_results


def result(status, case="", **fields):
    return Row(op="op", case=case, check="values", backend="cpu", dtype="float32", status=status, **fields).result()


def summary_of(results, **fields):
    fields = {"finished": True, **fields}
    info = RunInfo(command=[], seed=0, depth="quick", backend="cpu", versions={}, machine={}, started="", **fields)
    return summarise_results(info, lambda: results)


@pytest.mark.parametrize(
    ("other", "fields", "code"),
    [
        *[(result(status), {}, 1) for status in ("fail", "fallback", "error", "crash", "timeout", "flaky")],
        *[(result(status), {}, 0) for status in ("unsupported", "inconclusive", "skipped")],
        *[(result(status), {"strict": True}, 1) for status in ("unsupported", "inconclusive")],
        (result("fail", expected=True, reason="known"), {}, 0),
        (result("fallback"), {"allow_fallback": True}, 0),
        (result("pass"), {"stale": ["an entry"]}, 1),
        (result("pass"), {"untriaged": ["an entry"]}, 0),
        (result("pass"), {"untriaged": ["an entry"], "strict": True}, 1),
        (result("pass"), {"finished": False}, 1),
        (result("skipped", cause="broken declaration"), {}, 2),
    ],
)
def test_exit_codes(other, fields, code):
    assert summary_of([result("pass"), other], **fields).exit_code == code


@pytest.mark.parametrize("results", [[], [result("skipped")], [result("unsupported"), result("pass", empty=True)]])
def test_a_run_that_proved_nothing_is_never_green(results):
    assert summary_of(results).exit_code == 1


def traits_when(fails):
    results = []
    for dtype, length, layout in itertools.product(
        ["float32", "float64", "float16", "int8"],
        [3, 16, 1024, 1025, 4099],
        [None, "stepped", "offset", "neg", "conj", None],
    ):
        case = f"dtype={dtype},x={length}" + (f",x.layout={layout}" if layout else "")
        results.append(result("fail" if fails(dtype, length, layout) else "pass", case, extent=length))
    (group,) = summary_of(results).groups.values()
    return group.traits


def test_a_group_says_what_its_cases_share():
    assert traits_when(lambda dtype, length, layout: layout) == ["only non-contiguous"]
    assert "only above 1024 elements in a dimension" in traits_when(lambda dtype, length, layout: length > 1024)
    assert traits_when(lambda dtype, length, layout: dtype == "float16") == ["only float16"]


def test_one_failure_is_not_a_pattern():
    assert traits_when(lambda *case: case == ("int8", 16, "neg")) == []


def test_a_failure_with_two_triggers_names_both():
    results = [
        result("pass" if alpha == beta == 1 else "fallback", f"alpha={alpha},beta={beta},x={length}", extent=length)
        for alpha, beta, length in itertools.product([0, 1, 2], [0, 1, 2], range(2, 14))
    ]
    (group,) = summary_of(results).groups.values()
    assert group.traits == ["only if alpha is not 1 or beta is not 1"]
