"""Declared operators, for `run`."""

__all__: list[str] = []
