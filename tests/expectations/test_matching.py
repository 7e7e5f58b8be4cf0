from dataclasses import replace

import pytest
from helpers import cli

from opwright.core.query import Query
from opwright.core.result import Result
from opwright.core.settings import Description, Selection
from opwright.core.setup import Setup
from opwright.expectations.matching import Expectations
from opwright.expectations.reading import parse, read_file
from opwright.sources.operators.source import Operators

MACHINE = {"platform": "linux", "cpu_capability": "AVX512", "device": "cuda", "compute_capability": "8.6"}
FOUND = Description(("gcd",), ("gcd", "lcm"), frozenset(), "cuda", False, {"torch": "2.13.0"}, MACHINE)
ENTRY = '[[expect]]\nop = "gcd"\ncheck = "values"\nstatus = "fail"\nmessage = "wrong values"\nreason = "known"\n'


def result(status, message="wrong values: expected 2, got -2"):
    case = "dtype=int16,x=3,x.values=limits"
    return Result(op="gcd", case=case, check="values", backend="cpu", dtype="int16", status=status, message=message)


def expectations(more=""):
    return Expectations(FOUND, parse(ENTRY + more, "known.toml"), Setup(Operators()))


def test_only_the_very_failure_is_covered():
    covered = expectations().apply(result("fail"))
    assert (covered.status, covered.is_excused, covered.excuse) == ("fail", True, "known")
    assert not expectations().apply(result("crash")).is_excused
    assert not expectations().apply(result("fail", "wrong shape")).is_excused


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ('versions.torch = ">=2.13"', True),
        ('versions.torch = "<2.13"', False),
        ('versions.not-installed = ">=1"', False),
        ('platform = "darwin"', False),
        ('cpu_capability = ["avx2", "avx512"]', True),
        ('device = "mps"', False),
        ('compute_capability = "<9.0"', True),
        ('compute_capability = ">=9.0"', False),
    ],
)
def test_conditions(condition, holds):
    assert expectations(f"when.{condition}\n").apply(result("fail")).is_excused == holds


@pytest.mark.parametrize(
    ("selection", "stale"),
    [
        (Selection(), True),
        (Selection((Query.parse("gcd"),), ("values",)), True),
        (Selection((Query.parse("gcd[x=3]"),)), False),
        (Selection(dtypes=("int16",)), False),
        (Selection(case="dtype=int16,x=3"), False),
    ],
)
def test_an_entry_is_stale_only_if_all_of_its_cases_ran(selection, stale):
    known = expectations()
    known.apply(result("pass"))
    assert bool(known.stale_candidates(selection)) == stale


@pytest.mark.parametrize(
    ("torch", "capability", "stale"),
    [("2.13.0", "AVX512", True), ("2.14.0", "AVX512", False), ("2.13.0", "SVE256", False)],
)
def test_shipped_entries_apply_anywhere_but_go_stale_only_where_they_were_recorded(torch, capability, stale):
    machine = {**MACHINE, "cpu_capability": capability}
    known = Expectations(
        replace(FOUND, backend="cpu", builtin=frozenset({"gcd"}), versions={"torch": torch}, machine=machine),
        None,
        Setup(Operators()),
    )
    known.apply(result("pass"))
    assert bool(known.stale_candidates(Selection())) == stale
    assert known.apply(result("fail")).is_excused


def test_shipped_entries_excuse_no_other_backend():
    assert (
        not Expectations(replace(FOUND, builtin=frozenset({"gcd"})), None, Setup(Operators()))
        .apply(result("fail"))
        .is_excused
    )


KERNEL = "import torch\ndef neg(x):\n    return x * -1 + (x.dtype == torch.int32)\n"


@pytest.mark.slow
def test_a_teams_day(tmp_path):
    known, kernel = tmp_path / "known.toml", tmp_path / "kernel.py"
    kernel.write_text(KERNEL)
    known.write_text("# Ours\n")
    command = (
        "run",
        "neg",
        "--impl",
        "kernel.py:neg",
        "--check",
        "values",
        "--dtype",
        "int32,int64",
        "--depth",
        "quick",
    )
    command += ("--expect", "known.toml", "--no-shrink")

    assert cli(*command, "--update-expectations", cwd=tmp_path).code == 0
    (entry,) = read_file(known).entries
    assert (entry.dtypes, entry.untriaged) == (("int32",), True) and known.read_text().startswith("# Ours\n")

    strict = cli(*command, "--strict", cwd=tmp_path)
    assert strict.code == 1 and "1 untriaged expectation" in strict.stdout

    kernel.write_text(KERNEL.replace(" + (x.dtype == torch.int32)", ""))
    stale = cli(*command, cwd=tmp_path)
    assert stale.code == 1 and "STALE known.toml:" in stale.stdout

    assert cli(*command, "--update-expectations", cwd=tmp_path).code == 0
    assert known.read_text().strip() == "# Ours"


def test_a_misspelt_operator_names_its_line(tmp_path):
    (tmp_path / "known.toml").write_text(ENTRY.replace("gcd", "softmaxx"))
    run = cli("run", "neg", "--check", "values", "--expect", "known.toml", cwd=tmp_path)
    assert run.code == 2 and "known.toml:2: unknown operator 'softmaxx'. Did you mean 'softmax'" in run.stderr
