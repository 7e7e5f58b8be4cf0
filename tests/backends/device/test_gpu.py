"""What only a real GPU can show. `.ci/gpu` runs these."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import cli

from opwright.core.store import read_run

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
QUICK = ("--dtype", "float32", "--depth", "quick", "--no-shrink")
KERNELS = """
import torch

def sticky(x):
    if x.numel() == 3:
        x.new_zeros(1)[torch.full([1], 5, device=x.device)]
    return x * -1

def on_host(x):
    return (x.cpu() * -1).to(x.device)

def greedy(x):
    if x.numel() == 3:
        x.new_empty(1 << 45)
    return x * -1

def mm(a, b):
    return torch.mm(a, b) * 1.005
"""


def with_kernel(folder, op, kernel):
    (folder / "kernels.py").write_text(KERNELS)
    return cli(
        "run", op, "--backend", "cuda", "--impl", f"kernels.py:{kernel}", "--check", "values", *QUICK, cwd=folder
    )


@pytest.mark.parametrize("backend", ["cuda", "inductor:cuda"])
def test_plain_operators_are_right_and_native(tmp_path, backend):
    run = cli("run", "exp", "zeros", "conv2d", "--backend", backend, "--check", "values", *QUICK, cwd=tmp_path)
    assert run.code == 0 and all(each["native"] for each in run.results if each["op"] == "exp" and not each["empty"])
    assert "compute_capability" in read_run(run.folder).machine


def test_a_device_side_assert_costs_one_case(tmp_path):
    run = with_kernel(tmp_path, "neg", "sticky")
    assert {(each["size"] == 3, each["status"] == "error") for each in run.results} == {(True, True), (False, False)}


def test_a_copy_to_the_host_is_a_fallback(tmp_path):
    assert with_kernel(tmp_path, "neg[x.values=normal]", "on_host").results[0]["status"] == "fallback"


def test_running_out_of_memory_is_no_verdict(tmp_path):
    assert "out_of_memory" in {each["code"] for each in with_kernel(tmp_path, "neg", "greedy").results}


def test_cudnns_tf32_does_not_widen_the_bound_of_a_matrix_product(tmp_path):
    statuses = [each["status"] for each in with_kernel(tmp_path, "mm", "mm").results if not each["empty"]]
    assert statuses.count("fail") > len(statuses) / 2


def test_pytorchs_opinfos_run_in_forked_workers(tmp_path):
    pytest.importorskip("expecttest")
    assert (
        cli("run", "neg", "--catalog", "op_db", "--backend", "cuda", "--check", "values", *QUICK, cwd=tmp_path).code
        == 0
    )


def test_opwright_xla_needs_no_cpu_platform_in_jax():
    pytest.importorskip("jax_plugins")
    program = (
        "import torch, opwright.xla._backend as xla; x = torch.randn(3, 5).bfloat16();"
        "torch.testing.assert_close(torch.compile(lambda x: x.t() * 2, backend=xla.compile_graph)(x), x.t() * 2)"
    )
    env = {**os.environ, "JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
