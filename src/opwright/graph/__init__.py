"""A program as one list of ATen calls: recording it, and running it again in float64."""

__all__: list[str] = []
