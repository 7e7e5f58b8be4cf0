"""Bugs from PyTorch's own development, each replayed through the real command."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import cli, failures, results_of, run_script
from quant.nets import Net, quantized
from torch import nn

from opwright import catalog, quant, xla


def failing(run):
    return {(r["check"], r["cause"]) for r in run.results if r["status"] in ("fail", "error") and not r["expected"]}


def test_a_composite_operator_gets_every_check(tmp_path):
    run = cli("run", "normalize", "--depth", "quick", cwd=tmp_path)
    passed = {result["check"] for result in run.results if result["status"] == "pass"}
    assert run.code == 0 and {"values", "out", "vmap", "grad", "second_grad", "dynamic", "aliasing", "fake"} <= passed


MEANS = """
import torch

def _parts(x, dim=None, keepdim=False, dtype=None, mask=None):
    x = x if dtype is None else x.to(dtype)
    mask = torch.ones_like(x, dtype=torch.bool) if mask is None else mask.expand(x.shape)
    return x, mask, lambda t: t.sum(dim, keepdim=keepdim)

def by_multiplying(*args, **kwargs):
    x, mask, total = _parts(*args, **kwargs)
    return total(x * mask) / total(mask)

def true_excludes(*args, **kwargs):
    x, mask, total = _parts(*args, **kwargs)
    return total(x.where(~mask, 0)) / total(~mask)
"""


@pytest.mark.slow
def test_a_masked_mean_that_poisons_gradients_or_inverts_its_mask(tmp_path):
    (tmp_path / "means.py").write_text(MEANS)
    flags = ("--dtype", "float32,float64", "--no-shrink")
    run = cli("run", "masked.mean", "--impl", "means.py:by_multiplying", "--check", "values,grad", *flags, cwd=tmp_path)
    assert {
        ("values", "NaN where there should be none"),
        ("grad", "NaN where there should be none in the gradient of x"),
    } <= failing(run)
    run = cli("run", "masked.mean", "--impl", "means.py:true_excludes", "--check", "values", *flags, cwd=tmp_path)
    assert ("values", "wrong values") in failing(run)


def test_masked_mean_and_cov_are_green_and_an_old_numpy_only_skips(tmp_path):
    assert cli("run", "masked.mean", "cov", "--check", "values", "--depth", "quick", cwd=tmp_path).code == 0
    results = results_of(replace(catalog.load()["masked.mean"], requires="numpy>=99"))
    assert {result.status for result in results} == {"skipped"} and "numpy>=99" in results[0].message


MATMUL = """
import torch

class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x @ y

    @staticmethod
    def backward(ctx, grad):
        x, y = (each.detach().conj().requires_grad_() for each in ctx.saved_tensors)
        with torch.enable_grad():
            return torch.autograd.grad(x @ y, (x, y), grad)

def matmul(x, y, out=None):
    if x.dtype == torch.int16 and x.ndim == 1:
        raise RuntimeError("the vector kernel broke")
    result = Product.apply(x, y).mul(1)
    return result if out is None else out.resize_(result.shape).copy_(result)
"""


@pytest.mark.slow
def test_a_matmul_with_a_partial_dtype_a_silent_resize_and_a_wrong_complex_gradient(tmp_path):
    (tmp_path / "kernel.py").write_text(MATMUL)
    run = cli(
        "run",
        "matmul",
        "--impl",
        "kernel.py:matmul",
        "--check",
        "dtypes,out,grad",
        "--dtype",
        "float32,int16,complex128",
        cwd=tmp_path,
    )
    assert run.code == 1
    assert {("dtypes", "the dtype is partly supported"), ("out", "out= is resized without a warning")} <= failing(run)
    wrong = [result for result in run.results if (result["check"], result["status"]) == ("grad", "fail")]
    assert {result["dtype"] for result in wrong} == {"complex128"}
    script = run.folder / wrong[0]["repro"]
    assert run_script(script).returncode == 1
    (tmp_path / "kernel.py").write_text(MATMUL.replace(".conj()", ""))
    assert run_script(script).returncode == 0


class OwnNorm(nn.BatchNorm3d):
    """A pass that went by module types would miss this."""


def functional(module, x):
    return F.batch_norm(x, module.mean, module.var, None, module.mean)


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.BatchNorm1d(4), (5, 4)),
        (nn.BatchNorm1d(4, affine=False), (5, 4, 7)),
        (nn.BatchNorm2d(4), (5, 4, 7, 3)),
        (OwnNorm(4), (5, 4, 2, 7, 3)),
        (Net(functional, mean=nn.Buffer(torch.arange(4.0) / 4), var=nn.Buffer(torch.ones(4))), (5, 4, 7, 3)),
    ],
)
def test_batch_norm_of_any_rank_becomes_one_quantized_operator(norm, shape):
    _, calls = quantized(Net(lambda module, x: module.norm(x).relu(), norm=norm), *shape, at_least=30)
    assert calls == ["quantize", "quantized_batch_norm", "dequantize"]


def test_the_kit_catches_a_quantized_batch_norm_that_assumes_four_dimensions():
    def for_images(q, *rest, **options):
        as_images = q.reshape(-1, q.shape[1], *q.shape[-2:]) if q.ndim > 4 else q
        return quant.batch_norm(as_images, *rest, **options).reshape(q.shape)

    assert not failures(results_of("opwright.quant.batch_norm"))
    results = results_of("opwright.quant.batch_norm", impl=for_images)
    assert {"rank=5" in result.case for result in results if result.status == "fail"} == {True}


WITHOUT_THE_LOWERING = """
import torch
from opwright.xla._table import LOWERINGS
del LOWERINGS[torch.ops.aten.replication_pad3d.default]
"""


def test_replication_pad3d_on_xla_is_right_either_way_and_passes_only_when_lowered(tmp_path):
    (tmp_path / "without.py").write_text(WITHOUT_THE_LOWERING)
    flags = ("--backend", "opwright_xla", "--check", "values", "--depth", "quick", "--dtype", "float32", "--no-shrink")
    run = cli("run", "aten.replication_pad3d", *flags, "--import", "without.py", cwd=tmp_path)
    assert run.code == 1 and {result["status"] for result in run.results if not result["empty"]} == {"fallback"}
    assert "aten::replication_pad3d" in run.stdout

    xla.clear_metrics()
    results = results_of("aten.replication_pad3d", backend="opwright_xla", dtypes=["float32"])
    assert {(result.status, result.native) for result in results} == {("pass", True)}
    assert set(xla.counters()) == {"xla::replication_pad3d"}
    text = xla.hlo(lambda x: F.pad(x, (1, 2, 0, 1, 1, 0), "replicate"), torch.ones(1, 2, 3, 3, 3))
    assert "aten.replication_pad3d" in text and "f32[1,2,4,4,6]" in text and "concatenate(" in text
