"""The device path, on a device that needs no hardware. Each test runs the command, since a device is for a process."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from helpers import cli, run_script

from opwright.core.store import read_run

pytestmark = pytest.mark.skipif(not hasattr(torch._C, "_acc"), reason="this torch has no devices written in Python")
HERE = Path(__file__).parent
ROWS = "neg[x=1|2|3|7|8|16|17|31|32|67,x.values!=nan|inf|neginf|extreme]"


def on_sim(folder, *words, backend="sim", shrink=False, **variables):
    flags = [
        "--import",
        HERE / "simulated.py",
        "--backend",
        backend,
        "--dtype",
        "float32",
        *["--no-shrink"] * (not shrink),
    ]
    return cli("run", *words, *flags, cwd=folder, env={**os.environ, "SIM_FOLDER": str(folder), **variables})


def with_fault(folder, kernel, *words, check="values", op=ROWS, **options):
    return on_sim(folder, op, "--impl", f"{HERE / 'faults.py'}:{kernel}", "--check", check, *words, **options)


def by_size(run):
    return {(result["size"] == 16, result["status"], result["cause"]) for result in run.results}


def contexts(folder):
    return [path.name.split("-")[1] for path in folder.glob("context-*")]


def test_every_check_passes_natively(tmp_path):
    run = on_sim(tmp_path, "tanh", "mm", "gather", "zeros", "--depth", "quick", "--dtype", "float64")
    assert run.code == 0, run.stdout
    judged = [each for each in run.results if each["check"] == "values" and each["code"] != "not_applicable"]
    assert {result["native"] for result in judged if not result["empty"]} == {True}
    assert read_run(run.folder).machine["compute_capability"] == "8.6"


@pytest.mark.parametrize(
    ("kernel", "words", "replaced"), [("sticky", "illegal memory access", True), ("asynchronous", "misaligned", False)]
)
def test_an_error_on_the_device_costs_only_the_case_that_caused_it(tmp_path, kernel, words, replaced):
    run = with_fault(tmp_path, kernel, "-j", "1")
    (error,) = {result["cause"] for result in run.results if result["status"] == "error"}
    assert words in error and by_size(run) == {(True, "error", error), (False, "pass", "")}
    assert (len(contexts(tmp_path)) > 1) == replaced


@pytest.mark.slow
def test_a_device_side_assert_under_a_compiler_costs_no_other_case(tmp_path):
    words = ["gather", "--check", "errors", "--dtype", "float64,float16,bfloat16,int64", "-j", "1"]
    run = on_sim(tmp_path, *words, backend="compile:eager:sim")
    assert run.code == 0 and len(contexts(tmp_path)) > 1, run.stdout


@pytest.mark.slow
def test_a_sticky_error_is_confirmed_and_gets_a_script(tmp_path):
    run = with_fault(tmp_path, "sticky", shrink=True)
    (script,) = {result["repro"] for result in run.results if result["status"] == "error"}
    shown = run_script(run.folder / script)
    assert shown.returncode == 1 and "illegal memory access" in shown.stdout


def test_a_device_side_assert_is_a_valid_way_to_refuse(tmp_path):
    run = on_sim(tmp_path, "index_select", "gather", "--check", "errors,values", "--depth", "quick", "-j", "1")
    refused = [result["status"] for result in run.results if "index_out_of_range" in result["case"]]
    assert run.code == 0 and set(refused) == {"pass"} and len(contexts(tmp_path)) > len(refused)


def test_an_output_that_stays_on_the_host_fails(tmp_path):
    assert by_size(with_fault(tmp_path, "stays_on_host")) == {
        (True, "fail", "an output is on another device"),
        (False, "pass", ""),
    }


@pytest.mark.parametrize(
    ("kernel", "check", "cause"),
    [
        ("writes_past_out", "out", "memory outside out= is written to"),
        ("writes_beside_input", "aliasing", "memory beside the input x is modified"),
    ],
)
def test_a_stray_write_is_found_on_the_device(tmp_path, kernel, check, cause):
    run = with_fault(tmp_path, kernel, "--depth", "deep", check=check, op="neg")
    assert {result["cause"] for result in run.results if result["status"] == "fail"} == {cause}


def test_exhausted_memory_is_no_verdict_on_the_operator(tmp_path):
    run = with_fault(tmp_path, "needs_too_much", SIM_BYTES=str(10 << 20))
    cause = "the device ran out of memory, even with no other worker on it"
    assert run.code == 0 and by_size(run) == {(True, "inconclusive", cause), (False, "pass", "")}
    assert cause in run.stdout


@pytest.mark.slow
def test_a_case_that_needs_the_device_to_itself_is_retried_alone(tmp_path):
    run = with_fault(tmp_path, "needs_the_device_alone", "-j", "2", "-v", check="values,layout", SIM_BYTES=str(5 << 19))
    assert "alone, as it ran out of memory" in run.stderr
    assert by_size(run) == {(True, "pass", ""), (False, "pass", "")}
    assert set(Counter((result["check"], result["case"]) for result in run.results).values()) == {1}


@pytest.mark.parametrize(
    ("kernel", "status", "native"),
    [
        ("through_numpy", "fallback", False),
        ("computes_on_host", "fallback", False),
        ("reads_back_a_result", "pass", None),
        ("checks_a_number", "pass", True),
    ],
)
def test_work_on_the_host_is_evidence_against(tmp_path, kernel, status, native):
    run = with_fault(tmp_path, kernel, "--depth", "quick")
    assert {(result["status"], result["native"]) for result in run.results} == {(status, native)}


@pytest.mark.slow
def test_a_fallback_is_named_and_what_a_check_itself_calls_is_not(tmp_path):
    # `layout` rolls its inputs, and `grad` takes the cosine of eigenvalues.
    words = ["exp", "sin", "linalg.eigh", "--check", "values,layout,grad"]
    run = on_sim(tmp_path, *words, shrink=True, SIM_FALLBACK="sin,cos,roll")
    fell_back = {
        (result["op"], result["check"], result["cause"]) for result in run.results if result["native"] is False
    }
    assert fell_back == {
        ("sin", "values", "fell back: aten::sin"),
        ("sin", "layout", "fell back: aten::sin"),
        ("sin", "grad", "fell back: aten::cos, aten::sin"),
    }
    assert any("via=position" in result["case"] for result in run.results if result["op"] == "exp")
    assert all(result["repro"] for result in run.results if result["status"] == "fallback")


def test_a_compiler_is_composed_with_the_device(tmp_path):
    words = ["zeros", "sin", "exp", "--check", "values,grad", "--depth", "quick"]
    run = on_sim(tmp_path, *words, backend="compile:aot_eager:sim", SIM_FALLBACK="sin")
    seen = {(result["op"], result["status"], result["native"]) for result in run.results if not result["empty"]}
    assert seen == {("zeros", "pass", True), ("exp", "pass", True), ("sin", "fallback", False)}
    assert read_run(run.folder).machine["compute_capability"] == "8.6"


def test_an_operator_with_only_a_device_kernel_is_told_that_it_needs_a_reference(tmp_path):
    run = on_sim(tmp_path, "--catalog", HERE / "faults.py", "--check", "values", "--depth", "quick")
    seen = {(result["op"], result["status"]) for result in run.results}
    assert seen == {("with_reference", "pass"), ("without_reference", "skipped")} and "needs `reference=`" in run.stdout


MANY_CORES = "import os; os.sched_getaffinity = lambda _: range(64); from opwright.cli import main; main()"


@pytest.mark.slow
def test_a_few_workers_are_spread_over_the_devices(tmp_path):
    ops = ["abs", "acos", "asin", "atan", "cos", "sin", "tan", "exp", "log", "neg", "sqrt", "tanh"]
    words = [
        "run",
        *ops,
        "--import",
        HERE / "simulated.py",
        "--backend",
        "sim",
        "--check",
        "layout",
        "--depth",
        "quick",
    ]
    env = {**os.environ, "SIM_FOLDER": str(tmp_path), "SIM_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", MANY_CORES, *words], cwd=tmp_path, env=env, capture_output=True, check=True)
    assert Counter(contexts(tmp_path)) == {"0": 3, "1": 3}


IN_PROCESS = """
import threading, warnings, torch, simulated, opwright
lock = threading.Lock()
def bernoulli(x):
    with lock:
        return (torch.rand_like(x) < x).to(x.dtype)
before = torch.get_rng_state(), torch.sim.get_rng_state()
with warnings.catch_warnings(record=True) as caught:
    opwright.check("bernoulli[length=1025]", impl=bernoulli, backend="sim", checks="values", dtypes="float32")
assert "running in this process" in str(caught[0].message)
assert all(map(torch.equal, before, (torch.get_rng_state(), torch.sim.get_rng_state())))
"""


def test_a_check_in_the_callers_process_restores_the_random_state_of_the_device(tmp_path):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])}
    done = subprocess.run([sys.executable, "-c", IN_PROCESS], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
