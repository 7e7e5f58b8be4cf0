"""The XLA device: tensors that hold JAX arrays, and calls that are recorded until their results are needed."""
