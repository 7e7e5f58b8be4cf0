"""A stand-in for `nvidia-smi`, which some libraries run to learn whose GPU a machine has."""

import os
from contextlib import suppress
from pathlib import Path

from opwright._files import write_atomically
from opwright.gpu.models import GpuModel

_SCRIPT = """#!/bin/sh
case "$*" in
    "" | -L | --list-gpus) echo "GPU 0: {name}" ;;
    "--query-gpu=name --format=csv,noheader"*) echo "{name}" ;;
    "--query-gpu=compute_cap --format=csv,noheader"*) echo "{major}.{minor}" ;;
    *) echo "nvidia-smi: the simulated GPU does not answer this" >&2; exit 2 ;;
esac
"""


def put_on_path(model: GpuModel, cache: Path) -> None:
    major, minor = model.capability
    script = cache / f"sm_{major}{minor}" / "nvidia-smi"
    text = _SCRIPT.format(name=model.name, major=major, minor=minor).encode()
    # Few libraries need it, so a cache that cannot be written to stops nothing.
    with suppress(OSError):
        if not (os.access(script, os.X_OK) and script.read_bytes() == text):
            script.parent.mkdir(exist_ok=True)
            write_atomically(script, text)
            script.chmod(0o755)
        os.environ["PATH"] = os.pathsep.join([str(script.parent), os.environ.get("PATH", os.defpath)])
