"""Right kernels in a GPU kernel's style, with their own derivatives. None may fail, and most cases pass."""

import pytest
from helpers import failures, results_of, statuses
from judge.styles import elementwise, images, normalisations, products, reductions, softmaxes

KERNELS = {
    "softmax": softmaxes.softmax,
    "log_softmax": softmaxes.log_softmax,
    "logsumexp": softmaxes.logsumexp,
    "cross_entropy": softmaxes.cross_entropy,
    "scaled_dot_product_attention": softmaxes.attention,
    "layer_norm": normalisations.layer_norm,
    "rms_norm": normalisations.rms_norm,
    "group_norm": normalisations.group_norm,
    "batch_norm": normalisations.batch_norm,
    "var": reductions.var,
    "cumsum": reductions.cumsum,
    "linalg.vector_norm": reductions.vector_norm,
    "cosine_similarity": reductions.cosine_similarity,
    "addmm": products.addmm,
    "conv2d": products.conv2d,
    "avg_pool2d": images.avg_pool2d,
    "interpolate": images.interpolate,
    "gelu": elementwise.gelu,
    "silu": elementwise.silu,
    "softplus": elementwise.softplus,
    "digamma": elementwise.digamma,
}
CHECKS = "values,layout,grad,forward_grad,second_grad"


def assert_accepted(results):
    assert not failures(results), failures(results)[0]
    for check in ("values", "layout", "grad"):
        counts = statuses(result for result in results if result.check == check and not result.inputs.empty)
        assert counts["pass"] > 2 * counts["inconclusive"], (check, counts)
    counts = statuses(results)
    assert counts["pass"] > 10 * counts["inconclusive"], counts


@pytest.mark.parametrize("op", KERNELS)
def test_a_kernel_in_another_style_is_accepted(op):
    assert_accepted(results_of(op, CHECKS, impl=KERNELS[op]))


@pytest.mark.slow
@pytest.mark.parametrize("op", KERNELS)
def test_a_kernel_in_another_style_is_accepted_on_other_seeds(op):
    assert_accepted([result for seed in range(1, 6) for result in results_of(op, CHECKS, impl=KERNELS[op], seed=seed)])
