"""Finding the first layer in which a candidate differs from its reference. docs/layers.md explains the method."""

__all__: list[str] = []
