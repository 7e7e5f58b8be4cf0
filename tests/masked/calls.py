import torch

from opwright import masked

NAN, INF = float("nan"), float("inf")
DIFFERENTIABLE = (
    "sum", "prod", "mean", "var", "std", "amax", "amin", "median", "norm", "logsumexp", "cumsum", "cumprod",
    "softmax", "log_softmax", "softmin", "normalize",
)  # fmt: skip
ALONG_DIMS = (*DIFFERENTIABLE, "argmax", "argmin", "count", "any", "all")


def run(name, x, dim=-1, library=masked, **options):
    order = {"ord": 2.0} if name in ("norm", "normalize") else {}
    return getattr(library, name)(x, dim=dim, **{**order, **options})


def flags(text):
    """A mask from rows like "TTF FFF"."""
    return torch.tensor([[letter == "T" for letter in row] for row in text.split()]).squeeze(0)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
