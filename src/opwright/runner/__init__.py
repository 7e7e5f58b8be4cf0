"""Planning, workers, batching, shrinking and expectations.

The parent process only routes and stores results, and imports no torch. `session` and what it imports run in workers.
"""

__all__: list[str] = []
