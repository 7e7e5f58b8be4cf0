"""Where cases come from: operators, pairs of a reference and a candidate, or generated programs.

Each folder has a `source.py` for the parent process, which imports no torch, and a `loaded.py` for workers.
"""

__all__: list[str] = []
