import torch.fx.experimental.symbolic_shapes  # noqa: F401
