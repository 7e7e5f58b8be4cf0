"""PTX, NVIDIA's assembly language, on NumPy arrays with one element for each lane.

Each instruction that only computes is defined once, and `instructions.py` finds it by its name. `machine.py` runs
a sequence of them, and leaves memory to its caller.
"""

__all__: list[str] = []
