"""Known failures as data: reading them, applying them to results, and writing new ones."""

__all__: list[str] = []
