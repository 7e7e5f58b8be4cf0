"""Finding the user's own line for a line that was compiled. An inline source lies in a string of some Python file."""

import difflib
import inspect
import linecache
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from opwright._files import is_users_file
from opwright.gpu.access import Place
from opwright.gpu.cuda.building.tools import INCLUDE, toolkit, torch_folder

#: What `load_inline` calls the files that it writes.
INLINE_NAMES = ("main.cpp", "cuda.cu")


def calling_files() -> list[str]:
    files, frame = [], inspect.currentframe()
    while frame is not None:
        if is_users_file(frame.f_code.co_filename) and not frame.f_globals.get("__name__", "").startswith("opwright."):
            files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return list(dict.fromkeys(files))


def _plain(line: str) -> str:
    """A string may have escapes, and an f-string doubles its braces."""
    return "".join(line.replace("\\", "").replace("{{", "{").replace("}}", "}").split())


def _matches(lines: list[str], own: list[str]) -> Iterator[tuple[int, int]]:
    """Pairs of a compiled line and the same line in a Python file, both counted from 1."""

    matcher = difflib.SequenceMatcher(None, list(map(_plain, lines)), list(map(_plain, own)), autojunk=False)
    for kind, start, end, own_start, own_end in matcher.get_opcodes():
        # A line that an f-string has filled in differs, but lies between two that do not.
        if kind == "equal" or (kind == "replace" and end - start == own_end - own_start):
            yield from zip(range(start + 1, end + 1), range(own_start + 1, own_end + 1), strict=True)


class Places:
    def __init__(self, inline: dict[str, Path], callers: list[str]) -> None:
        """`inline` has the files that were written for the compiler, by what its messages call them."""
        self._texts = {
            name: path.read_text(encoding="utf-8", errors="replace").splitlines() for name, path in inline.items()
        }
        self._paths, self._callers = inline, callers

    @cached_property
    def _in_python(self) -> dict[tuple[str, int], Place]:
        found: dict[tuple[str, int], Place] = {}
        for name, lines in self._texts.items():
            options = [(dict(_matches(lines, linecache.getlines(file))), file) for file in self._callers]
            pairs, file = max(options, key=lambda option: len(option[0]), default=({}, ""))
            if 2 * len(pairs) > len(lines) - 8:
                found |= {(name, line): Place(file, own) for line, own in pairs.items()}
        return found

    def __call__(self, file: str, line: int) -> Place | None:
        """None for a header of CUDA's, of PyTorch's or of the system's."""
        name, path = Path(file).name, Path(file)
        if name in self._texts:
            return self._in_python.get((name, line)) or Place(str(self._paths[name]), line)
        is_library = any(
            path.resolve().is_relative_to(each)
            for each in (toolkit().resolve(), torch_folder().resolve(), INCLUDE, "/usr")
        )
        return None if is_library or not path.is_file() else Place(file, line)
