"""Activations and a special function. Each derivative is computed again from the input."""

import math

import torch
from judge.styles.tiles import exp, load, log, require_floats


class Elementwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, value, slope):
        ctx.slope = slope
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return value(load(x)).to(x.dtype)

    @staticmethod
    def backward(ctx, seed):
        return (load(seed) * ctx.slope(load(ctx.saved_tensors[0]))).to(seed.dtype), None, None

    @staticmethod
    def jvp(ctx, tangent, *_):
        return Elementwise.backward(ctx, tangent)[0]


def launch(x, value, slope):
    require_floats(x)
    return Elementwise.apply(x, value, slope)


def sigmoid(x):
    """The exponential never overflows, which would make a second derivative NaN."""
    small = exp(torch.where(x < 0, x, -x))
    return torch.where(x < 0, small, 1) * (1 + small).reciprocal()


def silu(x):
    def slope(x):
        gate = sigmoid(x)
        return gate * (1 + x * (1 - gate))

    return launch(x, lambda x: x * sigmoid(x), slope)


def normal_cdf(x):
    return 0.5 + 0.5 * torch.erf(x * math.sqrt(0.5))


def gelu(x, approximate="none"):
    linear = math.sqrt(8 / math.pi)
    cubic = linear * 0.044715

    def gate(x):
        return sigmoid(x * (linear + cubic * x * x))

    if approximate == "tanh":
        return launch(
            x, lambda x: x * gate(x), lambda x: (g := gate(x)) + x * g * (1 - g) * (linear + 3 * cubic * x * x)
        )
    return launch(x, lambda x: x * normal_cdf(x), lambda x: normal_cdf(x) + x * exp(-0.5 * x * x) * math.tau**-0.5)


def softplus(x, beta=1.0, threshold=20.0):
    def value(x):
        z = x * beta
        return torch.where(z > threshold, x, (z.clamp(min=0) + torch.log1p(exp(-z.abs()))) * (1 / beta))

    return launch(x, value, lambda x: torch.where(x * beta > threshold, 1, sigmoid(x * beta)))


#: B(2k) / 2k, for the asymptotic series, from the last term to the first.
_BERNOULLI = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def digamma(x):
    """With no branches: a reflection, ten steps of the recurrence, and the series. Its derivatives are autograd's."""
    require_floats(x)
    wide = load(x)
    reflected = wide < 0
    z = torch.where(reflected, 1 - wide, wide)
    steps = sum((z + k).reciprocal() for k in reversed(range(10)))
    inverse, series = (z + 10).reciprocal(), 0
    for coefficient in _BERNOULLI:
        series = (series + coefficient) * (inverse * inverse)
    out = log(z + 10) - 0.5 * inverse - series - steps
    turn = torch.where(reflected, wide - wide.round(), 0.25)
    mirrored = torch.where(turn == 0, math.nan, out - math.pi * torch.cos(math.pi * turn) / torch.sin(math.pi * turn))
    return torch.where(reflected, mirrored, torch.where(wide == 0, -wide.reciprocal(), out)).to(x.dtype)
