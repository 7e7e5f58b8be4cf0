import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli

from opwright._torch import python_device

pytestmark = pytest.mark.skipif(not python_device.is_available(), reason="this torch has no devices written in Python")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["on_device.py", "habits_on_device.py"])
def test_the_device_in_a_process_of_its_own(name):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name(name)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_the_kit_checks_the_device_and_tells_a_fallback(tmp_path):
    flags = ["--backend", "opwright_xla_device", "--check", "values,aliasing", "--depth", "quick", "--no-shrink"]
    run = cli("run", "aten.permute[dtype=float32]", "aten.nonzero[dtype=float32]", *flags, cwd=tmp_path)
    seen = {(each["op"], each["status"], each["native"]) for each in run.results}
    assert seen == {("aten.permute", "pass", True), ("aten.nonzero", "fallback", False)}


@pytest.mark.parametrize(("given", "seen"), [(None, "false"), ("true", "true")])
def test_workers_leave_each_other_room_on_a_gpu(given, seen):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XLA_PYTHON")}
    if given:
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = given
    program = (
        "import os; from opwright.backends.opwright_xla import OpwrightXla; OpwrightXla();"
        "from jaxlib.xla_client import generate_pjrt_gpu_plugin_options as options; print(options()['preallocate'])"
    )
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip().lower() == seen
