"""The user's own files that a set-up loads, found without running any of them."""

import hashlib
import os
from pathlib import Path

from opwright.core.loading import is_file_name, path_of
from opwright.core.names import OP_DB, RECORDING_SUFFIX
from opwright.core.setup import Setup
from opwright.core.source_code import module_files, with_imported_files


def backend_source(spelling: str) -> str | None:
    """FILE.py or MODULE, if the backend may be spelt as one and a class, with or without a device's index."""
    source, _, last = spelling.rpartition(":")
    return (source.rpartition(":")[0] if last.isdigit() else source) or None


def sources_of(setup: Setup) -> list[str]:
    named = [*setup.imports, *setup.source.named_files(), backend_source(setup.backend)]
    return [source for source in named if source and source != OP_DB]


def own_files(setup: Setup) -> list[Path]:
    """The named files, and what they import from their own folders or the current one."""
    sources = sources_of(setup)
    named = list(filter(os.path.isfile, (path_of(source) for source in sources if is_file_name(source))))
    modules = [path for source in sources if not is_file_name(source) for path in module_files(source, [Path.cwd()])]
    roots = list(dict.fromkeys([*(path.parent for path in named), Path.cwd()]))
    return [path for path in with_imported_files([*named, *modules], roots) if os.access(path, os.R_OK)]


def fingerprint(paths: list[Path]) -> str:
    """Of the contents alone, so that a checkout in another place has the same one."""
    # A model's calls are recorded anew for each run. The model's own file stands for them.
    digests = sorted(_digest(path) for path in paths if not path.name.endswith(RECORDING_SUFFIX))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12] if digests else ""


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.digest()
