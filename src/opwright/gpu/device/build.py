"""Building the device's C++ once for an installation of torch. It imports no torch, so a parent process may call it."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

_SOURCES = Path(__file__).with_name("csrc")
_FLAGS = ("-std=c++20", "-O1", "-shared", "-fPIC", "-w")


class DeviceUnavailable(RuntimeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"the simulated GPU cannot be used, because {reason}")


def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise DeviceUnavailable("torch is not installed")
    return Path(spec.origin).parent


def _library_path(torch: Path) -> Path:
    digest = hashlib.sha256(repr((_FLAGS, str(torch))).encode())
    for file in (torch / "version.py", *sorted(_SOURCES.iterdir())):
        digest.update(file.read_bytes())
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "opwright", f"device-{digest.hexdigest()[:20]}.so")


def _compile(torch: Path, target: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    # Conda keeps torch's headers and libraries under its prefix.
    includes = [f"-I{torch / 'include'}", f"-I{Path(sys.prefix, 'include')}"]
    libraries = [f"-L{torch / 'lib'}", f"-L{Path(sys.prefix, 'lib')}", "-lc10", "-ltorch_cpu"]
    command = [*compiler, *_FLAGS, *includes, str(_SOURCES / "device.cpp"), *libraries, "-o", str(target)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        advice = "Install g++ or clang++, or name one in CXX"
        raise DeviceUnavailable(f"it needs a C++ compiler, and {compiler[0]} does not run. {advice}") from error
    if done.returncode:
        lines = done.stderr.splitlines() or [f"it exited with {done.returncode}"]
        first = next((line for line in lines if "error" in line), lines[-1])
        raise DeviceUnavailable(f"{compiler[0]} could not build it against the torch in {torch}: {first}")


def built_library(on_build: Callable[[str], None] = lambda _: None) -> Path:
    """Several processes may ask at once, and one that is killed leaves nothing half made in its place."""
    torch = _torch_folder()
    if (path := _library_path(torch)).exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                on_build("building the simulated GPU, once for this torch")
                _compile(torch, unfinished := path.with_suffix(f".{os.getpid()}.tmp"))
                unfinished.replace(path)
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to a folder that you can write to"
        raise DeviceUnavailable(f"it cannot be stored in {path.parent}: {error.strerror}. {advice}") from error
    return path
