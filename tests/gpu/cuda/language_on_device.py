"""Right kernels give right answers and no alarm. test_cuda.py runs this file."""

import pytest
import torch
from gpu.cuda.extensions import built, call, launched
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close


@settings(max_examples=12, deadline=None)
@given(
    st.integers(1, 20), st.integers(1, 20), st.sampled_from([torch.float32, torch.double, torch.half, torch.bfloat16])
)
def test_templates_accessors_and_dispatch(rows, columns, dtype):
    x = torch.randn(columns, rows).to(dtype).T
    assert torch.equal(call(built("language").cube, x), x * x * x)


def test_a_check_of_the_host_raises_its_own_message():
    with pytest.raises(RuntimeError, match="x must be a matrix on the GPU"):
        call(built("language").cube, torch.ones(3))


def test_functions():
    x = torch.randn(64)
    sums = 2 * x.exp() + x.tanh() + x.erf() + x.abs() ** 1.5 + (1 + x * x).rsqrt() + x.floor() + x.clamp(max=0.5)
    assert_close(launched("language", "functions", x), sums + x / 3 + (x * x).log1p() + x.sin())


def test_half_types():
    x = torch.randn(128)
    y = launched("language", "halves", x)
    assert torch.equal(y[::2], (x[::2].half().double() ** 2 + 1).half().float())
    assert torch.equal(y[1::2], (x[1::2].bfloat16() * 3).float())


def test_threads_leave_a_loop_at_different_turns():
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    assert launched("language", "collatz", torch.arange(1.0, 65)).tolist() == list(map(steps, range(1, 65)))


def test_votes():
    x = torch.randn(2, 32).index_put((torch.tensor(1), torch.tensor(5)), torch.tensor(10.0))
    counts = (x > 0).sum(1) + 100 * (x > 0).sum() + torch.tensor([0, 10000])
    assert launched("language", "votes", x).tolist() == counts.repeat_interleave(32).tolist()


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("atomic_sum", torch.sum),
        ("last_block_sums", torch.sum),
        ("maximum_by_swapping", torch.max),
        ("maximum_with_plain_first_read", torch.max),
        ("histogram", lambda x: x.long().bincount(minlength=8).float()),
    ],
)
def test_atomics(kernel, expected):
    x = torch.randint(8, (160,)).float()
    wanted = expected(x).reshape(-1)
    assert torch.equal(launched("language", kernel, x, 8, blocks=5, threads=32)[: len(wanted)], wanted)


def test_constant_memory_and_the_runtimes_calls():
    x, weights = torch.randn(40), torch.randn(4)
    assert_close(call(built("language").filtered, x, weights), x.unfold(0, 4, 1) @ weights + 1)
    assert call(built("language").warp_size) == 32
    with pytest.raises(AssertionError, match="it touches 20 bytes of weights, which has 16"):
        call(built("language").filtered, x, torch.randn(5))


def test_cublas():
    a, b = torch.randn(3, 5), torch.randn(5, 7)
    assert_close(call(built("language").product, a, b), a @ b)
    with pytest.raises(AssertionError, match="cublasSgemm is given memory that is out of bounds"):
        call(built("language").product, a, b[:4].clone())
