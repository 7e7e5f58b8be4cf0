"""Writing reports to files."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from opwright._files import write_atomically
from opwright.core.errors import UsageError, writing_to
from opwright.core.store import INVENTORY_FILE, RESULTS_FILE, RUN_FILE
from opwright.report.html import html
from opwright.report.junit import junit
from opwright.report.markdown import markdown
from opwright.report.runs import Run
from opwright.report.tally import Tally

_DESCRIPTOR = re.compile(r"/dev/stderr|/(dev|proc/\w+)/fd/\d+")
_RENDERERS = {"html": html, "junit": junit, "markdown": markdown}


def check_targets(targets: Mapping[str, Path], runs: Sequence[Run]) -> None:
    names = (RUN_FILE, RESULTS_FILE, INVENTORY_FILE)
    taken = {(folder / name).resolve(): "part of a run" for run in runs for folder in run.folders for name in names}
    for kind, path in targets.items():
        if path.is_dir():
            raise UsageError(f"--{kind} takes a file, and {path} is a folder")
        if path.resolve() in taken:
            raise UsageError(f"--{kind} would overwrite {path}, which is {taken[path.resolve()]}")
        taken[path.resolve()] = f"also given to --{kind}"


def is_stdout(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def write_report(kind: str, path: Path, tallies: Sequence[Tally]) -> None:
    data = _RENDERERS[kind](tallies).encode(errors="backslashreplace")
    with writing_to(path):
        if is_stdout(path):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        elif _DESCRIPTOR.fullmatch(os.path.abspath(path)) or (path.exists() and not path.is_file()):
            # A pipe, or a descriptor such as /dev/stderr that may lead to a file which the shell is appending to.
            with path.open("ab") as file:
                file.write(data)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
