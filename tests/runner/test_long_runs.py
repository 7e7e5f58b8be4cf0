"""Resuming, and shards."""

import json
import resource
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from helpers import cli, start_cli, wait_for
from hypothesis import given
from hypothesis import strategies as st

from opwright import UsageError
from opwright.checks import result_key
from opwright.core.shards import Shard
from opwright.core.store import load_results

RUN = ("run", "tanh", "--impl", "kernel.py:tanh", "--check", "values,dtypes,variants", "--depth", "quick", "-j", "1")
KERNEL = """
import itertools, os, pathlib, time
from kernels import drops_the_tail

calls = itertools.count()

def tanh(x):
    if next(calls) == 30 and os.path.exists("pause"):
        pathlib.Path("paused").touch()
        time.sleep(1000)
    return drops_the_tail(x)
"""


def outcomes(*folders):
    return Counter(
        (*result_key(each), each.status, each.message) for folder in folders for each in load_results(folder)
    )


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "kernel.py").write_text(KERNEL)
    shutil.copy(Path(__file__).with_name("kernels.py"), folder)
    run = cli(*RUN, "--resume", cwd=folder)
    assert run.code == 1 and set(outcomes(run.folder).values()) == {1}
    return run.folder


@pytest.fixture
def here(whole, tmp_path):
    for file in whole.parent.glob("*.py"):
        shutil.copy(file, tmp_path)
    return tmp_path


def assert_resumes(here, whole):
    before = outcomes(here / "opwright-results")
    assert 0 < before.total() < outcomes(whole).total()
    resumed = cli(*RUN, "--resume", cwd=here)
    assert resumed.code == 1 and outcomes(resumed.folder) == outcomes(whole)
    assert all(each["repro"] for each in resumed.results if each["status"] == "fail")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_with_nothing_lost_or_doubled(whole, here, how):
    (here / "pause").touch()
    with start_cli(*RUN, cwd=here) as process:
        wait_for((here / "paused").exists)
        process.send_signal(how)
    (here / "pause").unlink()
    with (here / "opwright-results" / "results.jsonl").open("a") as results:
        results.write('{"op": "ta')
    assert_resumes(here, whole)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_run_resumes(whole, here):
    room = (whole / "results.jsonl").stat().st_size * 3 // 4
    with start_cli(
        *RUN, cwd=here, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    ) as process:
        printed = process.stdout.read()
    assert process.returncode == 2 and "File too large" in printed and "--resume" in printed
    assert_resumes(here, whole)


def test_resuming_a_finished_run_adds_nothing_and_applies_new_expectations(whole, here):
    folder = shutil.copytree(whole, here / "opwright-results")
    (here / "known.toml").write_text('version = 1\n[[expect]]\nop = "tanh"\nstatus = "fail"\nreason = "tail"\n')
    resumed = cli(*RUN, "--resume", "--expect", "known.toml", cwd=here)
    assert resumed.code == 0, resumed.stdout + resumed.stderr
    assert outcomes(folder) == outcomes(whole) and len(list(folder.rglob("*.py"))) == len(list(whole.rglob("*.py")))


def test_another_selection_version_or_kernel_is_refused_and_left_alone(whole, here):
    folder = shutil.copytree(whole, here / "opwright-results")
    info = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(info | {"versions": info["versions"] | {"torch": "2.8.0"}}))
    (here / "kernels.py").write_text((here / "kernels.py").read_text() + "# mended\n")
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    refused = cli(*RUN, "--resume", "--seed", "1", "--dtype", "half", cwd=here)
    assert refused.code == 2 and before == {file: file.read_bytes() for file in folder.rglob("*.*")}
    for words in ("--seed was 0, and is now 1", "--dtype was not given", "torch was 2.8.0", "your files was"):
        assert words in refused.stderr


@pytest.mark.slow
def test_shards_add_up_to_the_whole_run_and_a_shard_finds_no_live_entry_stale(whole, here):
    failing = next(each.case for each in load_results(whole) if each.status == "fail")
    query = f"tanh[dtype={failing.split(',')[0].partition('=')[2]}]"
    (here / "known.toml").write_text(f'version = 1\n[[expect]]\nop = "{query}"\nstatus = "fail"\nreason = "tail"\n')
    for index in (1, 2, 3):
        done = cli(
            *RUN, "--no-shrink", "--expect", "known.toml", "--shard", f"{index}/3", "--out", f"all/{index}", cwd=here
        )
        assert f"shard {index}/3" in done.stdout and "STALE" not in done.stdout
    assert outcomes(*(here / "all").iterdir()) == outcomes(whole)
    merged = cli("diff", whole, "all", cwd=here)
    assert merged.code == 0 and "No longer" not in merged.stdout


@given(st.integers(1, 40), st.text(max_size=8), st.text(max_size=8))
def test_each_case_has_exactly_one_shard(count, op, case):
    shards = [Shard(index + 1, count) for index in range(count)]
    assert sum(shard.touches(op, "values") and shard.holds(op, "values", case) for shard in shards) == 1


@pytest.mark.parametrize(("ops", "cases", "count"), [(1, 4000, 5), (700, 20, 12)])
def test_shards_are_balanced(ops, cases, count):
    names = [(f"op{op}", "values", f"x={case}") for op in range(ops) for case in range(cases)]
    sizes = [sum(Shard(index + 1, count).holds(*name) for name in names) for index in range(count)]
    assert max(sizes) < 1.15 * len(names) / count


def test_a_case_keeps_its_shard_in_every_process_and_release():
    assert [case for case in range(12) if Shard(2, 3).holds("add", "values", f"x={case}")] == [5, 6, 7, 11]


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "1/0", "a/b", "-1/2", "1/99999999999", ""])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(UsageError, match="--shard takes I/N"):
        Shard.parse(text)
