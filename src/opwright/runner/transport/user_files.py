"""The user's own files that a set-up loads, found without running any of them."""

import ast
import hashlib
from collections.abc import Iterator
from importlib.machinery import all_suffixes
from pathlib import Path

from opwright.core.loading import is_file_name, split_name
from opwright.core.names import OP_DB, RECORDING_SUFFIX
from opwright.core.settings import Setup


def backend_source(spelling: str) -> str | None:
    """FILE.py or MODULE, if the backend may be spelt as one and a class, with or without a device's index."""
    source, _, last = spelling.rpartition(":")
    return (source.rpartition(":")[0] if last.isdigit() else source) or None


def sources_of(setup: Setup) -> list[str]:
    named = [*setup.imports, *setup.catalogs, (setup.impl or "").rpartition(":")[0], backend_source(setup.backend)]
    named += [split_name(each)[0] for pair in setup.pairs for each in (pair.reference, pair.candidate) if each]
    return [source for source in named if source and source != OP_DB]


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    """The module's file, and the `__init__.py` of each package above it."""
    for place in roots:
        for part in filter(None, name.split(".")):
            place = place / part
            candidates = [place / "__init__.py", *(place.with_name(part + suffix) for suffix in all_suffixes())]
            yield from filter(Path.is_file, candidates)


def _imported_by(path: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes() if path.suffix.lower() == ".py" else "")
    except (OSError, SyntaxError, ValueError):
        return  # The worker that imports it will say what is wrong.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name, roots)
        elif isinstance(node, ast.ImportFrom):
            homes = list(path.parents)[node.level - 1 : node.level] if node.level else roots
            for alias in node.names:
                yield from _module_files(f"{node.module or ''}.{alias.name}", homes)


def own_files(setup: Setup) -> list[Path]:
    """The named files, and what they import from their own folders or the current one."""
    sources = sources_of(setup)
    named = [Path(source).expanduser().resolve() for source in sources if is_file_name(source)]
    roots = [*(path.parent for path in named), Path.cwd()]
    waiting = list(filter(Path.is_file, named))
    waiting += [path for source in sources if not is_file_name(source) for path in _module_files(source, [Path.cwd()])]
    found: set[Path] = set()
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imported_by(path, roots)
    return sorted(found)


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
