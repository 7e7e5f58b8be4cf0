"""The pairs that `verify` is to judge, from its arguments or from a file of them."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from opwright.core.errors import UsageError, unknown
from opwright.core.limits import MOST_PAIRS
from opwright.core.loading import is_file_name, path_of, source_file, split_name
from opwright.core.names import AXES, VariedAxis
from opwright.core.settings import Pair
from opwright.core.source_code import imports_kernels, names_gpu, words_in_code
from opwright.core.store import json_lines

Spelt = tuple[str, str | None]


class _Line(msgspec.Struct):
    reference: str
    candidate: str | None = None


def binding_axes(words: Sequence[str] | None, *, with_modes: bool) -> tuple[VariedAxis, ...]:
    if words is None:
        return ("values", "sizes", "layouts", "modes") if with_modes else ("values", "sizes", "layouts")
    for word in words:
        if word not in (*AXES, "all", "none"):
            raise unknown("axis", word, [*AXES, "all", "none"])
    return tuple(axis for axis in AXES if axis in words or "all" in words)


def read_pairs(path: Path) -> list[Spelt]:
    """A relative path is taken from the current folder if it is there, and otherwise from that of the file."""

    def located(spelling: str) -> str:
        source = split_name(spelling)[0]
        is_beside = not os.path.exists(path_of(source)) and os.path.exists(path.parent / source)
        return str(path.parent / spelling) if is_beside else spelling

    pairs: list[Spelt] = []
    for number, text in enumerate(json_lines(path), 1):
        if text.strip():
            try:
                line = msgspec.json.decode(text, type=_Line)
            except ValueError as error:
                example = '{"reference": "task.py", "candidate": "answer.py"}'
                raise UsageError(f"{path}:{number}: {error}. Each line is like {example}") from error
            pairs.append((located(line.reference), line.candidate and located(line.candidate)))
        if len(pairs) > MOST_PAIRS:
            raise UsageError(f"{path} has more than {MOST_PAIRS:,} pairs, which is the limit")
    if not pairs:
        raise UsageError(f"{path} holds no pair")
    return pairs


def default_backend(spelt: Iterable[Spelt]) -> str:
    """`cuda` if a candidate's file is written for a GPU and PyTorch has one. The parent itself may not import torch."""
    files = (split_name(candidate)[0] for _, candidate in spelt if candidate)
    paths = (source_file(file) for file in files if is_file_name(file))
    if shutil.which("nvidia-smi") and any(names_gpu(words_in_code(path)) or imports_kernels(path) for path in paths):
        probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
        return "cpu" if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode else "cuda"
    return "cpu"


def named_pairs(spelt: Iterable[Spelt], vary: Sequence[str] | None) -> tuple[Pair, ...]:
    """Each is named after its candidate's function or file, in words that a query can hold."""
    pairs, seen, spelt = [], Counter[str](), list(spelt)
    sources = {split_name(candidate or reference) for reference, candidate in spelt}
    files_by_name = Counter(name for _, name in sources)
    for reference, candidate in spelt:
        source, name = split_name(candidate or reference)
        name = re.sub(r"[^\w-]+", "_", name if name and files_by_name[name] == 1 else Path(source).stem) or "_"
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}#{seen[name]}"
        pairs.append(Pair(unique, reference, candidate or None, binding_axes(vary, with_modes=bool(candidate))))
    return tuple(pairs)
