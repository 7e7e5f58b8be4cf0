"""Small frozen data and protocols. Importing these loads no torch."""

__all__: list[str] = []
