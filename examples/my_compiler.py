"""Two torch.compile backends that drop a needless relu. `dropping` is wrong, and `dropping_mended` is right."""

from functools import partial

import torch
from functorch.compile import make_boxed_func
from torch._dynamo import register_backend
from torch._dynamo.backends.common import aot_autograd

_NEVER_NEGATIVE = (torch.ops.aten.relu.default, torch.ops.aten.abs.default)


def drop_redundant_relu(module, _, *, keeps_sign):
    """relu does nothing to a value that cannot be negative."""

    def is_never_negative(node):
        return node.target in _NEVER_NEGATIVE or (node.target in keeps_sign and is_never_negative(node.args[0]))

    for node in module.graph.nodes:
        if node.target is torch.ops.aten.relu.default and is_never_negative(node.args[0]):
            node.target = torch.ops.aten.clone.default
    module.recompile()
    return make_boxed_func(module)


_SAFE = (torch.ops.aten.view.default, torch.ops.aten.t.default)
# The fault: a sum or a product with another value can be negative.
_UNSAFE = (*_SAFE, torch.ops.aten.add.Tensor, torch.ops.aten.sub.Tensor, torch.ops.aten.mul.Tensor)
register_backend(aot_autograd(fw_compiler=partial(drop_redundant_relu, keeps_sign=_UNSAFE)), name="dropping")
register_backend(aot_autograd(fw_compiler=partial(drop_redundant_relu, keeps_sign=_SAFE)), name="dropping_mended")
