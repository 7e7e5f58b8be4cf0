import json

import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st
from stored import result, store

import opwright
from opwright import UsageError, catalog
from opwright.checks._check import load_check
from opwright.core import limits
from opwright.core.case import Case
from opwright.core.query import Query
from opwright.core.store import read_inventory, read_results, read_run
from opwright.expectations.reading import parse

ENTRY = '[[expect]]\nop = "gcd"\nstatus = "fail"\nreason = "known"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = " + "[" * 2000 + "]" * 2000, "more than 100 levels"),
        ("a = " + "{a = " * 2000 + "1" + "}" * 2000, "more than 100 levels"),
        (".".join("a" * 500_000) + " = 1", "more than 100 levels"),
        (ENTRY * 60_000, "more than 20,000 entries"),
        (ENTRY + "seed = " + "9" * 101, "at most 100 digits"),
        (ENTRY + "seed = " + "9" * 100_000, "not valid TOML"),
        (ENTRY + "message = '" + "(" * 2000 + ")" * 2000 + "'", "bad message"),
        (ENTRY.replace("gcd", "gcd[x=" + "1" * 20_000 + "]"), "at most 10,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_an_expectations_file_past_a_limit_is_refused(text, words):
    with pytest.raises(UsageError, match=words) as refusal:
        parse(text, "known.toml")
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize(
    ("name", "read"), [("run.json", read_run), ("inventory.json", read_inventory), ("results.jsonl", read_results)]
)
@pytest.mark.parametrize(
    ("extra", "words"),
    [("[" * 2000 + "]" * 2000, "limit of 100 levels"), (f'"{"x" * limits.LONGEST_JSON}"', "limit of 16 MiB")],
    ids=["deep", "long"],
)
def test_a_stored_file_past_a_limit_is_refused(tmp_path, name, read, extra, words):
    store(tmp_path, [result()])
    (tmp_path / name).write_text(f'{{"extra": {extra}}}\n')
    with pytest.raises(UsageError, match=words):
        list(read(tmp_path))


@given(st.text('[]{}"\\x', max_size=400), st.integers(95, 105))
def test_only_real_nesting_counts(text, depth):
    document = "[" * depth + json.dumps(text) + "]" * depth
    if depth <= limits.MOST_NESTING:
        assert limits.check_json(document) is None
    else:
        with pytest.raises(ValueError, match="nested"):
            limits.check_json(document)


@pytest.mark.parametrize("digits", [101, 5000])
def test_a_seed_past_the_limit_is_refused(tmp_path, digits):
    run = cli("run", "neg", "--seed", "9" * digits, cwd=tmp_path)
    assert (run.code, run.stderr) == (2, "error: a seed has at most 100 digits\n")
    with pytest.raises(UsageError, match="at most 100 digits"):
        opwright.check("neg", seed=10**digits)


@given(st.text("ab.*?[]=!|,() -1x\n", max_size=30))
def test_any_text_is_a_query_that_reads_back_or_is_refused(text):
    try:
        query = Query.parse(text)
    except UsageError as error:
        assert str(error)
        return
    assert query.matches("a", Case({"a": "1"})) in (True, False)
    assert Query.parse(f"x{query}").terms == query.terms


TERMS = ["dtype=float32", "dtype=x", "x=3", "x=2x3", "x=-1", "x=0d", "x=x", "x=" + "9" * 5000, "x=1e3", "x=²", "dim=0"]
TERMS += ["dim=(0,", "dim=(0,1)", "x.layout=stepped", "x.values=nan", "via=a", "=", "x", "", ")"]


@given(st.lists(st.sampled_from(TERMS), max_size=5).map(",".join), st.sampled_from(["values", "dtypes", "out"]))
def test_any_text_is_a_case_or_is_refused(text, check):
    try:
        recipe = load_check(check).recipe(catalog.load()["sum"], text)
    except UsageError as error:
        assert 0 < len(str(error)) < 11_000
        return
    assert Case.parse(recipe.case.id) == recipe.case
