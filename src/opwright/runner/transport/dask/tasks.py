"""What runs inside a Dask worker: it starts a run's helper process, and forwards requests to it."""

import os
import subprocess
import sys
import tempfile
import threading
from importlib.metadata import version
from multiprocessing.connection import Client

from opwright.runner.transport.dask.helper import socket_in

_LOCK = threading.Lock()
_HELPERS: dict[str, tuple["subprocess.Popen[bytes]", str]] = {}
_START = "import sys; from opwright.runner.transport.dask.helper import main; main(sys.argv[1])"


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("opwright", "torch", "numpy", "scipy")}


def open_helper(run: str, payload: bytes) -> dict[str, str]:
    with _LOCK:
        if run not in _HELPERS or _HELPERS[run][0].poll() is not None:
            folder = os.path.realpath(tempfile.mkdtemp(prefix="opwright-"))
            pipe = subprocess.PIPE
            helper = subprocess.Popen([sys.executable, "-c", _START, folder], stdin=pipe, stdout=pipe, cwd=folder)
            assert helper.stdin and helper.stdout
            helper.stdin.write(payload)
            helper.stdin.flush()
            if not helper.stdout.readline():
                raise RuntimeError("opwright's helper process did not start. See this Dask worker's log")
            _HELPERS[run] = helper, folder
    return versions()


def forward(run: str, request: bytes) -> bytes | None:
    """None if there is no helper, or it ends meanwhile."""
    try:
        with Client(socket_in(_HELPERS[run][1]), "AF_UNIX") as connection:
            connection.send_bytes(request)
            return connection.recv_bytes()
    except (KeyError, EOFError, OSError):
        return None


def close_helper(run: str) -> None:
    with _LOCK:
        found = _HELPERS.pop(run, None)
    if found:
        found[0].communicate()
