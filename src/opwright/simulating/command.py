"""Starting a program on the simulated GPU, and waiting for it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from opwright.core.errors import UsageError
from opwright.gpu.coverage import Covered, read_coverage
from opwright.gpu.device.build import DeviceUnavailable, built_library
from opwright.simulating.request import VARIABLE, Request


def _environment(request: Request) -> dict[str, str]:
    def extended(name: str, first: str, separator: str) -> str:
        return separator.join(filter(None, [first, os.environ.get(name)]))

    environment = {
        **os.environ,
        VARIABLE: json.dumps(request),
        "PYTHONPATH": extended("PYTHONPATH", str(Path(__file__).with_name("site")), os.pathsep),
        "PYTEST_PLUGINS": extended("PYTEST_PLUGINS", f"{__package__}.pytest_hooks", ","),
    }
    # Triton's interpreter checks no access.
    environment.pop("TRITON_INTERPRET", None)
    return environment


def _wait_for(process: subprocess.Popen[bytes]) -> int:
    """Ctrl-C reaches the program by itself, and what to do about it is the program's affair."""
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
    }
    try:
        code = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if code >= 0:
        return code
    # A shell would have said so.
    print(f"The program was killed by signal {-code}: {signal.strsignal(-code)}", file=sys.stderr)
    return 128 - code


def simulate(
    arguments: Sequence[str], gpu: str, seconds: float, on_build: Callable[[str], None]
) -> tuple[int, Covered]:
    """`arguments` are those of `python`. It gives the exit code, and what ran."""
    try:
        built_library(on_build)
    except DeviceUnavailable as error:
        raise UsageError(str(error)) from error
    with tempfile.TemporaryDirectory(prefix="opwright-", ignore_cleanup_errors=True) as folder:
        environment = _environment(Request(gpu, seconds, folder))
        code = _wait_for(subprocess.Popen([sys.executable, *arguments], env=environment, close_fds=False))
        covered = read_coverage(Path(folder))
    # The program may have caught what stopped a kernel.
    if covered.faults or (covered.unjudged and not code):
        return 1, covered
    return code, covered
