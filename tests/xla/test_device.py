import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli

from opwright._torch import python_device

pytestmark = pytest.mark.skipif(not python_device.is_available(), reason="this torch has no devices written in Python")


@pytest.mark.slow
def test_the_device_in_a_process_of_its_own():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("on_device.py")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_the_kit_checks_the_device_and_tells_a_fallback(tmp_path):
    flags = ["--backend", "opwright_xla_device", "--check", "values,aliasing", "--depth", "quick", "--no-shrink"]
    run = cli("run", "aten.permute[dtype=float32]", "aten.nonzero[dtype=float32]", *flags, cwd=tmp_path)
    seen = {(each["op"], each["status"], each["native"]) for each in run.results}
    assert seen == {("aten.permute", "pass", True), ("aten.nonzero", "fallback", False)}
