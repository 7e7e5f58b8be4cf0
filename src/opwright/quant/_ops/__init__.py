"""The `opwright::` operators, on plain uint8 and int8 tensors. Importing this registers them."""

from opwright.quant._ops import attention, batch_norm, elementwise, pooling, products, row_linear

__all__ = ["attention", "batch_norm", "elementwise", "pooling", "products", "row_linear"]
