import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import cli, wait_for
from stored import result, store

COMMAND = [sys.executable, "-m", "opwright"]


def with_results(folder, *results):
    return store(folder / "run", [result(), *results])


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
def test_text_that_stdout_cannot_encode_is_escaped(tmp_path, encoding):
    with_results(tmp_path, result("fail", case="x=4", cause="\u6570"))
    done = cli("report", "run", cwd=tmp_path, env={**os.environ, "PYTHONIOENCODING": encoding})
    assert (done.code, done.stderr) == (0, "") and "\\u6570" in done.stdout


@pytest.mark.parametrize(
    ("words", "code"),
    [(["report", "run"], 0), (["diff", "old/run", "run"], 1), (["--help"], 0), (["report", "nowhere"], 2)],
)
def test_a_closed_pipe_changes_no_exit_code(tmp_path, words, code):
    with_results(tmp_path, result("fail", case="x=4")), with_results(tmp_path / "old", result(case="x=4"))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *words], cwd=tmp_path, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == code


def test_a_kernel_that_prints_is_not_blamed_for_the_pipe(tmp_path):
    (tmp_path / "noisy.py").write_text("def neg(x):\n    print('\\u6570', flush=True)\n    return x * -1\n")
    reader, writer = os.pipe()
    os.close(reader)
    words = ["run", "neg", "--impl", "noisy.py:neg", "--case", "dtype=float32,x=3"]
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, *words], cwd=tmp_path, env=env, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_report_to_a_stream_is_appended_to_a_job_summary(tmp_path, stream):
    with_results(tmp_path)
    summary = tmp_path / "summary.md"
    summary.write_text("An earlier step\n")
    with summary.open("a") as file:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: file}
        subprocess.run([*COMMAND, "report", "run", "--markdown", f"/dev/{stream}"], cwd=tmp_path, check=True, **streams)
    assert summary.read_text().startswith("An earlier step\n## opwright") and "Wrote" not in summary.read_text()


def interrupt(folder, words, ready):
    """Ctrl-C goes to the whole foreground process group."""

    def as_in_a_terminal():
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *words], cwd=folder, preexec_fn=as_in_a_terminal, **pipes) as process:
        wait_for(lambda: ready(psutil.Process(process.pid)))
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate(timeout=120)
    return process.returncode, stdout, stderr


def is_importing(process):
    return any("msgspec" in each.path for each in process.memory_maps())


def has_a_fork_server(process):
    return len(process.children()) >= 2 and not time.sleep(0.3)


@pytest.mark.parametrize("ready", [is_importing, has_a_fork_server])
def test_ctrl_c_during_start_up_is_quiet(tmp_path, ready):
    code, _, stderr = interrupt(tmp_path, ["run"], ready)
    assert (code, stderr) == (130, "")


@pytest.mark.parametrize(
    "where",
    [
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'msgspec' and ctrl_c())",
        "import opwright.cli.app\nopwright.cli.app.app = ctrl_c",
    ],
    ids=["in an import", "in the command"],
)
def test_ctrl_c_inside_generated_code_exits_with_130(tmp_path, where):
    """Making a dataclass runs `exec`, and Python remembers a KeyboardInterrupt that passes through that."""
    (tmp_path / "command.py").write_text(
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def ctrl_c(): exec('signal.raise_signal(signal.SIGINT)')\n"
        f"{where}\n"
        "from opwright.cli import main\n"
        "main()\n"
    )
    done = subprocess.run([sys.executable, "-m", "command"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_an_interrupted_run_prints_what_it_has(tmp_path):
    results = tmp_path / "opwright-results" / "results.jsonl"
    (tmp_path / "wrong.py").write_text("import time\ndef neg(x):\n    time.sleep(0.05)\n    return x * -2\n")
    words = ["run", "neg", "--impl", "wrong.py:neg", "--check", "values"]
    code, stdout, stderr = interrupt(tmp_path, words, lambda _: results.exists() and results.stat().st_size)
    assert (code, stderr) == (130, "found: neg, values: wrong values\n")
    assert all(words in stdout for words in ("FAIL neg, values", "did not finish", "repro     none", "--resume"))
