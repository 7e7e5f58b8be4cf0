"""What runs inside a Dask worker: it starts a run's host, and passes errands on to it."""

import os
import subprocess
import sys
import tempfile
import threading
from importlib.metadata import version
from multiprocessing.connection import Client

from opwright.runner.cluster.host import socket_in

_LOCK = threading.Lock()
_HOSTS: dict[str, tuple["subprocess.Popen[bytes]", str]] = {}
_START = "import sys; from opwright.runner.cluster.host import main; main(sys.argv[1])"


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("opwright", "torch", "numpy", "scipy")}


def open_host(run: str, payload: bytes) -> dict[str, str]:
    with _LOCK:
        if run not in _HOSTS or _HOSTS[run][0].poll() is not None:
            folder = os.path.realpath(tempfile.mkdtemp(prefix="opwright-"))
            pipe = subprocess.PIPE
            host = subprocess.Popen([sys.executable, "-c", _START, folder], stdin=pipe, stdout=pipe, cwd=folder)
            assert host.stdin and host.stdout
            host.stdin.write(payload)
            host.stdin.flush()
            if not host.stdout.readline():
                raise RuntimeError("opwright's host process did not start. See this Dask worker's log")
            _HOSTS[run] = host, folder
    return versions()


def pass_on(run: str, errand: bytes) -> bytes | None:
    """None if there is no host, or it ends meanwhile."""
    try:
        with Client(socket_in(_HOSTS[run][1]), "AF_UNIX") as connection:
            connection.send_bytes(errand)
            return connection.recv_bytes()
    except (KeyError, EOFError, OSError):
        return None


def close_host(run: str) -> None:
    with _LOCK:
        found = _HOSTS.pop(run, None)
    if found:
        found[0].communicate()
