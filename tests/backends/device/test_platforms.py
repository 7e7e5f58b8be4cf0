import os
import subprocess
import sys

import pytest
import torch

from opwright import UsageError
from opwright.backends import open_backend
from opwright.backends._device import OnDevice, _tf32_products
from opwright.core.settings import Chunk, Limits
from opwright.core.setup import Setup
from opwright.execution.process_state import undoing_changes
from opwright.runner.pool.process import LocalWorker, _start_method
from opwright.sources.operators.source import Operators
from opwright.worker.messages import RunCases

PRELOAD = """
import importlib, multiprocessing, os, sys
from opwright.checks import CHECKS
from opwright.core.setup import Setup
from opwright.sources.operators.source import Operators
from opwright.runner.pool.preload import preload_for

modules = set()
multiprocessing.set_forkserver_preload = modules.update
for backend in ("inductor:cuda", "onnxruntime:CUDA", "cuda", "cpu"):
    preload_for(Setup(Operators(), backend=backend), CHECKS)
preload_for(Setup(Operators(catalogs=("op_db",)), backend="cuda"), CHECKS)
importlib.import_module("opwright.worker.environment")
assert "torch" not in sys.modules and os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] == "1"

import torch
def refuse():
    print("initialised")
    raise RuntimeError
torch.cuda.is_available, torch.cuda.device_count, torch.cuda._lazy_init = lambda: True, lambda: 1, refuse
for module in sorted(modules):
    importlib.import_module(module)
assert "torch._inductor.compile_fx" in sys.modules and "onnxruntime" not in sys.modules
"""


def test_nothing_that_the_fork_server_imports_initialises_cuda():
    done = subprocess.run([sys.executable, "-c", PRELOAD], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_mps_gets_spawned_workers_and_those_work():
    methods = [
        _start_method(Setup(Operators(), backend=each))
        for each in ("mps", "inductor:mps", "compile:eager:mps", "cuda", "inductor")
    ]
    assert methods == ["spawn"] * 3 + ["forkserver"] * 2
    with LocalWorker(Setup(Operators()), 4 << 30, start_method="spawn") as worker:
        assert worker.ask(RunCases(Chunk("neg", "values", ("dtype=float32,x=3",)))).status == "pass"


def test_the_default_is_a_few_workers_for_each_gpu():
    assert [Limits(jobs=64).on_accelerators(count).jobs for count in (0, 1, 8)] == [64, 3, 24]
    assert Limits(jobs=64, jobs_given=True).on_accelerators(1).jobs == 64


def test_a_devices_context_does_not_count_against_the_memory_limit(tmp_path):
    (tmp_path / "heavy.py").write_text(
        "import time, opwright\n"
        "class Heavy(opwright.Backend):\n"
        "    accelerators, context = 1, b'x' * (600 << 20)\n"
        "    def compile(self, fn, inputs):\n"
        "        time.sleep(0.3)\n"
        "        return opwright.Compiled(fn)\n"
    )
    with LocalWorker(Setup(Operators(), backend=f"{tmp_path / 'heavy.py'}:Heavy"), 500 << 20) as worker:
        assert worker.ask(RunCases(Chunk("neg", "values", ("dtype=float32,x=3",)))).status == "pass"


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton may be there")
def test_inductor_on_a_gpu_without_triton_is_a_broken_set_up(monkeypatch):
    monkeypatch.setattr(OnDevice, "__init__", lambda self, device: setattr(self, "device", device))
    with pytest.raises(UsageError, match="needs Triton"):
        open_backend("inductor:cuda")


def test_each_tf32_flag_governs_only_its_own_products(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: True)
    assert _tf32_products("cuda") == {"conv", "rnn"}
    with undoing_changes():
        torch.set_float32_matmul_precision("high")
        assert _tf32_products("cuda") == {"matmul", "conv", "rnn"}


def test_the_command_says_that_windows_is_not_supported():
    program = "import sys; from opwright.cli import main; sys.platform = 'win32'; main()"
    done = subprocess.run([sys.executable, "-c", program, "run"], capture_output=True, text=True, env=os.environ)
    assert done.returncode == 2 and "does not support Windows" in done.stderr and "Traceback" not in done.stderr
