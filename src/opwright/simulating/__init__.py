"""`opwright simulate`: running any program, such as a library's tests, on the simulated GPU.

`command.py` starts it with `site/` on its path. Each Python process that it leads to then gets the device as it imports
torch, and notes what ran in a folder from which `summary.py` prints.
"""

__all__: list[str] = []
