import warnings

import pytest
import torch
from checks.toys import SIN, caught, passes, sine, tensor_and_dim
from helpers import failures, results_of, statuses

from opwright import OpInfo


def resize(out, answer, warn=lambda out: out.numel() > 0):
    if out.shape != answer.shape:
        if warn(out):
            warnings.warn("out= was resized", stacklevel=1)
        out.resize_(answer.shape)


def check_dtype(out, answer):
    if not torch.can_cast(answer.dtype, out.dtype):
        raise RuntimeError("out= cannot hold the result")


def kernel(*, check_dtype=check_dtype, resize=resize, store=torch.Tensor.copy_):
    """Right, until one of its steps is replaced."""

    def sin(x, out=None):
        answer = sine(x)
        if out is None:
            return answer
        check_dtype(out, answer)
        resize(out, answer)
        return store(out, answer)

    return sin


def store_densely(out, answer):
    out.as_strided([out.numel()], [1]).copy_(answer.flatten())
    return out


def store_at_the_start(out, answer):
    out.as_strided(out.shape, out.stride(), 0).copy_(answer)
    return out


def store_one_too_many(out, answer):
    if out.storage_offset() and out.is_contiguous():
        out.as_strided([out.numel() + 1], [1]).zero_()
    return out.copy_(answer)


def always_warn(out, answer):
    warnings.warn("out= was resized", stacklevel=1)
    resize(out, answer)


FAULTS = {
    "never written": (kernel(store=lambda out, answer: answer), "contiguous", "with out="),
    "accumulated into": (kernel(store=torch.Tensor.add_), "contiguous", "NaN where there should be none"),
    "strides ignored": (kernel(store=store_densely), "transposed|stepped|sliced|channels_last", "with out="),
    "offset ignored": (kernel(store=store_at_the_start), "offset|sliced", "with out="),
    "overrun": (kernel(store=store_one_too_many), "offset", "memory outside out= is written to"),
    "restrided": (
        kernel(store=lambda out, answer: out.set_(answer.contiguous())),
        "transposed|stepped",
        "other strides",
    ),
    "rebound": (kernel(store=lambda out, answer: out.set_(answer.contiguous())), "offset", "other memory"),
    "copy returned": (kernel(store=lambda out, answer: out.copy_(answer).clone()), "*", "does not return its out="),
    "silent resize": (kernel(resize=lambda *both: resize(*both, lambda _: False)), "wrong_shape", "without a warning"),
    "noisy resize": (kernel(resize=lambda *both: resize(*both, lambda _: True)), "empty", "warns of resizing a valid"),
    "needless warning": (kernel(resize=always_warn), "contiguous", "warns of resizing a valid"),
    "unsafe dtype": (kernel(check_dtype=lambda *_: None), "unsafe_dtype", "cannot hold the result is accepted"),
}


def test_a_right_kernel_passes_in_every_way():
    ways = {result.case.rpartition("via=")[2] for result in passes(SIN, "out", impl=kernel(), depth="standard")}
    assert ways >= {"transposed", "stepped", "offset", "channels_last", "empty", "wrong_shape", "unsafe_dtype"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_one_step(fault):
    broken, ways, words = FAULTS[fault]
    caught(SIN, "out", words, impl=broken, where=f"via={ways}")


def test_an_empty_out_must_be_resized():
    caught(SIN, "out", "RuntimeError", status="error", impl=kernel(resize=lambda *_: None), where="via=empty")


def test_a_second_output_that_is_never_written():
    def cummax(x, dim, out=None):
        values, indices = (-x).cummin(dim)
        return (-values if out is None else torch.neg(values, out=out[0])), indices

    op = OpInfo(torch.cummax, tensor_and_dim)
    caught(op, "out", "in indices with out=", impl=cummax, where="via=contiguous")


def test_a_kernel_may_accept_a_dtype_that_eager_accepts():
    def cumsum(x, dim, out=None):
        answer = torch.from_numpy(x.numpy(force=True).cumsum(dim))
        return answer if out is None else out.copy_(answer)

    assert not failures(results_of(OpInfo(torch.cumsum, tensor_and_dim), "out", impl=cumsum, where="via=unsafe_dtype"))


def test_a_kernel_without_out_is_skipped():
    assert set(statuses(results_of(SIN, "out", impl=sine))) == {"skipped"}


def test_an_overload_with_a_result_that_is_not_wanted_raises_no_false_alarm():
    results = results_of("aten.native_layer_norm_backward", "out", depth="standard")
    assert "pass" in statuses(results) and "error" not in statuses(results)
