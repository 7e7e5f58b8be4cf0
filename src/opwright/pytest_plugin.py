"""The pytest plugin. pytest loads it wherever opwright is installed, so it imports nothing until needed."""

from typing import Any

__all__: list[str] = []


def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> Any:
    first = obj[0] if type(obj) in (list, tuple) and obj else obj  # type: ignore[index]
    if type(first).__module__ not in ("opwright.core.opinfo", "opwright._testing.api"):
        return None
    from opwright._testing.collection import collector_for

    return collector_for(collector, name, obj)
