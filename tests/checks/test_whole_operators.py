"""Right operators under every check at once, however little they declare or support."""

import numpy as np
import torch
from checks.toys import SIN, caught, two_tensors
from helpers import failures, results_of

from opwright import OpInfo
from opwright.checks import CHECKS


def checks_that_pass(op, **options):
    results = results_of(op, "all", **options)
    assert not failures(results), failures(results)[0]
    return {result.check for result in results if result.status == "pass" and not result.inputs.empty}


def test_a_right_operator_passes_every_check():
    op = OpInfo(torch.mul, two_tensors, numpy=np.multiply)
    # Autocast leaves a product of elements alone, so that check has nothing to judge.
    assert checks_that_pass(op) == set(CHECKS) - {"autocast"}


def test_a_forward_only_numpy_kernel_is_never_red():
    def kernel(x):
        return torch.as_tensor(np.sin(x.resolve_neg().numpy()))

    assert checks_that_pass(SIN, impl=kernel) >= {"values", "layout", "dtypes", "aliasing"}


def test_a_forward_only_numpy_function_is_never_red():
    def kernel(x):
        return torch.as_tensor(np.sin(x.numpy(force=True)))

    op = OpInfo(kernel, examples=[torch.linspace(-1, 1, 6).view(2, 3)], reference=torch.sin)
    assert checks_that_pass(op) >= {"values", "layout", "dtypes", "aliasing"}


def scale_rows(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def reference(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


EXAMPLES = [(torch.linspace(-2, 3, 32).view(4, 8), torch.linspace(1, 2, 8))]


def test_a_function_a_reference_and_examples_are_enough():
    passed = checks_that_pass(OpInfo(scale_rows, examples=EXAMPLES, reference=reference))
    assert passed == set(CHECKS) - {"out", "variants"}


def test_examples_are_varied_until_a_fault_that_they_miss_shows():
    def whole_blocks_only(x, weight):
        body = x[..., : max(8, x.shape[-1] // 8 * 8)]
        return x * torch.rsqrt(body.square().sum(-1, keepdim=True) / x.shape[-1] + 1e-6) * weight

    result = caught(OpInfo(whole_blocks_only, examples=EXAMPLES, reference=reference), "values", "wrong values")
    assert "resize=8" in result.case
