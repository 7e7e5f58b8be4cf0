"""Worker processes on this machine."""

__all__: list[str] = []
