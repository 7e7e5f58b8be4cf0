"""The built-in lowerings, one file a family. Importing this fills the table."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from opwright._torch import compilers
from opwright.xla._table import LOWERINGS, register_newly_defined

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

BUILT_IN = frozenset(LOWERINGS)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """An operator that has a lowering, or once had, is kept whole, so that it is counted under its own name."""
    register_newly_defined()
    return {op: rule for op, rule in compilers.decompositions().items() if op not in LOWERINGS and op not in BUILT_IN}
