"""Getting the code under test to a worker: Python objects, users' files, and Dask clusters."""

__all__: list[str] = []
