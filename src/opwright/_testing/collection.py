"""Which of a test module's names become suites."""

import ast
import warnings

import pytest

from opwright._testing.api import Suite, suite
from opwright._testing.items import SuiteCollector
from opwright.core.opinfo import OpInfo


def _warn_if_forgotten(collector: pytest.Collector, name: str) -> None:
    """What is neither collected nor used would go untested in silence."""
    nodes = ast.walk(ast.parse(collector.path.read_bytes()))
    if not any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) for node in nodes):
        message = f"opwright does not collect {name!r}. To have it tested, call it 'test_{name}'"
        warnings.warn_explicit(message, pytest.PytestCollectionWarning, str(collector.path), 1)


def collector_for(parent: pytest.Module | pytest.Class, name: str, value: object) -> SuiteCollector | None:
    ops = value if isinstance(value, (list, tuple)) else [value]
    declares = bool(ops) and all(isinstance(op, OpInfo) for op in ops)
    if parent.funcnamefilter(name):
        wanted = suite(*ops) if declares else value
        return SuiteCollector.from_parent(parent, name=name, suite=wanted) if isinstance(wanted, Suite) else None
    if isinstance(value, Suite) or declares:
        _warn_if_forgotten(parent, name)
    return None
