import shutil

import pytest
from helpers import cli

from opwright.core.store import read_results, read_run

RUN = ("run", "neg", "--check", "values", "--dtype", "float32", "--depth", "quick")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return cli(*RUN, cwd=tmp_path_factory.mktemp("whole")).folder


@pytest.fixture
def cut(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / whole.name)
    lines = (folder / "results.jsonl").read_text().splitlines(keepends=True)
    (folder / "results.jsonl").write_text("".join(lines[:5]))
    return folder


def test_results_cut_at_a_line_are_not_a_whole_run(whole, cut, tmp_path):
    words = f"holds 5 results, and its run stored {read_run(whole).results}"
    for command in (["report", cut], ["diff", whole, cut], ["diff", cut, whole]):
        done = cli(*command, cwd=tmp_path)
        assert done.code == 1 and words in done.stdout
    assert cli("report", whole, cwd=tmp_path).code == 0


def test_resuming_says_so_and_runs_the_missing_cases(whole, cut, tmp_path):
    done = cli(*RUN, "--resume", cwd=tmp_path)
    assert done.code == 0 and "holds 5 results" in done.stdout
    assert {each.case for each in read_results(cut)} == {each.case for each in read_results(whole)}
    assert cli("report", cut, cwd=tmp_path).code == 0
