import os
import re
import xml.etree.ElementTree as ET

import pytest
from helpers import cli

pytest.importorskip("triton")
KERNELS = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 32, 64, 128)], key=[])
@triton.jit
def kernel(X, Y, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, i < n + (FAULT == "past"))
    if FAULT == "assembly":
        x = tl.inline_asm_elementwise("mov.b32 $0, %laneid;", "=r,r", [x], tl.float32, True, 1)
    if FAULT == "never":
        x += 1
    if n < 0:
        x += 2
    tl.store(Y + i, 2 * x, i < n)

def twice(x, fault=""):
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y := torch.empty_like(x), len(x), fault)
    return y
"""
TESTS = """
import ctypes, unittest, pytest, torch
from kernels import twice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")

@pytest.fixture
def x(): return torch.randn(5, device="cuda")

def test_right(x): assert torch.allclose(twice(x), 2 * x)
def test_wrong(x): assert torch.allclose(twice(x), x)
def test_past(x): assert torch.allclose(twice(x, "past"), 2 * x)
def test_assembly(x): twice(x, "assembly")
def test_sparse(x): x.to_sparse()
def test_stray(x): ctypes.memset(x.data_ptr() + 20, 0, 1)

def test_costly(x):
    large = torch.zeros(10**7, device="cuda")
    while True: twice(x)

def test_memory_comes_back():
    twice(torch.zeros(10**6, device="cuda"))
    assert torch.cuda.memory_allocated() < 10**6

@pytest.mark.parametrize("fault", ["past", "assembly"])
def test_hidden(x, fault):
    try: twice(x, fault)
    except BaseException: pass

@pytest.mark.xfail
def test_expected(x): twice(x, "past")

class Old(unittest.TestCase):
    def test_unit(self): twice(torch.ones(5).cuda(), "assembly")
"""
OUTCOMES = {
    "test_right": ("", ""),
    "test_memory_comes_back": ("", ""),
    "test_wrong": ("failure", "assert False"),
    "test_past": ("failure", "kernel reads out of bounds of X at kernels.py:7"),
    "test_hidden[past]": ("failure", "out of bounds"),
    "test_expected": ("failure", "out of bounds"),
    "test_stray": ("failure", "past the end of a tensor"),
    "test_assembly": ("skipped", "inline assembly at kernels.py:9"),
    "test_hidden[assembly]": ("skipped", "inline assembly"),
    "test_unit": ("skipped", "inline assembly"),
    "test_sparse": ("skipped", "no sparse"),
    "test_costly": ("skipped", "more than 3 s"),
}


def simulate(folder, *arguments, **options):
    (folder / "kernels.py").write_text(KERNELS)
    return cli("simulate", *arguments, cwd=folder, alone=True, **options)


@pytest.mark.parametrize("flags", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_a_suite_runs_unchanged(tmp_path, flags):
    (tmp_path / "test_all.py").write_text(TESTS)
    done = simulate(
        tmp_path, "--timeout", "3", "-m", "pytest", "--junitxml", "out.xml", "-W", "error::pytest.PytestWarning", *flags
    )
    cases = {each.get("name"): each for each in ET.parse(tmp_path / "out.xml").iter("testcase")}
    for name, (tag, text) in OUTCOMES.items():
        assert [each.tag for each in cases[name]] == ([tag] if tag else []), name
        assert all(text in each.get("message") for each in cases[name]), name
    assert done.code == 1 and "4 faults, 5 tests skipped by the simulator" in done.stderr
    assert "kernels.py: kernel: 11, 13\n" in done.stderr
    assert re.search(r"kernel: [123] of 4, such as \{'BLOCK'", done.stderr)


def test_a_script_gets_its_arguments_and_gives_its_code(tmp_path):
    (tmp_path / "a script é.py").write_text(
        "import sys, torch\nfrom kernels import twice\n"
        "print(__name__, sys.argv[1:], torch.cuda.get_device_capability(), twice(torch.ones(2).cuda()).tolist())\n"
        "sys.exit(7)"
    )
    done = simulate(tmp_path, "--gpu", "B200", "a script é.py", "--gpu", "-m", "--help")
    assert (done.code, done.stdout) == (7, "__main__ ['--gpu', '-m', '--help'] (10, 0) [2.0, 2.0]\n")
    assert "Simulated B200: 2 launches of 1 kernel, 0 faults" in done.stderr


@pytest.mark.parametrize(("fault", "text"), [("past", "out of bounds"), ("assembly", "Not simulated")])
def test_what_a_script_swallows_in_a_subprocess_still_counts(tmp_path, fault, text):
    child = f"import torch, kernels; kernels.twice(torch.ones(2).cuda(), {fault!r})"
    done = simulate(
        tmp_path, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], stderr=-3)"
    )
    assert done.code == 1 and text in done.stderr


def test_the_users_own_sitecustomize_still_runs_and_torch_is_not_imported_unasked(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = simulate(tmp_path, "-c", "import sys; print('torch' in sys.modules)", env=env)
    assert done.code == 0 and sorted(done.stdout.split()) == ["False", "customised", "customised"]


def test_a_program_that_is_killed_is_said_to_be(tmp_path):
    done = simulate(tmp_path, "-c", "import os; os.kill(os.getpid(), 9)")
    assert done.code == 137 and "killed by signal 9" in done.stderr


@pytest.mark.parametrize(("arguments", "text"), [([], "name a program"), (["--timeout", "0", "a.py"], "above 0")])
def test_bad_usage(tmp_path, arguments, text):
    done = cli("simulate", *arguments, cwd=tmp_path)
    assert done.code == 2 and text in done.stderr
