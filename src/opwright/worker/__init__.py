"""What runs in a worker process: a loop, and one small handler for each type of request.

The parent imports `messages` and `loop`, so those two must not import torch.
"""

__all__: list[str] = []
