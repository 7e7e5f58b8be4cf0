"""Draws, values and layouts: from a declaration to cases, and from a case to tensors."""

__all__: list[str] = []
