from pathlib import Path

import pytest
from helpers import cli, run_script

KERNELS = Path(__file__).with_name("kernels.py")
QUICK = ("tanh[x.values=normal|positive|ties]", "--check", "values", "--dtype", "float32,float64", "-j", "1")


@pytest.mark.slow
def test_a_failure_is_shrunk_to_a_standalone_script_and_can_be_rerun(tmp_path):
    kernels = tmp_path / "kernels.py"
    kernels.write_text(KERNELS.read_text())
    run = cli("run", *QUICK, "--impl", "kernels.py:drops_the_tail", cwd=tmp_path)
    assert run.code == 1 and run.stdout.count("FAIL tanh") == 1
    assert "only above 16 elements" in run.stdout
    (repro,) = {result["repro"] for result in run.results if result["status"] == "fail"}
    script = run.folder / repro
    assert "torch.full([17], 1.0)" in script.read_text() and "import opwright" not in script.read_text()
    shown = run_script(script)
    assert shown.returncode == 1 and "expected" in shown.stdout and "actual" in shown.stdout

    rerun = next(line for line in run.stdout.splitlines() if "rerun" in line).split()[2:]
    again = cli(*rerun, "--out", "again", "--no-shrink", cwd=tmp_path)
    assert again.code == 1 and "(1 of 1 cases)" in again.stdout

    kernels.write_text(KERNELS.read_text() + "drops_the_tail = right\n")
    assert run_script(script).returncode == 0


@pytest.mark.slow
def test_an_outcome_that_varies_is_flaky(tmp_path):
    run = cli("run", *QUICK, "--impl", f"{KERNELS}:flaky", cwd=tmp_path)
    assert run.code == 1 and {result["status"] for result in run.results} == {"pass", "flaky"}


@pytest.mark.slow
def test_a_failure_that_needs_earlier_cases_is_a_fail_and_says_so(tmp_path):
    run = cli("run", *QUICK, "--impl", f"{KERNELS}:stateful", cwd=tmp_path)
    assert {result["status"] for result in run.results} == {"pass", "fail"}
    assert "only after other cases" in run.stdout


def test_an_error_message_stays_text_in_the_terminal_and_the_script(tmp_path):
    run = cli("run", *QUICK, "--impl", f"{KERNELS}:raises_markup", cwd=tmp_path)
    assert "[bold]not markup[/bold]" in run.stdout and "\x1b" not in run.stdout and "\x07" not in run.stdout
    (repro,) = {result["repro"] for result in run.results if result["status"] == "error"}
    shown = run_script(run.folder / repro)
    assert shown.returncode == 1 and "ValueError" in shown.stdout
