"""Running PTX for all the threads of some blocks in step. Each value has the shape [blocks, z, y, x], or broadcasts."""

__all__: list[str] = []
