"""The fused kernels on every instruction set that this CPU has. .ci/sanitizers runs this folder too."""

import math
import multiprocessing
import sys
import threading
import warnings
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from masked.calls import INF, NAN, run, same
from native.switches import each_set, on, threads
from torch.testing import assert_close

from opwright import kernels, masked
from opwright.kernels import _native

FUSED = ("sum", "mean", "var", "std", "amax", "amin", "norm", "logsumexp", "softmax", "log_softmax", "normalize")
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def with_gradient(name, x, dims, **options):
    x = x.detach().requires_grad_()
    out = run(name, x, dims, **options)
    cotangent = torch.randint(-8, 9, out.shape, generator=torch.manual_seed(1)).to(out.dtype)
    return out.detach(), torch.autograd.grad(out, x, cotangent)[0]


@st.composite
def strided(draw, shape, dtype):
    order, step = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, 2]))
    whole = torch.randn([*(shape[dim] for dim in order), step], generator=torch.manual_seed(draw(st.integers(0, 9))))
    whole = whole > draw(st.sampled_from([0, -1, 1.5])) if dtype == torch.bool else whole.to(dtype)
    return whole[..., -1].permute([order.index(dim) for dim in range(len(shape))])


@st.composite
def cases(draw):
    long = draw(st.sampled_from([1, 7, 16, 33, 64, 530, 1024, 1041, 4096, 4111]))
    shape = draw(st.permutations([long, *draw(st.lists(st.sampled_from([1, 2, 3, 9, 17]), max_size=2))]))
    mask_shape = [draw(st.sampled_from([extent, extent, 1])) for extent in shape][draw(st.integers(0, 1)) :]
    x, mask = draw(strided(shape, draw(st.sampled_from(FLOATS)))), draw(strided(mask_shape, torch.bool))
    x.masked_fill_(~mask, draw(st.sampled_from([NAN, INF, -INF])))
    name, options = draw(st.sampled_from(FUSED)), {"mask": mask, "empty": draw(st.sampled_from([None, -2]))}
    if name.startswith("norm"):
        options["ord"] = draw(st.sampled_from([2, 1, 0, INF, -INF, 3, 1.5]))
    return name, x, tuple(draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))), options


@each_set
@settings(max_examples=250)
@given(cases())
def test_the_kernels_agree_with_the_definition_in_float64(instruction_set, case):
    name, x, dims, options = case
    with on(instruction_set):
        actual = with_gradient(name, x, dims, **options)
    with on(None):
        expected = with_gradient(name, x.double(), dims, **options)
    working = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps * math.sqrt(x.numel())
    for ours, truth in zip(actual, expected, strict=True):
        size = max(8, truth.nan_to_num(0, 0, 0).abs().max().item())
        assert_close(ours, truth.to(x.dtype), rtol=torch.finfo(x.dtype).eps, atol=4 * working * size, equal_nan=True)


@each_set
@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("special", [NAN, INF, -INF])
def test_an_included_special_value_means_the_same_on_both_paths(instruction_set, name, special):
    x = torch.randn(40, 4200, generator=torch.manual_seed(0))
    x[[0, 20, 39, 39], [0, 4100, 4199, 17]] = x[5] = special
    mask = (torch.arange(4200) % 5 != 3).expand_as(x)
    for dim in (0, 1):
        with on(instruction_set):
            actual = run(name, x, dim, mask=mask)
        with on(None):
            assert_close(actual, run(name, x, dim, mask=mask), rtol=1e-4, atol=1e-4, equal_nan=True)


@each_set
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_value_converts_and_rounds_as_in_torch(instruction_set, dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    pairs = torch.stack([every, every.roll(1)])
    with on(instruction_set):
        same(masked.amax(every[None], 0, dtype=torch.float32), every.float())
        same(masked.mean(pairs, 0), (pairs.float().sum(0) / 2).to(dtype))
        same(masked.sum(pairs, 0), pairs.float().sum(0).to(dtype))


@each_set
@pytest.mark.parametrize(("dtype", "lowest"), [(torch.float32, -110), (torch.float64, -750)])
def test_exp_is_accurate_down_to_the_subnormals(instruction_set, dtype, lowest):
    gaps = torch.linspace(lowest, 0, 5001, dtype=dtype)
    with on(instruction_set):
        actual = masked.softmax(torch.stack([gaps, torch.zeros_like(gaps)]), 0)[0]
    limits, exp = torch.finfo(dtype), gaps.double().exp()
    assert_close(actual, (exp / (1 + exp)).to(dtype), rtol=4 * limits.eps, atol=limits.tiny * limits.eps)


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize(
    ("shape", "dims"), [((300, 700), 1), ((700, 1100), 0), ((300_001,), 0), ((9, 70, 500), (0, 2))]
)
def test_the_result_is_the_same_for_any_number_of_threads(name, shape, dims):
    x = torch.randn(shape, generator=torch.manual_seed(0))
    alone = with_gradient(name, x, dims, mask=x.cos() > 0.5)
    with on(None):
        assert_close(alone, with_gradient(name, x, dims, mask=x.cos() > 0.5), rtol=1e-4, atol=1e-3)
    for count in (2, 3):
        with threads(count):
            same(with_gradient(name, x, dims, mask=x.cos() > 0.5), alone)


def test_sizes_beyond_32_bits():
    rows = 2**19 + 1
    x = torch.ones(4096).expand(rows, 4096)
    assert masked.sum(x, mask=torch.arange(rows)[:, None] == rows - 1) == 4096
    # Memory that is never touched costs nothing.
    far = torch.empty(2**31 + 8, dtype=torch.float16).as_strided((2, 8), (2**31, 1))
    far[0], far[1] = 1, 2
    assert masked.sum(far, 1).tolist() == [8, 16]


@pytest.mark.parametrize("name", FUSED)
def test_nothing_the_size_of_the_input_is_allocated_but_the_result(name):
    x = torch.ones(64, 50, 40, dtype=torch.bfloat16).transpose(0, 2)
    mask = torch.ones(40, 50, 1, dtype=torch.int64).expand_as(x)
    with torch.profiler.profile(profile_memory=True) as profile:
        out = run(name, x, 1, mask=mask, dtype=torch.float32, empty=0)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert out.nbytes <= allocated < out.nbytes + x.numel() / 10


def test_other_python_threads_run_meanwhile():
    x, order = torch.ones(4096).expand(2**16, 4096), []
    native = _native.masked

    def watched(*arguments):
        order.append("enter")
        started.set()
        native(*arguments)
        order.append("leave")

    started, interval = threading.Event(), sys.getswitchinterval()
    other = threading.Thread(target=lambda: (started.wait(), order.append("other")))
    sys.setswitchinterval(1000)
    try:
        other.start()
        with mock.patch.object(_native, "masked", watched):
            masked.sum(x)
        other.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["enter", "other", "leave"]


def test_forked_workers_run_after_the_parent_used_threads():
    x = torch.ones(8, 300, 300)
    with threads(2):
        masked.sum(x)
        loader = torch.utils.data.DataLoader(
            x, None, num_workers=1, collate_fn=masked.sum, multiprocessing_context="fork", timeout=60
        )
        assert [total.item() for total in loader] == [90_000] * 8
        child = multiprocessing.get_context("fork").Process(target=masked.sum, args=(x,), daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


ROW, ONE, TRUE = torch.ones(8), torch.ones(1), torch.ones((), dtype=torch.bool)


@pytest.mark.parametrize(
    ("name", "x", "mask", "out", "dims", "words"),
    [
        ("total", ROW, TRUE, ONE, 1, "no masked kernel"),
        ("sum", ROW, ROW, ONE, 1, "wrong dtype"),
        ("sum", ROW, TRUE.expand(7), ONE, 1, "does not broadcast"),
        ("sum", ROW, TRUE.expand(1, 8), ONE, 1, "more dimensions"),
        ("sum", ROW, TRUE, ONE, 2, "out of range"),
        ("softmax", ROW, TRUE, ONE, 1, "wrong shape"),
        ("softmax", ROW, TRUE, ONE.expand(8), 1, "overlaps itself"),
        ("sum", (ROW.data_ptr(), 32, 1, 0, (8,), (1,)), TRUE, ONE, 1, "past the end"),
        ("sum", (ROW.data_ptr(), 32, 7, 0, (8,), (-1,)), TRUE, ONE, 1, "negative"),
        ("sum", (ROW.data_ptr(), 32, 0, 0, (2**40,), (2**40,)), TRUE, ONE, 1, "too large"),
        ("sum", (ROW.data_ptr(), 32, 0, 99, (8,), (1,)), TRUE, ONE, 1, "unknown dtype"),
    ],
)
def test_arguments_are_checked_before_any_pointer_is_used(name, x, mask, out, dims, words):
    x, mask, out = (each if isinstance(each, tuple) else kernels.describe(each) for each in (x, mask, out))
    with pytest.raises(ValueError, match=words):
        kernels.run("masked", name, x, mask, None, out, dims, None, 0, 0, 0)


def test_a_freed_storage_is_an_error_and_no_crash():
    x = torch.ones(1000)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="past the end of its storage"):
        masked.sum(x)


@pytest.fixture
def reloaded():
    kernels.load.cache_clear()
    yield
    kernels.load.cache_clear()


def test_without_the_extension_it_works_and_says_so_once(reloaded, monkeypatch):
    monkeypatch.setitem(sys.modules, "opwright.kernels._native", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert masked.sum(ROW) == 8 and masked.mean(ROW) == 1
    assert ["slow path" in str(warning.message) for warning in caught] == [True]


def test_the_switch(reloaded, monkeypatch):
    monkeypatch.setenv("OPWRIGHT_KERNELS", "neon9")
    with pytest.raises(ValueError, match="not one of off, baseline"):
        masked.sum(ROW)
    monkeypatch.setenv("OPWRIGHT_KERNELS", "Baseline")
    assert kernels.load().instruction_set == "baseline"


@each_set
@pytest.mark.parametrize(("shape", "dim"), [((200_000, 17), 0), ((200_000, 17), None), ((3, 100_000), 1)])
def test_a_long_sum_is_as_accurate_with_narrow_vectors_as_with_wide_ones(instruction_set, shape, dim):
    tenths = torch.full(shape, 0.1)
    with on(instruction_set):
        assert_close(masked.sum(tenths, dim), tenths.double().sum(dim).float(), rtol=5e-7, atol=0)
