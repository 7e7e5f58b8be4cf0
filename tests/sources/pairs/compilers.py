"""Models, and torch.compile backends that are wrong only on a whole program."""

import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo import register_backend
from torch._dynamo.backends.common import aot_autograd

aten = torch.ops.aten


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(40, 48), nn.Linear(48, 40), nn.LayerNorm(40)

    def forward(self, x):
        hidden = nn.functional.gelu(self.up(x))
        return self.norm(x + self.down(hidden))


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(Block(), Block(), Block())


def get_inputs():
    return [torch.randn(5, 40)]


def _registered(rewrite):
    def compile_graph(module, _):
        for node in list(module.graph.nodes):
            rewrite(node)
        module.recompile()
        return make_boxed_func(module)

    register_backend(aot_autograd(fw_compiler=compile_graph), name=rewrite.__name__)


@_registered
def two_fusions(node):
    if node.target is aten.gelu.default and node.args[0].target is aten.addmm.default:
        node.kwargs = {"approximate": "tanh"}
    if node.target is aten.native_layer_norm.default and node.args[0].target is aten.add.Tensor:
        node.update_arg(4, 1e-3)


@_registered
def drops_clones(node):
    if node.target is aten.clone.default:
        node.replace_all_uses_with(node.args[0])


@register_backend
def two_rows(module, inputs):
    """Once sizes are symbolic, it reads only two rows."""
    if any(isinstance(each, torch.SymInt) for each in inputs):
        return lambda *arguments: module(*(each[:2] if torch.is_tensor(each) else each for each in arguments))
    return module


@register_backend
def unguarded(module, _):
    """It saves its input for the backward pass where autograd cannot see that it has changed."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.data
            return x * x

        @staticmethod
        def backward(ctx, cotangent):
            return 2 * ctx.x * cotangent

    return lambda x: (Square.apply(x),)
