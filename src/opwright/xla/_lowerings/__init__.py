"""The built-in lowerings, one file a family. Importing this fills the table."""

import importlib
import pkgutil

from opwright.xla._table import LOWERINGS

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

BUILT_IN = frozenset(LOWERINGS)
