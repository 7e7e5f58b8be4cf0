"""Which lines of a kernel's source have run.

A line has run if Triton compiled it, and if any operation that came of it has run. So a branch on a constant counts
though it leaves no operation, and a branch that no program took does not.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import triton
from triton.compiler.code_generator import CodeGenerator

from opwright.gpu.coverage import Coverage
from opwright.gpu.triton.ir import Module

_TRITONS_OWN = str(Path(triton.__file__).parent)


@dataclass
class SourceLines:
    """Those of one function in one compiled kernel. Each statement goes by its first line."""

    #: For each statement, the lines that are its own. Those of a branch or a loop end where its body starts.
    spans: dict[int, range]
    compiled: set[int] = field(default_factory=set)


Sources = dict[tuple[str, str], SourceLines]


def _spans(function: Any, offset: int) -> dict[int, range]:
    spans = {}
    for node in ast.walk(function.parse()):
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and not is_text and not isinstance(node, (ast.FunctionDef, ast.Pass)):
            body = getattr(node, "body", None)
            last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or node.lineno
            spans[node.lineno + offset] = range(node.lineno + offset, last + offset + 1)
    return spans


@contextmanager
def noting_lines() -> Iterator[Sources]:
    """Surrounds a compile."""
    sources: Sources = {}
    visit = CodeGenerator.visit

    def noting(generator: Any, node: Any) -> Any:
        # Triton makes statements of its own for the arguments' defaults.
        is_written = isinstance(node, ast.stmt) and hasattr(node, "lineno")
        if is_written and not generator.file_name.startswith(_TRITONS_OWN):
            key = generator.file_name, generator.jit_fn.__name__
            if key not in sources:
                sources[key] = SourceLines(_spans(generator.jit_fn, generator.begin_line))
            sources[key].compiled.add(node.lineno + generator.begin_line)
        return visit(generator, node)

    with patch.object(CodeGenerator, "visit", noting):
        yield sources


def report_lines(coverage: Coverage, module: Module, sources: Sources) -> None:
    blocks = [block for op in module.operations for region in op.regions for block in region]
    places = {op.place[:2] for block in blocks for op in block.operations}
    ran = {op.place[:2] for block in blocks if block.has_run for op in block.operations}
    for (file, name), source in sources.items():
        lines = [
            first
            for first, span in source.spans.items()
            if first in source.compiled
            and (any((file, line) in ran for line in span) or not any((file, line) in places for line in span))
        ]
        coverage.lines(file, name, source.spans, lines)
