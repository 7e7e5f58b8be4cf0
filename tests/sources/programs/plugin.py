"""A custom operator, and a compiler that is wrong on two calls of it."""

import torch
from functorch.compile import make_boxed_func
from torch._dynamo import register_backend
from torch._dynamo.backends.common import aot_autograd

from opwright import call, opinfo


@torch.library.custom_op("fuzzed::shift", mutates_args=())
def shift(x: torch.Tensor, by: int) -> torch.Tensor:
    return (x + by).contiguous()


shift.register_fake(lambda x, by: x.new_empty(x.shape))


@opinfo(shift)
def shift_inputs(draw):
    return call(draw.tensor("x"), draw.choice("by", (1, 2)))


def merge(module, _):
    """Of two shifts in a row, it drops the first."""
    for node in module.graph.nodes:
        if node.target is torch.ops.fuzzed.shift.default and node.args[0].target is node.target:
            node.update_arg(0, node.args[0].args[0])
    module.recompile()
    return make_boxed_func(module)


register_backend(aot_autograd(fw_compiler=merge), name="merging")
