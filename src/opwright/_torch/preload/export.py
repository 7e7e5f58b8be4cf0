import importlib
from contextlib import suppress

import torch.export

# The first export of each fresh worker would load these and list ATen's composites, which takes longer than the rest.
for name in (
    "torch.export._trace",
    "torch.export._unlift",
    "torch._export.passes.replace_autocast_with_hop_pass",
    "torch._export.passes.replace_set_grad_with_hop_pass",
    "torch._functorch._aot_autograd.subclass_parametrization",
    "torch._inductor.compiler_bisector",
    "torch._inductor.fx_passes.dedupe_symint_uses",
    "torch._subclasses.schema_check_mode",
    "torch.fx.experimental.validator",
):
    with suppress(ImportError):
        importlib.import_module(name)
torch.export.default_decompositions()
