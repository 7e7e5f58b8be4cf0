"""Running Triton kernels with no GPU, and checking every access that they make.

Triton's own front end types the arguments and compiles a kernel to its IR, so what a GPU would refuse is refused here.
`simulator.py` then runs that IR on NumPy arrays, many programs at a time.
"""

__all__: list[str] = []
