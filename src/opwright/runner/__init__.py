"""The parent process. It schedules cases on workers and stores their results, and never imports torch."""

__all__: list[str] = []
