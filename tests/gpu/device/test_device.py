import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT, cli

from opwright.core.store import read_run
from opwright.gpu.device.build import built_library

QUICK = ("--dtype", "float32", "--depth", "quick")


def test_what_code_for_cuda_does_every_day():
    file = Path(__file__).with_name("habits_on_device.py")
    done = cli("simulate", "-m", "pytest", "-q", "-p", "no:cacheprovider", file, cwd=ROOT, alone=True)
    assert done.code == 0 and "0 tests skipped by the simulator" in done.stderr, done.stdout + done.stderr


def test_importing_opwright_installs_nothing():
    program = "import torch, opwright; opwright.watch_kernels; assert not torch.cuda.is_initialized()"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-compiler", "it needs a C++ compiler"), ("false", "false could not build it")]
)
def test_a_device_that_cannot_be_built_is_one_clear_error(tmp_path, compiler, reason):
    env = {**os.environ, "CXX": compiler, "XDG_CACHE_HOME": str(tmp_path)}
    for words in (["simulate", "-c", ""], ["run", "neg", "--backend", "cuda", "--simulate"]):
        done = cli(*words, cwd=tmp_path, env=env)
        assert done.code == 2 and reason in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


def test_it_is_built_once_however_many_ask(tmp_path, monkeypatch):
    (compiler := tmp_path / "a compiler").write_text(
        '#!/bin/sh\nsleep 0.2\nfor last; do :; done\necho built > "$last"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", f"'{compiler}'")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caché"))
    builds = []
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(built_library, [builds.append] * 3))
    assert len(builds) == 1 and path.read_text() == "built\n"


def test_cuda_is_simulated_only_when_that_is_asked_for(tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        done = cli("run", "neg", "--backend", "cuda", cwd=tmp_path)
        assert done.code == 2 and "Add --simulate" in done.stderr
    assert "needs a backend such as cuda" in cli("run", "neg", "--simulate", cwd=tmp_path).stderr
    assert "unknown GPU" in cli("run", "neg", "--backend", "cuda", "--simulate", "--gpu", "V1", cwd=tmp_path).stderr


def test_results_say_that_they_were_simulated(tmp_path):
    flags = ["--backend", "cuda", "--simulate", "--gpu", "a100", "--check", "values,grad,out", *QUICK]
    done = cli("run", "exp", "zeros", *flags, cwd=tmp_path)
    assert done.code == 0 and "on cuda (simulated A100)" in done.stdout, done.stdout
    passes = [each for each in done.results if each["status"] == "pass" and not each["empty"]]
    assert all("simulated A100" in each["notes"][-1] for each in passes)
    assert all(each["native"] for each in passes if (each["op"], each["check"]) == ("exp", "values"))
    info = read_run(done.folder)
    assert info.machine["compute_capability"] == "8.0" and info.rerun_flags[-3:] == ["--simulate", "--gpu", "A100"]


def test_work_on_the_host_is_a_fallback(tmp_path):
    (tmp_path / "kernel.py").write_text("def neg(x): return (x.cpu() * -1).to(x.device)")
    flags = ["--impl", "kernel.py:neg", "--backend", "cuda", "--simulate", "--check", "values", "--no-shrink", *QUICK]
    assert cli("run", "neg[x.values=normal]", *flags, cwd=tmp_path).results[0]["status"] == "fallback"
