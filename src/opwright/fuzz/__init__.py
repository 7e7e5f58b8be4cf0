"""Generating programs from the catalog's declarations. Everything after that is the pipeline that models go through."""

__all__: list[str] = []
