"""The simulator's arithmetic, control flow and memory checks, against PyTorch and on kernels small enough to read.

test_simulator.py runs this file in a process of its own, because the simulated GPU cannot be taken out of one.
"""

import math
import subprocess
from types import SimpleNamespace

import pytest
import torch
from gpu.triton.launching import launch
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

import opwright

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")


@triton.jit
def _binary(A, B, Out, F: tl.constexpr):
    i = tl.arange(0, 8)
    tl.store(Out + i, F(tl.load(A + i), tl.load(B + i)))


@triton.jit
def _chain(a, b):
    return (a + b) * b - a


@triton.jit
def _integer_mix(a, b):
    return (a // b + a % b) ^ (a >> 3) | tl.maximum(a, b) * b


@triton.jit
def _order(a, b):
    return (a < b) + 2 * (a != b).to(tl.int32) + 4 * (a >= b).to(tl.int32)


def applied(function, a, b, dtype=None):
    out = torch.zeros(8, dtype=dtype or a.dtype)
    launch(_binary, (1,), a, b, out, function)
    return out


def eight(elements):
    return st.lists(elements, min_size=8, max_size=8)


@given(
    eight(st.floats(width=32)), eight(st.floats(width=32)), st.sampled_from([torch.bfloat16, torch.half, torch.float])
)
def test_each_step_rounds_to_its_own_type(a, b, dtype):
    a, b = torch.tensor(a).to(dtype), torch.tensor(b).to(dtype)
    torch.testing.assert_close(applied(_chain, a, b), (a + b) * b - a, rtol=0, atol=0, equal_nan=True)
    assert applied(_order, a, b, torch.int32).tolist() == ((a < b) + 2 * (a != b) + 4 * (a >= b)).tolist()


@given(
    eight(st.integers(-127, 127)),
    eight(st.integers(-127, 127).filter(bool)),
    st.sampled_from([torch.int8, torch.uint8, torch.int64]),
)
def test_integers_wrap_and_divide_toward_zero(a, b, dtype):
    a, b = torch.tensor(a).to(dtype), torch.tensor(b).to(dtype)
    expected = (a.div(b, rounding_mode="trunc") + a.fmod(b)) ^ (a >> 3) | torch.maximum(a, b) * b
    assert applied(_integer_mix, a, b).tolist() == expected.tolist()


@triton.jit
def _library(a, b):
    return libdevice.erf(a) + libdevice.atan2(a, b) + libdevice.round(a * 2) + libdevice.isinf(b) + libdevice.lgamma(a)


def test_libdevice():
    a, b = torch.arange(1, 9) / 4, torch.tensor([math.inf, *range(7)])
    expected = a.erf() + a.atan2(b) + (a * 2 + 0.5).floor() + b.isinf() + a.lgamma()
    torch.testing.assert_close(applied(_library, a, b), expected)


@triton.jit
def _scalars(Out, number, count):
    tl.store(Out, number)
    tl.store(Out + 1, count * count)
    tl.store(Out + 2, (number * 1e30).to(tl.int32))


def test_scalars_are_typed_as_on_a_gpu():
    launch(_scalars, (1,), out := torch.zeros(3, dtype=torch.float64), 0.1, 2**16 + 1)
    assert out.tolist() == [torch.tensor(0.1).item(), 2**17 + 1, 2**31 - 1]


@triton.jit
def _odd_step(n):
    if n % 3 == 0:
        return n + 1
    return 3 * n + 1


@triton.jit
def _diverge(N, Out):
    n = tl.load(N + tl.program_id(0))
    if n > 90:
        return
    steps = 0
    for k in range(n % 5):
        steps += k
    while n > 1:
        n = n // 2 if n % 2 == 0 else _odd_step(n)
        steps += 1
    tl.store(Out + tl.program_id(0), steps)


def _diverge_in_python(n):
    steps = sum(range(n % 5)) if n <= 90 else -1
    while n > 1 and steps >= 0:
        n, steps = n // 2 if n % 2 == 0 else n + 1 if n % 3 == 0 else 3 * n + 1, steps + 1
    return steps


@given(st.lists(st.integers(0, 100), min_size=1, max_size=9))
def test_programs_that_run_in_step_may_each_take_their_own_path(numbers):
    launch(_diverge, (len(numbers),), torch.tensor(numbers).int(), out := torch.full([len(numbers)], -1))
    assert out.tolist() == list(map(_diverge_in_python, numbers))


@triton.jit
def _compose(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def _blocks(X, Out):
    i = tl.arange(0, 8)
    x = tl.load(X + i)
    even, odd = tl.split(tl.reshape(x, (4, 2)))
    tl.store(Out + i, tl.sort(x))
    tl.store(Out + 8 + i, tl.associative_scan((x % 2, x), 0, _compose, reverse=True)[1])
    tl.store(Out + 16 + i, tl.reshape(tl.trans(tl.join(odd, even)), (8,)))
    tl.store(Out + 24 + i, tl.gather(tl.histogram(x, 8), tl.flip(i, 0), 0) + tl.argmax(x, 0) * 10)


@given(eight(st.integers(0, 7)))
def test_sorts_scans_and_rearrangements(x):
    launch(_blocks, (1,), torch.tensor(x).int(), out := torch.zeros(4, 8, dtype=torch.int32))
    scanned = [0]
    for each in reversed(x):
        scanned.insert(0, scanned[0] * (each % 2) + each)
    counts = [x.count(7 - k) + 10 * x.index(max(x)) for k in range(8)]
    assert out.tolist() == [sorted(x), scanned[:8], x[1::2] + x[::2], counts]


@triton.jit
def _touch(X, Reads, Writes):
    program = tl.program_id(0)
    value = tl.load(X + tl.load(Reads + program))
    tl.store(X + tl.load(Writes + program), value * 0 + program + 1)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=4))
def test_a_race_is_found_if_and_only_if_there_is_one(accesses):
    arguments = torch.zeros(10), *map(torch.tensor, zip(*accesses, strict=True))
    if any(write in other for k, (_, write) in enumerate(accesses) for other in accesses[:k] + accesses[k + 1 :]):
        with pytest.raises(AssertionError, match="race between programs on X"):
            launch(_touch, (len(accesses),), *arguments)
    else:
        launch(_touch, (len(accesses),), *arguments)
        assert [arguments[0][write] for _, write in accesses] == [k + 1 for k in range(len(accesses))]


@triton.jit
def _count_under_lock(Lock, Total, SEM: tl.constexpr):
    while tl.atomic_cas(Lock, 0, 1, sem=SEM) == 1:
        pass
    tl.store(Total, tl.load(Total) + 1)
    tl.atomic_xchg(Lock, 0, sem=SEM)


def test_only_an_atomic_that_orders_makes_a_lock():
    launch(_count_under_lock, (5,), torch.zeros(1).int(), total := torch.zeros(1), "acq_rel")
    assert total.item() == 5
    with pytest.raises(AssertionError, match="race"):
        launch(_count_under_lock, (5,), torch.zeros(1).int(), torch.zeros(1), "relaxed")
    with pytest.raises(AssertionError, match=r"deadlock at kernels_on_device.py:\d+: .* `while tl.atomic_cas"):
        launch(_count_under_lock, (5,), torch.ones(1).int(), torch.zeros(1), "acq_rel")


@triton.jit
def _atomics(X, Top, Count, Slots):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.atomic_max(Top + i * 0, tl.load(X + i))
    tl.store(Slots + i, tl.atomic_add(Count + i * 0, 1))


def test_atomics_on_one_address_each_see_the_last():
    top, slots = torch.tensor([-9.0]), torch.zeros(8).int()
    launch(_atomics, (2,), -torch.arange(2.0, 10), top, torch.zeros(1).int(), slots)
    assert (top.item(), slots.tolist()) == (-2, list(range(8)))


@triton.jit
def _fill(X, offset):
    tl.store(X + offset, 1.0)


def test_a_pointer_is_held_to_its_own_tensor_and_not_its_storage():
    whole = torch.zeros(4, 4)
    launch(_fill, (3,), whole[1:3, :2], 5)
    assert whole.nonzero().tolist() == [[2, 1]]
    for offset in (-1, 2, 6, 2**30):
        with pytest.raises(AssertionError, match=f"writes offset {offset} "):
            launch(_fill, (1,), whole[1:3, :2], offset)


@triton.jit
def _by_address(Table, offset):
    tl.store(tl.load(Table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + offset, 1.0)


def test_a_table_of_addresses():
    def fill(offset):
        tensors = [torch.zeros(3, device="cuda") for _ in range(2)]
        _by_address[(2,)](torch.tensor([each.data_ptr() for each in tensors], device="cuda"), offset)
        return torch.stack(tensors).tolist()

    with opwright.watch_kernels() as watched:
        assert watched(fill, 2) == [[0, 0, 1]] * 2
        with pytest.raises(AssertionError, match="out of bounds"):
            watched(fill, 3)


@triton.jit
def _fill_like(Y, IS_USED: tl.constexpr):
    old = tl.load(Y + tl.arange(0, 4))
    tl.store(Y + tl.arange(0, 4), tl.full([4], 1, old.dtype) + (old * 0 if IS_USED else 0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_unwritten_memory_may_be_loaded_for_its_type_but_not_used(dtype):
    with opwright.watch_kernels() as watched:
        watched(_fill_like[(1,)], y := torch.empty(4, dtype=dtype, device="cuda"), False)
        watched(_fill_like[(1,)], y, True)
        watched(_fill_like[(1,)], torch.empty(4, dtype=dtype, device="cuda").zero_(), True)
        with pytest.raises(AssertionError, match="reads memory that nothing wrote through Y"):
            watched(_fill_like[(1,)], torch.empty(4, dtype=dtype, device="cuda"), True)
    assert y.tolist() == [1] * 4


def test_a_use_after_free():
    with opwright.watch_kernels() as watched:
        gone = torch.tensor([torch.zeros(3, device="cuda").data_ptr()], device="cuda")
        with pytest.raises(AssertionError, match="writes memory that was freed"):
            watched(_by_address[(1,)], gone, 0)
        shrunk = torch.zeros(4, device="cuda")
        shrunk.untyped_storage().resize_(0)
        with pytest.raises(AssertionError, match="reads memory that was freed through Y"):
            watched(_fill_like[(1,)], shrunk, True)


def test_a_kernel_takes_pinned_memory_but_no_other_of_the_hosts():
    with opwright.watch_kernels() as watched:
        watched(lambda: _fill_like[(1,)](torch.zeros(4).pin_memory(), True))
        with pytest.raises(ValueError, match=r"Y \(at 0\) cannot be accessed from Triton"):
            watched(lambda: _fill_like[(1,)](torch.zeros(4), True))


def test_the_gpu_is_found_only_inside_the_block():
    with opwright.watch_kernels():
        assert torch.cuda.is_available() and subprocess.run("nvidia-smi", capture_output=True).returncode == 0
    assert not torch.cuda.is_available() and not torch.accelerator.is_available()


def test_an_argument_that_only_has_an_address_may_touch_its_allocation():
    with opwright.watch_kernels() as watched:
        y = torch.zeros(6, device="cuda")
        watched(_fill_like[(1,)], SimpleNamespace(dtype=y.dtype, data_ptr=y[2:].data_ptr), True)
        assert y.tolist() == [0, 0, 1, 1, 1, 1]
        with pytest.raises(AssertionError, match="out of bounds of Y"):
            watched(_fill_like[(1,)], SimpleNamespace(dtype=y.dtype, data_ptr=y[3:].data_ptr), True)


def test_a_launch_is_part_of_a_cuda_graph():
    with opwright.watch_kernels():
        x, y, graph = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            _binary[(1,)](x, x, y, _chain)
        assert not y.any()
        x.fill_(2)
        graph.replay()
        assert y.tolist() == [6] * 8


@triton.jit
def _asserting(X):
    tl.device_assert(tl.load(X + tl.arange(0, 2)) > 0, "it is not positive")


def test_an_assertion_counts_only_when_debugging():
    launch(_asserting, (1,), torch.tensor([1, 0]))
    launch(_asserting, (1,), torch.tensor([1, 2]), debug=True)
    with pytest.raises(RuntimeError, match=r"device-side assert triggered at .*it is not positive"):
        launch(_asserting, (1,), torch.tensor([1, 0]), debug=True)


@triton.jit
def _by_block_pointer(X, Y, rows, IS_CHECKED: tl.constexpr):
    source = tl.make_block_ptr(X, (rows, 3), (3, 1), (0, 0), (2, 4), (1, 0))
    for _ in range(tl.program_id(0)):
        source = tl.advance(source, (2, 0))
    block = tl.load(source, boundary_check=(0, 1) if IS_CHECKED else (1,), padding_option="zero")
    target = tl.make_block_ptr(Y, (rows, 3), (3, 1), (2 * tl.program_id(0), 0), (2, 4), (1, 0))
    tl.store(target, block + 1, boundary_check=(0, 1))


@pytest.mark.skipif(Version(triton.__version__) >= Version("3.9"), reason="this Triton has no block pointers")
def test_block_pointers():
    x, y = torch.randn(5, 3), torch.zeros(5, 3)
    launch(_by_block_pointer, (3,), x, y, 5, True)
    assert torch.equal(y, x + 1)
    with pytest.raises(AssertionError, match="reads out of bounds of X"):
        launch(_by_block_pointer, (3,), x, y, 5, False)


def doubled(x):
    assert len(x) > 1 and x.is_contiguous()
    y = torch.empty_like(x)
    _binary[(1,)](x, x, y, _chain)
    return y


def test_the_python_api_takes_kernels():
    opwright.verify(lambda x: 2 * x * x - x, doubled, torch.randn(8), vary="values", depth="quick")
    with pytest.raises(AssertionError, match="reads out of bounds of A"):
        opwright.verify(lambda x: 2 * x * x - x, doubled, torch.randn(7), vary="none")
