class QuantizationError(ValueError):
    """A model, a batch or a file that cannot be used. The message says why."""
