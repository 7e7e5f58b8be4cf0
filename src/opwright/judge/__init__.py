"""Do these two answers agree? No operator has a tolerance of its own."""

__all__: list[str] = []
