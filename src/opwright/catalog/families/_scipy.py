"""`scipy.special`, which takes a third of a second to import, so it is not until a reference calls it."""

import importlib
from collections.abc import Callable
from typing import Any


class _Special:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(importlib.import_module("scipy.special"), name)(*args, **kwargs)


special = _Special()
