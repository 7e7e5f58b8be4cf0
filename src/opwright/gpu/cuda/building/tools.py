"""The compilers, and the folders in which what they make is kept."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from opwright.gpu.faults import CannotSimulate

INCLUDE = Path(__file__).with_name("include")
_MESSAGE = re.compile(r"\berror\b|\bfatal\b|undefined reference|multiple definition")
#: For each Python file that has asked for a build which failed, the first message. Its code may have caught that.
failed_builds: dict[Path, str] = {}


class BuildError(RuntimeError):
    """The sources would not build for a real GPU either."""

    def __init__(self, output: str) -> None:
        lines = output.strip().splitlines() or ["the compiler gave no message"]
        super().__init__(next((line.strip() for line in lines if _MESSAGE.search(line)), lines[-1]))
        self.output = output


@cache
def toolkit() -> Path:
    """NVIDIA's compiler and headers, as PyPI installs them."""
    try:
        files = importlib.metadata.distribution("nvidia-cuda-nvcc").files or ()
    except importlib.metadata.PackageNotFoundError:
        files = ()
    if (nvcc := next((each for each in files if each.name == "nvcc"), None)) is None or not all(
        map(importlib.util.find_spec, ("ml_dtypes", "greenlet"))
    ):
        raise CannotSimulate("CUDA C++ needs NVIDIA's compiler, which `pip install 'opwright[cuda]'` brings")
    return Path(str(nvcc.locate())).parent.parent


@cache
def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def cxx() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def run(command: Sequence[object], folder: Path) -> str:
    """What it prints. Raises `BuildError`."""
    words, variables = list(map(str, command)), {**os.environ, "LC_ALL": "C"}
    try:
        done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CannotSimulate(f"{words[0]} does not run: {error.strerror}") from error
    if done.returncode < 0:
        raise CannotSimulate(f"{Path(words[0]).name} was killed")
    if done.returncode:
        raise BuildError(done.stderr + done.stdout)
    return done.stdout + done.stderr


@cache
def _identity() -> bytes:
    """Of all that decides a build, beside its sources and flags."""
    own = sorted(each for each in Path(__file__).parent.rglob("*") if each.suffix in (".py", ".h"))
    files = [*own, torch_folder() / "version.py", toolkit() / "include" / "cuda_runtime_api.h"]
    places = repr((str(torch_folder()), str(toolkit()), cxx(), run([*cxx(), "--version"], INCLUDE)))
    return hashlib.sha256(b"".join([places.encode(), *(each.read_bytes() for each in files)])).digest()


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """A folder that `make` has filled. Several processes may ask at once, and one that is killed spoils nothing."""
    name = hashlib.sha256(_identity() + repr(key).encode(errors="replace")).hexdigest()[:20]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opwright", f"{kind}-{name}")
    if (done := folder / "done").exists():
        return folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to a folder that you can write to"
        raise CannotSimulate(f"its build cannot be stored in {folder.parent}: {error.strerror}. {advice}") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            make(folder)
            done.touch()
    return folder
