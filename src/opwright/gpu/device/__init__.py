"""What code for CUDA is told of its GPU."""

__all__: list[str] = []
