"""Plants a wrong pattern and a wrong lowering in Inductor."""

import torch
from torch._inductor import lowering
from torch._inductor.fx_passes.post_grad import pass_patterns
from torch._inductor.pattern_matcher import Arg, CallFunction, register_graph_pattern

aten = torch.ops.aten


@register_graph_pattern(
    CallFunction(aten.tanh.default, CallFunction(aten.cos.default, Arg())), pass_dict=pass_patterns[1]
)
def forget_the_cosine(match, x):
    match.output_node().update_arg(0, x)


lowering.lowerings[aten.sinh.default] = lowering.lowerings[aten.cosh.default]
