"""Running on a Dask cluster. Dask only carries requests: each of its workers keeps a host, which keeps ours."""

__all__: list[str] = []
