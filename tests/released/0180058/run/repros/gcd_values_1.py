'gcd, torch 2.13.0+cpu: wrong values'
import sys
import torch
op = torch.gcd
x = torch.tensor(-32768, dtype=torch.int16)
y = torch.tensor(32767, dtype=torch.int16)
def f(x, y):
    return (op(x, y),)
out = f(x, y)
actual = out[0].detach().to('cpu', torch.int64)
expected = torch.tensor(1, dtype=torch.int64)
print("expected", expected, "\nactual  ", actual)
right = (actual == expected)
sys.exit(0 if right.all() else 1)
