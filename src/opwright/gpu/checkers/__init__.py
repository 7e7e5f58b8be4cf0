"""What can be wrong with a kernel's use of memory, one kind to a file."""

__all__: list[str] = []
