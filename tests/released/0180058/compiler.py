import torch
from torch._dynamo import register_backend


@register_backend
def doubles_sums(module, _):
    """Wrong wherever a program adds."""
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.add.Tensor:
            node.kwargs = {**node.kwargs, "alpha": 2}
    module.recompile()
    return module
