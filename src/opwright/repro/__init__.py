"""Explaining a failure: its smallest input, a standalone script, and a few lines for people."""

__all__: list[str] = []
