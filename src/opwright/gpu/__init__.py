"""The simulated GPU. It imports nothing of the kit, and reports only by raising what `faults.py` defines.

A front end such as `triton/` runs a launch, and makes its accesses through `checked_memory.py`. Each becomes one
`Access`, which every file under `checkers/` reads.
"""

__all__: list[str] = []
