import codecs
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli
from msgspec.structs import replace
from stored import result, store, tallies

from opwright import UsageError
from opwright.core.result import Inventory
from opwright.report.reach import core_aten, uncovered
from opwright.report.runs import load_runs, script_of

RELEASED = Path(__file__).with_name("released") / "version_1"


def shard(folder, index, count=3, **fields):
    return store(folder / f"part {index}", [result(case=f"x={index}")], shard=(index, count), **fields)


def test_shards_merge_into_one_green_run(tmp_path):
    folders = [shard(tmp_path, index) for index in (2, 1, 3)]
    for given in (folders, [tmp_path], [*folders, folders[0]]):
        (merged,) = tallies(*given)
        assert (merged.summary.totals["pass"], merged.summary.problems) == (3, [])


def test_missing_and_unfinished_shards_are_named_and_fail_the_report(tmp_path):
    shard(tmp_path / "all", 1), shard(tmp_path / "all", 3, finished=False)
    done = cli("report", "all", "--junit", "out/é.xml", cwd=tmp_path)
    assert done.code == 1 and "shard 2/3 is missing; shard 3/3 did not finish" in done.stdout
    assert "shard 2/3 is missing" in (tmp_path / "out" / "é.xml").read_text()


def test_shards_of_other_versions_do_not_fill_a_gap(tmp_path):
    runs = load_runs([shard(tmp_path, 1, 2), shard(tmp_path, 2, 2, versions={"torch": "2.14.1"})])
    assert [run.gaps for run in runs] == [("shard 2/2 is missing",), ("shard 1/2 is missing",)]
    assert [run.label for run in runs] == ["cpu, torch 2.13.0", "cpu, torch 2.14.1"]


def test_one_shard_twice_is_refused(tmp_path):
    with pytest.raises(UsageError, match="both hold shard 1/3"):
        load_runs([shard(tmp_path / "a", 1), shard(tmp_path / "b", 1)])


def test_a_torn_last_line_is_reported_and_a_bad_one_elsewhere_is_refused(tmp_path):
    file = store(tmp_path, [result()]) / "results.jsonl"
    file.write_bytes(file.read_bytes() + '{"op": "é'.encode()[:-1])
    (summary,) = (each.summary for each in tallies(tmp_path))
    assert summary.totals == {"pass": 1} and "is torn" in summary.notes[0]
    file.write_bytes(file.read_bytes() + b"\n")
    with pytest.raises(UsageError, match=r"line 2 of .*results\.jsonl is not a result"):
        tallies(tmp_path)


def test_files_that_went_through_windows_open_whole(tmp_path):
    store(tmp_path, [result(), result(case="x=4")], Inventory(selected={"add": ["float32"]}))
    for file in tmp_path.iterdir():
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n").rstrip())
    (only,) = tallies(tmp_path)
    assert (only.summary.totals, only.summary.notes, only.inventory.selected) == ({"pass": 2}, [], {"add": ["float32"]})


def test_the_released_format_opens_in_every_report_without_torch(tmp_path):
    program = (
        "import atexit, sys; from opwright.cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    for words in (
        ["report", RELEASED, "--html", "a", "--junit", "b", "--markdown", "c"],
        ["diff", RELEASED, RELEASED],
    ):
        done = subprocess.run([sys.executable, "-c", program, *words], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout.split()[-1]) == (0, "False"), done.stderr
    assert all("expected 0.761594156, got 0.731058598" in (tmp_path / name).read_text() for name in "abc")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["nowhere"], "nowhere does not hold an opwright run"),
        (["run", "--html", "run/results.jsonl"], "part of a run"),
        (["run", "--html", "a", "--junit", "a"], "also given to --html"),
        (["run", "--markdown", "run"], "is a folder"),
    ],
)
def test_bad_usage_is_refused_and_loses_nothing(tmp_path, words, error):
    store(tmp_path / "run", [result()])
    done = cli("report", *words, cwd=tmp_path)
    assert done.code == 2 and error in done.stderr
    assert tallies(tmp_path / "run")[0].summary.proven == 1


def test_no_file_outside_a_run_gets_into_its_report(tmp_path):
    (tmp_path / "secret.py").write_text("secret")
    paths = ["../secret.py", str(tmp_path / "secret.py"), "repros/link.py", "repros/add_values_1.py"]
    folder = store(tmp_path / "run", [result("fail", repro=path) for path in paths], scripts=["own"])
    (folder / "repros" / "link.py").symlink_to(tmp_path / "secret.py")
    assert list(map(script_of, load_runs([folder])[0].results())) == ["", "", "", "own"]


def test_a_pair_is_covered_only_if_some_run_judged_an_answer(tmp_path):
    declared = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "bool"]
    inventory = Inventory(selected={"add": declared}, unselected=["mul"])
    weak = [
        result("unsupported", dtype="float64"),
        result("unsupported", dtype="float16"),
        result(dtype="bfloat16", empty=True),
        result(dtype="int64", check="dtypes"),
        result("inconclusive", dtype="int32"),
    ]
    first = store(tmp_path / "a", [result(), *weak], inventory)
    second = store(tmp_path / "b", [result("fail", dtype="float64")], inventory, backend="cuda")
    found = uncovered(tallies(first, second))
    assert (found.pairs, found.unselected) == ({"add": declared[2:]}, ["mul"])


def test_core_aten_puts_each_overload_under_its_worst(tmp_path):
    worst = {
        "native and right": result("unsupported", check="dtypes", expected=True),
        "right, with no evidence of where": result(native=None),
        "right, but some calls are refused": result("unsupported"),
        "falls back": result("fallback", expected=True, reason="known"),
        "raises": result("error"),
        "wrong": result("fail", expected=True, reason="known"),
    }
    results = [result("unsupported", op="unsupported"), result(op="never run", empty=True)]
    for verdict, each in worst.items():
        results += [result(op=verdict), replace(each, op=verdict)]
    verdicts = [*worst, "unsupported", "never run"]
    (only,) = tallies(store(tmp_path, results, Inventory(core_aten=verdicts)))
    assert core_aten(only) == {verdict: [verdict] for verdict in verdicts}
