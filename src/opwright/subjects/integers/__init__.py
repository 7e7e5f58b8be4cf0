"""The structure of an example's integers: offsets, lengths, indices and page tables, and others like them."""

__all__: list[str] = []
