"""What `torch.compile` loads when it is given the backend's name. Importing `opwright.xla` does not load it."""

from opwright._torch.compilers import capture_recurrent_layers
from opwright.xla._backend import compile_graph

__all__ = ["compile_graph"]

# Otherwise Dynamo leaves them to eager PyTorch, and no backend hears of it.
capture_recurrent_layers()
