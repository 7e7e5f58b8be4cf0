import pytest

from opwright import UsageError
from opwright.core.result import Result, RunInfo
from opwright.core.store import load_results, read_run
from opwright.runner.results_writer import RunFolder

INFO = RunInfo(command=[], seed=0, depth="quick", backend="cpu", versions={}, machine={}, started="")
RESULT = Result(op="a/b", case="", check="values", backend="cpu", dtype="float32", status="fail")


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(UsageError, match="not an opwright run"):
        RunFolder(tmp_path, INFO)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path, INFO), pytest.raises(UsageError, match="another run"):
        RunFolder(tmp_path, INFO)


def test_a_new_run_replaces_only_what_the_last_one_wrote(tmp_path):
    with RunFolder(tmp_path, INFO) as folder:
        script = folder.add_script(RESULT, "old")
        folder.append(RESULT.explained(repro=script))
    (tmp_path / "repros" / "mine.py").write_text("edited")
    with RunFolder(tmp_path, INFO) as folder:
        assert len(list(load_results(tmp_path))) == 1
        folder.begin()
        assert [path.name for path in (tmp_path / "repros").iterdir()] == ["mine.py"]
        assert not list(load_results(tmp_path))


def test_a_torn_last_line_is_tolerated(tmp_path):
    with RunFolder(tmp_path, INFO) as folder:
        folder.append(RESULT)
    with (tmp_path / "results.jsonl").open("a") as results:
        results.write('{"op": "a')
    assert list(load_results(tmp_path)) == [RESULT]


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match="has format 99"):
        read_run(tmp_path)
