"""A real Dask scheduler and two workers, all bound to 127.0.0.1."""

import json
import shutil
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import cli, run_script, start_cli, wait_for

from opwright.checks import result_key
from opwright.core.setup import Setup
from opwright.core.store import load_results
from opwright.runner.transport.user_files import own_files
from opwright.sources.operators.source import Operators

CATALOG = """
import os, pathlib, time, torch
from opwright import call, opinfo
from parts import kernels

def slow(x):
    if os.path.exists({pause!r}):
        pathlib.Path({pause!r}).rename({pause!r} + "d")
        pathlib.Path({pause!r} + "d").write_text(str(os.getpid()))
        time.sleep(1000)
    return kernels.right(x)

def declared(name, kernel):
    @opinfo(kernel, name=name, reference=torch.tanh)
    def entry(draw):
        return call(draw.tensor("x", draw.choice("x", {{"3": (3,), "67": (67,)}}), dtypes=(torch.float32,)))
    return entry

OPS = [declared("slow", slow), declared("tail", kernels.drops_the_tail), declared("crash", kernels.aborts)]
"""


@contextmanager
def running(*words, cwd):
    process = subprocess.Popen([sys.executable, "-m", *words], cwd=cwd, stderr=subprocess.DEVNULL)
    try:
        yield psutil.Process(process.pid)
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                each.kill()
        process.wait()


@pytest.fixture
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    local += ("--scheduler-file", str(folder / "scheduler.json"))
    with ExitStack() as stack:
        stack.enter_context(running("distributed.cli.dask_scheduler", *local, "--port", "0", cwd=folder))
        # One has a nanny, under which a process may not have children by multiprocessing.
        workers = [
            stack.enter_context(running("distributed.cli.dask_worker", *local, "--nthreads", "1", nanny, cwd=folder))
            for nanny in ("--nanny", "--no-nanny")
        ]
        with distributed.Client(scheduler_file=str(folder / "scheduler.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((folder / "scheduler.json").read_text())["address"], workers


def outcomes(folder):
    return Counter(
        (*result_key(each), each.status, each.message, each.explanation.smallest[:1]) for each in load_results(folder)
    )


@pytest.mark.slow
def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(cluster, tmp_path):
    (address, workers), home, pause = cluster, tmp_path / "my files é", tmp_path / "pause"
    (home / "parts").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("kernels.py"), home / "parts")
    (home / "ops.py").write_text(CATALOG.format(pause=str(pause)))
    run = ("run", "--catalog", home / "ops.py", "--check", "values,dtypes", "--depth", "quick")
    assert cli(*run, "--out", "local", cwd=tmp_path).code == 1

    pause.touch()
    with start_cli(*run, "--scheduler", address, "--out", "remote", cwd=tmp_path) as process:
        wait_for(lambda: (tmp_path / "paused").exists() and (tmp_path / "paused").read_text())
        busy = psutil.Process(int((tmp_path / "paused").read_text()))
        (victim,) = (worker for worker in workers if worker in busy.parents())
        # Nothing but the copies that were sent is left to import.
        home.rename(tmp_path / "away")
        for each in [victim, *(parent for parent in busy.parents() if parent.ppid() == victim.pid)]:
            each.kill()
        printed = process.stdout.read()
    (tmp_path / "away").rename(home)
    assert process.returncode == 1, printed
    assert outcomes(tmp_path / "remote") == outcomes(tmp_path / "local")
    assert {each.status for each in load_results(tmp_path / "remote")} >= {"pass", "fail", "crash"}
    script = next(each.explanation.repro for each in load_results(tmp_path / "remote") if each.status == "fail")
    assert "expected" in run_script(tmp_path / "remote" / script).stdout

    impl = cli(
        "run", "tanh", "--impl", "parts.kernels:right", *run[3:], "--dtype", "float32", "--scheduler", address, cwd=home
    )
    assert "error" not in impl.stderr and any(each["status"] == "pass" for each in impl.results)
    (survivor,) = set(workers) - {victim}
    wait_for(lambda: not any("opwright" in " ".join(each.cmdline()) for each in survivor.children(recursive=True)))


@pytest.mark.slow
def test_a_scheduler_that_is_not_there_is_bad_usage(tmp_path):
    pytest.importorskip("distributed")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        done = cli("run", "tanh", "--scheduler", f"127.0.0.1:{silent.getsockname()[1]}", cwd=tmp_path)
    assert done.code == 2 and "cannot reach a Dask scheduler" in done.stderr and not done.folder.exists()


def test_own_files_follow_imports_and_leave_the_rest(tmp_path, monkeypatch):
    files = {
        "kernels/main.py": "import torch, beside\ndef f():\n    from package.inner import g",
        "kernels/beside.py": "\ufeffimport main\r\n",
        "package/__init__.py": "",
        "package/inner.py": "from . import sibling",
        "package/sibling.py": "not python (",
        "backend.py": "",
    }
    for name, text in (files | {"package/unused.py": "", "secret.env": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    setup = Setup(Operators(impl="kernels/main.py:f"), backend="backend:Npu:1")
    assert own_files(setup) == sorted(tmp_path / name for name in files)
