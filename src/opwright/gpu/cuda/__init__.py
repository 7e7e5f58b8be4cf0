"""CUDA C++ on the simulated GPU.

`building/` splits each file. nvcc compiles its device code to PTX, and a C++ compiler its host code, in which a launch
or a call of CUDA's runtime comes back to Python. `running/` runs that PTX in NumPy, a group of blocks at a time.
"""

__all__: list[str] = []
