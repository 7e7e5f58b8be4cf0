import torch.nn.functional as F
from swiglu import swiglu

from opwright import FLOATS, call, opinfo


@opinfo(swiglu, reference=lambda gate, up: F.silu(gate) * up)
def test_swiglu(draw):
    gate = draw.tensor("gate", dtypes=FLOATS)
    return call(gate, draw.tensor("up", gate.shape))
