import torch._dynamo  # noqa: F401
