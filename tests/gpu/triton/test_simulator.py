import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


def test_kernels_on_the_device():
    file = Path(__file__).with_name("kernels_on_device.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
