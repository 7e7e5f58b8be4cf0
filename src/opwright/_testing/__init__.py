"""Running checks from Python: `opwright.check`, `opwright.suite` and the pytest items made from suites."""

import sys

from opwright.core.errors import NOT_ON_WINDOWS, UsageError

__all__: list[str] = []

# The modules below would fail with an ImportError that names no cause.
if sys.platform == "win32":
    raise UsageError(NOT_ON_WINDOWS)
