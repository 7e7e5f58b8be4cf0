"""A CUDA device in software. Its tensors have CUDA's dispatch key and the host's memory.

csrc/ has the allocator and the dispatch, and `installing.py` puts them and every patch in place. ATen's operators on
it are the CPU's kernels. It may be installed in the middle of any import of torch, so it does not use `_torch`.
"""

__all__: list[str] = []
