"""Quoting functions in repro scripts."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any


def quoted(*functions: Callable[..., Any] | CodeType) -> str:
    """Their source without annotations, which name things that a script lacks. It is empty if there is no source."""
    try:
        tree = ast.parse("\n".join(textwrap.dedent(inspect.getsource(each)) for each in functions))
    except (OSError, TypeError, SyntaxError):
        return ""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree) + "\n"
