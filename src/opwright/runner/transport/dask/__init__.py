"""Running on a Dask cluster.

Dask only carries requests. Each Dask worker starts a helper process, which runs opwright's workers on that machine.
"""

__all__: list[str] = []
