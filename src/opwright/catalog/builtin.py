"""Every family in `families/`, gathered."""

import importlib
import pkgutil

from opwright.catalog import declared_in, families

_NAMES = [module.name for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}.")]
OPS = [op for name in _NAMES for op in declared_in(importlib.import_module(name))]
