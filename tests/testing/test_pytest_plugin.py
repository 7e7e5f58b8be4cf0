import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest
from helpers import ROOT

SUITE = """
import os
import torch
import opwright

def tanh(x):
    if x.dtype == torch.float16 and x.numel() > 60:
        os.abort()
    return (x.double().sinh().atan().sin() * (1.001 if x.dtype == torch.float64 else 1)).to(x.dtype)

test_tanh = opwright.suite(
    "tanh", impl=tanh, checks="values", dtypes="float32,float16,float64", depth="quick", expect="known.toml"
)
"""
KNOWN = """
[[expect]]
op = "tanh"
check = "values"
dtype = "{}"
status = "fail"
depth = "quick"
reason = "It cancels <near> zero"
"""
UNUSED = """
import sys

def test_it():
    assert "opwright.pytest_plugin" in sys.modules and "torch" not in sys.modules
"""


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_items_have_readable_ids_and_work_with_xdist_junit_and_last_failed(tmp_path):
    (tmp_path / "test_mine.py").write_text(SUITE)
    (tmp_path / "known.toml").write_text(KNOWN.format("float64") + KNOWN.format("float32"))
    pytest_in(tmp_path, "-n", "2", "--junitxml", "report.xml")
    cases = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    outcomes = {case.get("name"): " ".join(f"{part.tag} {part.get('message')}" for part in case) for case in cases}
    assert outcomes["tanh-values-float32"] == outcomes["tanh-expectation-1"] == ""
    assert outcomes["tanh-values-float64"] == "skipped It cancels <near> zero"
    assert outcomes["tanh-values-float16"].startswith("failure") and "SIGABRT" in outcomes["tanh-values-float16"]
    assert "STALE" in outcomes["tanh-expectation-2"]
    again = pytest_in(tmp_path, "--lf", "-x", "-k", "expectation").stdout
    assert "tanh-expectation-2 FAILED" in again and "1 failed" in again and "passed" not in again.splitlines()[-1]


@pytest.mark.slow
def test_the_example_custom_operator_passes(tmp_path):
    shutil.copytree(ROOT / "examples" / "custom_op", tmp_path / "example")
    assert len((tmp_path / "example" / "test_swiglu.py").read_text().splitlines()) <= 15
    done = pytest_in(tmp_path / "example", "-k", "float32 or fake or vmap or dynamic or aliasing")
    assert done.returncode == 0 and "swiglu-grad-float32 PASSED" in done.stdout, done.stdout


def test_installed_but_unused_it_imports_no_torch(tmp_path):
    (tmp_path / "test_other.py").write_text(UNUSED)
    assert pytest_in(tmp_path).returncode == 0
