import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import cli, run_script, wait_for

from opwright.core.store import load_results, read_run

KERNELS = Path(__file__).with_name("kernels.py")
FEW = ("tanh[dtype=float32,x=3|16|67|2x3|4x4,x.values=normal|positive]", "--check", "values", "-j", "1")


@pytest.mark.parametrize(
    ("kernel", "flags", "status", "words"),
    [
        ("aborts", [], "crash", "SIGABRT"),
        ("exits", [], "crash", "exited with code 3"),
        ("hangs", ["--timeout", "1"], "timeout", "1 s"),
        ("hoards", ["--memory", "1"], "crash", "memory"),
    ],
)
@pytest.mark.slow
def test_a_lost_worker_is_one_result_on_the_exact_case(tmp_path, kernel, flags, status, words):
    run = cli("run", *FEW, "--impl", f"{KERNELS}:{kernel}", "--no-shrink", *flags, cwd=tmp_path)
    assert run.code == 1
    assert {(result["size"] >= 67, result["status"]) for result in run.results} == {(True, status), (False, "pass")}
    assert all(words in result["message"] for result in run.results if result["status"] == status)
    assert len({result["case"] for result in run.results}) == len(run.results)


@pytest.mark.slow
def test_a_crash_is_shrunk_and_its_script_exits_1_until_it_is_fixed(tmp_path):
    kernels = tmp_path / "my kernels é.py"
    kernels.write_text(KERNELS.read_text())
    case = "dtype=float32,x=1025,x.layout=stepped"
    run = cli("run", "tanh", "--case", case, "--impl", f"{kernels}:segfaults", cwd=tmp_path)
    (result,) = run.results
    assert (result["status"], result["case"]) == ("crash", case) and "SIGSEGV" in result["message"]
    script = run.folder / result["repro"]
    assert "torch.full([67], 1.0)" in script.read_text()
    assert run_script(script).returncode == 1
    kernels.write_text(KERNELS.read_text() + "segfaults = right\n")
    assert run_script(script).returncode == 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_after_ctrl_c_or_a_kill_results_are_readable_and_no_worker_is_left(tmp_path, how):
    command = [sys.executable, "-m", "opwright", "run", *FEW, "--impl", f"{KERNELS}:holds_the_gil"]
    # A test runner in the background may have left SIGINT ignored.
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as parent:
        folder = tmp_path / "opwright-results"
        # The worker may hang before the parent has stored the results that came first.
        stored = folder / "results.jsonl"
        wait_for(lambda: (tmp_path / "hung").exists() and stored.exists() and stored.stat().st_size)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(how)
        printed = parent.communicate(timeout=60)[0]
    wait_for(lambda: all(map(is_gone, children)))
    assert {result.status for result in load_results(folder)} == {"pass"}
    assert not read_run(folder).finished
    if how == signal.SIGINT:
        assert parent.returncode == 130 and "did not finish" in printed


@pytest.mark.slow
def test_the_time_for_which_a_run_is_suspended_is_no_hang(tmp_path):
    command = [sys.executable, "-m", "opwright", "run", *FEW, "--impl", f"{KERNELS}:works_for_a_while"]
    with subprocess.Popen([*command, "--timeout", "4", "--no-shrink"], cwd=tmp_path) as parent:
        wait_for((tmp_path / "working").exists)
        processes = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children(recursive=True)]
        for process in processes:
            process.suspend()
        time.sleep(5)
        for process in processes:
            process.resume()
    assert "timeout" not in {result.status for result in load_results(tmp_path / "opwright-results")}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python has no switch for it before 3.11")
def test_a_file_in_the_working_directory_does_not_replace_a_module_of_pythons(tmp_path):
    for name in ("random", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('this is not the library')\n")
    command = [Path(sys.executable).with_name("opwright"), "run", *FEW]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
