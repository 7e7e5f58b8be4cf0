"""Running a program on a backend: its source, batching, and the evidence of where it ran."""

__all__: list[str] = []
