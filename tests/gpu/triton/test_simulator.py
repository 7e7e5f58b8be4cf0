import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.mark.parametrize(
    "names", [("kernels", "faults"), pytest.param(("language",), marks=pytest.mark.slow)], ids="+".join
)
def test_on_the_device(names):
    files = [Path(__file__).with_name(f"{name}_on_device.py") for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
