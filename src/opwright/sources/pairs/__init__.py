"""Candidates and their references, for `verify`."""

__all__: list[str] = []
