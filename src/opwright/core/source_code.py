"""What a user's files import and name, found without running them. Comments and docstrings count for nothing."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import all_suffixes
from pathlib import Path

from opwright._files import is_users_file

#: Packages whose kernels are never the user's.
NOT_SEARCHED = frozenset({"torch", "triton", "opwright", "numpy", "scipy", "pytest", *sys.stdlib_module_names})


def syntax_tree(path: Path) -> ast.Module:
    """It is empty for a file that cannot be parsed. The worker that imports that will say what is wrong."""
    try:
        return _parsed(path.read_bytes() if path.suffix.lower() == ".py" else b"")
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return _parsed(b"")


@lru_cache(maxsize=32)
def _parsed(text: bytes) -> ast.Module:
    return ast.parse(text)


def module_files(name: str, roots: Iterable[Path]) -> Iterator[Path]:
    """The module's file, and the `__init__.py` of each package above it."""
    for place in roots:
        for part in filter(None, name.split(".")):
            place = place / part
            candidates = [place / "__init__.py", *(Path(f"{place}{suffix}") for suffix in all_suffixes())]
            yield from filter(os.path.isfile, candidates)


def _imported_by(path: Path, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(syntax_tree(path)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(alias.name, roots)
        elif isinstance(node, ast.ImportFrom):
            homes = list(path.parents)[node.level - 1 : node.level] if node.level else roots
            for alias in node.names:
                yield from module_files(f"{node.module or ''}.{alias.name}", homes)


def with_imported_files(paths: Iterable[Path], roots: list[Path]) -> list[Path]:
    """These files, and what they import from the folders `roots`."""
    waiting, found = list(paths), set[Path]()
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imported_by(path, roots)
    return sorted(found)


def _words(tree: ast.Module) -> Iterator[str]:
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            yield node.value


def _own_files(path: Path | None) -> list[Path]:
    if path is None:
        return []
    return with_imported_files([path], [path.parent, Path.cwd()]) if is_users_file(str(path)) else [path]


def words_in_code(path: Path | None) -> str:
    """The attributes, imports and strings of a file and of the user's files that it imports, in lower case."""
    return "\n".join(word for file in _own_files(path) for word in _words(syntax_tree(file))).lower()


def names_gpu(words: str) -> bool:
    return re.search(r"cuda|triton|__global__|\.cu$", words, re.MULTILINE) is not None


def has_cuda_source(tree: ast.Module) -> bool:
    """Whether it builds an extension from a kernel in a string, or from a CUDA file."""
    words = list(_words(tree))
    is_cuda = any("__global__" in word or word.endswith(".cu") for word in words)
    return is_cuda and any("cpp_extension" in word for word in words)


def imports_kernels(path: Path | None) -> bool:
    """Whether it imports a library with Triton kernels. Many of those look for a GPU as they are imported."""
    packages: set[str] = set()
    for node in (node for file in _own_files(path) for node in ast.walk(syntax_tree(file))):
        if isinstance(node, ast.Import):
            packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            packages.add(node.module.partition(".")[0])
    return any(map(_has_kernels, packages - NOT_SEARCHED))


@cache
def _has_kernels(package: str) -> bool:
    with suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(package)
        folders = (spec and spec.submodule_search_locations) or ()
        files = [file for folder in folders for file in Path(folder).rglob("*.py")]
        if spec and spec.origin and spec.origin.endswith(".py"):
            files.append(Path(spec.origin))
        return any(b"triton.jit" in file.read_bytes() for file in files)
    return False
