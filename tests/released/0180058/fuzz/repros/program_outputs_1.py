'program on compile:doubles_sums, torch 2.13.0+cpu: wrong values in output 0'
import sys
import torch
sys.path.insert(0, '/tmp/release')
import compiler as plugin0
x0 = torch.full([1], torch.nan).as_strided([1, 1, 1, 1], [8, 4, 2, 1], 0).copy_(torch.tensor([[[[1.0]]]]))
x1 = torch.tensor([[[1.0]]])
def f(x0, x1):
    aten = torch.ops.aten
    t0 = aten.add.Tensor(x0, x1)
    return (t0,)
def observed(x0, x1):
    torch.manual_seed(0)
    with torch.no_grad():
        out = f(x0, x1)
    return (*out, x0, x1)
f = torch.compile(f, backend='doubles_sums', fullgraph=True, dynamic=False)
out = observed(x0, x1)
actual = out[0].detach().to('cpu', torch.float64)
expected = torch.tensor([[[[2.0]]]], dtype=torch.float64)
print("expected", expected, "\nactual  ", actual)
allowed = torch.tensor([[[[1.47e-06]]]], dtype=torch.float64)
right = (actual == expected) | (actual.isnan() & expected.isnan()) | ((actual - expected).abs() <= allowed)
sys.exit(0 if right.all() else 1)
