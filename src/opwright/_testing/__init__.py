"""Running checks from Python: `opwright.check`, `opwright.suite` and the pytest items made from suites."""

__all__: list[str] = []
