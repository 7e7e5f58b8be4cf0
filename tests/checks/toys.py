"""Small operators for the checks to work on, and the two assertions that most of their tests make."""

import torch
from helpers import failures, first_failure, results_of

from opwright import Domain, OpInfo, call, pointwise

TAME = Domain(finite=True, moderate=True)
FLOATS = (torch.float32, torch.float64)


def one_tensor(draw):
    return call(draw.tensor("x", dtypes=FLOATS, domain=TAME, max_size=1100))


def one_matrix(draw):
    return call(draw.tensor("x", dtypes=FLOATS, domain=TAME, rank=2, nonempty=True, max_size=300))


def two_tensors(draw):
    x = draw.tensor("x", dtypes=FLOATS, domain=TAME, max_size=300)
    return call(x, draw.tensor("y", x.shape, domain=TAME))


def tensor_and_dim(draw):
    x = draw.tensor("x", dtypes=FLOATS, domain=TAME, rank=(1, 3), max_size=300)
    return call(x, draw.dim("dim", of=x))


SIN = OpInfo(torch.sin, one_tensor, judge=pointwise)


def sine(x):
    """Right, and not a mere call to the operator that it stands in for."""
    return 2 * torch.sin(x / 2) * torch.cos(x / 2)


def caught(op, check, words, *, status="fail", **options):
    result = first_failure(op, check, **{"depth": "standard", **options})
    assert result is not None, "the fault was missed"
    assert result.status == status and words in result.message, result
    return result


def passes(op, check, **options):
    results = results_of(op, check, **options)
    assert not failures(results), failures(results)[0]
    assert any(result.status == "pass" and not result.inputs.empty for result in results), results
    return results
