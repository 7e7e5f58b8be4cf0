import pytest
import torch
from checks.toys import TAME, caught, one_tensor, passes, tensor_and_dim, two_tensors
from helpers import results_of, statuses

from opwright import OpInfo, call, shaped


def indexed(draw):
    x = draw.tensor("x", rank=1, nonempty=True, domain=TAME)
    return call(x, draw.index("index", [3], below=x.numel))


def with_mode(draw):
    return call(draw.tensor("x", domain=TAME), approximate=draw.choice("approximate", ["none", "tanh"]))


def gelu(x, approximate):
    inner = (0.7978845608028654 * (x + 0.044715 * x**3)).tanh() if approximate == "tanh" else (x * 0.5**0.5).erf()
    return x * (1 + inner) / 2


SUM = OpInfo(torch.sum, tensor_and_dim)
LAX_KERNELS = {
    "dim out of range": (SUM, lambda x, dim: x.nansum(dim % x.ndim)),
    "index out of range": (OpInfo(torch.take, indexed), lambda x, index: x[index.clamp(max=len(x) - 1)]),
    "mismatched shape": (
        OpInfo(torch.add, two_tensors),
        lambda x, y: x - -y.flatten()[: x.numel()].view(x.shape),
    ),
    "unknown option": (OpInfo(torch.nn.functional.gelu, with_mode), gelu),
    "a matrix": (
        OpInfo(
            torch.dot,
            lambda draw: call(*[draw.tensor("x", rank=1)] * 2),
            invalid={"a matrix": call(*[shaped(2, 2)] * 2)},
        ),
        lambda x, y: (x * y).sum(),
    ),
}


@pytest.mark.parametrize("way", LAX_KERNELS)
def test_a_kernel_that_answers_an_invalid_call(way):
    op, kernel = LAX_KERNELS[way]
    caught(op, "errors", f"an invalid call does not raise ({way})", impl=kernel)
    passes(op, "errors")


def test_any_exception_will_do():
    def kernel(x, dim):
        assert -x.ndim <= dim < x.ndim
        return x.nansum(dim)

    passes(SUM, "errors", impl=kernel)


def test_an_operator_that_accepts_its_own_invalid_call():
    op = OpInfo(torch.sin, one_tensor, invalid={"a matrix": call(shaped(2, 2))})
    caught(op, "errors", "an invalid call does not raise")


def test_a_call_that_eager_accepts_is_not_invalid():
    op = OpInfo(lambda x, y: x.sum() + y.sum(), two_tensors)
    assert results_of(op, "errors") == results_of(op, "errors", impl=lambda x, y: y.sum() + x.sum()) == []


def test_a_kernel_that_refuses_everything_earns_no_pass():
    def kernel(x, dim):
        raise RuntimeError("broken")

    assert set(statuses(results_of(SUM, "errors", impl=kernel))) == {"skipped"}
