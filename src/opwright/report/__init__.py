"""Renderers. They read stored results only, and import no torch."""

__all__: list[str] = []
