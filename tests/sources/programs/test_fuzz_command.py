import shlex
from pathlib import Path

import pytest
from helpers import cli, run_script

PLUGIN = Path(__file__).with_name("plugin.py")
WRONG = ("fuzz", "--catalog", PLUGIN, "--backend", "compile:merging", "-j", "1")


def failures(done):
    return [result for result in done.results if result["status"] == "fail"]


@pytest.mark.slow
def test_a_wrong_rewrite_of_a_new_operator_is_one_group_with_a_script(tmp_path):
    done = cli(*WRONG, "--programs", "16", cwd=tmp_path)
    found = failures(done)
    assert done.code == 1 and len(found) > 1, done.stdout + done.stderr
    assert {tuple(result["culprit"]["ops"]) for result in found} == {("fuzzed.shift.default",) * 2}
    assert "in 1 group" in done.stdout and "16 programs reached" in done.stdout
    (script,) = (done.folder / "repros").iterdir()
    assert "expected" in (shown := run_script(script)).stdout and shown.returncode == 1


@pytest.mark.slow
def test_a_known_group_is_silenced_and_its_case_still_reruns(tmp_path):
    first = cli(*WRONG, "--programs", "16", "--expect", "known.toml", "--update-expectations", cwd=tmp_path)
    case, count = failures(first)[0]["case"], len(failures(first))
    assert first.code == 0 and 'culprit = "shift, shift"' in (tmp_path / "known.toml").read_text()
    later = cli(*WRONG, "--programs", "16", "--expect", "known.toml", cwd=tmp_path)
    assert later.code == 0 and len(failures(later)) < count, later.stdout
    again = cli(*WRONG, "--case", case, "--no-shrink", cwd=tmp_path)
    assert again.code == 1 and shlex.join(["--case", case]) in again.stdout
    assert cli("report", again.folder, "--html", "a.html", "--junit", "a.xml", cwd=tmp_path).stderr == ""


@pytest.mark.slow
def test_shards_and_a_resumed_run_hold_the_same_programs(tmp_path):
    def programs(*flags):
        done = cli("fuzz", "--backend", "compile:eager", "-j", "1", *flags, cwd=tmp_path)
        assert done.code == 0, done.stdout + done.stderr
        return sorted((each["case"], each["check"], each["reached"]) for each in done.results)

    shards = programs("--programs", "8", "--shard", "2/2") + programs("--programs", "8", "--shard", "1/2")
    assert len(programs("--programs", "3")) == 3
    assert programs("--programs", "8", "--resume") == sorted(shards)


@pytest.mark.slow
def test_a_right_compiler_is_green_by_time_and_with_gradients(tmp_path):
    # Seed 0 meets a real fault in the decomposition of multilabel_margin_loss.
    flags = ("--minutes", "0.01", "--backward", "--seed", "1", "-j", "1")
    done = cli("fuzz", "--backend", "compile:aot_eager", *flags, cwd=tmp_path)
    assert done.code == 0, done.stdout
    assert {"outputs", "gradients"} <= {result["check"] for result in done.results if result["status"] == "pass"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--backend", "inductor", "--programs", "1", "--minutes", "1"], "give one of them"),
        (["--backend", "inductor", "--programs", "0"], "from 1 to"),
        (["--backend", "inductor", "--minutes", "nan"], "above 0"),
        (["--backend", "cpu"], "Name a compiler"),
    ],
)
def test_bad_usage_is_named(arguments, message, tmp_path):
    done = cli("fuzz", *arguments, cwd=tmp_path)
    assert done.code == 2 and message in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "stage"),
    [("cos().tanh()", "forget_the_cosine, one of Inductor's graph rewrites"), ("sinh()", "Inductor's lowering")],
)
def test_the_stage_of_inductor_that_is_to_blame_is_named(step, stage, tmp_path):
    task = f"import torch\ndef Model(x): return x.{step} + 1\ndef get_inputs(): return [torch.randn(5)]\n"
    (tmp_path / "task.py").write_text(task)
    planted = ("--import", PLUGIN.with_name("wrong_inductor.py"), "--backend", "inductor")
    done = cli("verify", "task.py", *planted, "--vary", "none", "-j", "1", cwd=tmp_path)
    assert done.code == 1 and f"stage     {stage}" in done.stdout, done.stdout + done.stderr
