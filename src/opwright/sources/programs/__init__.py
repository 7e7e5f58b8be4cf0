"""Generated programs, for `fuzz`."""

__all__: list[str] = []
