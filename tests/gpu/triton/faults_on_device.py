"""Kernels that a GPU would refuse or run wrongly, each beside a right one. test_simulator.py runs this file."""

import contextvars

import pytest
import torch
import triton
import triton.language as tl
from gpu.triton.launching import launch
from triton.runtime.errors import PTXASError

import opwright


def faults(pattern):
    return pytest.raises(AssertionError, match=pattern)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@triton.jit
def _through_memory(X, T, Y, HOW: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(X + i)
    tl.store(T + i, x)
    if HOW == "barrier":
        tl.debug_barrier()
    if HOW == "sum":
        x += tl.sum(x)
    if HOW == "sums_in_loop":
        for _ in range(tl.load(X).to(tl.int32)):
            x += tl.sum(x)
    tl.store(Y + i, tl.load(T + (i if HOW == "own" else N - 1 - i)) + 0 * x)


@pytest.mark.parametrize(
    ("how", "first", "races"),
    [
        ("", 1, True),
        ("barrier", 1, False),
        ("own", 1, False),
        ("sum", 1, False),
        ("sums_in_loop", 1, False),
        ("sums_in_loop", 0, True),
    ],
)
def test_threads_race_unless_a_barrier_of_anyones_comes_between(how, first, races):
    x, y = torch.arange(1024.0) + first, torch.zeros(1024)
    if races:
        with faults(r"race between the threads of one program on T .* thread \d+ writes it at faults_on_device.py"):
            launch(_through_memory, (1,), x, torch.zeros(1024), y, how, 1024)
    else:
        launch(_through_memory, (1,), x, torch.zeros(1024), y, how, 1024)
        assert torch.equal(y, x if how == "own" else x.flip(0))


def test_a_shuffle_orders_the_threads_of_one_warp():
    launch(_through_memory, (1,), torch.randn(32), torch.zeros(32), torch.zeros(32), "sum", 32, num_warps=1)
    with faults("race between the threads"):
        launch(_through_memory, (1,), torch.randn(32), torch.zeros(32), torch.zeros(32), "", 32, num_warps=1)


@triton.jit
def _in_place(X, HOW: tl.constexpr):
    i = tl.arange(0, 512)
    if HOW == "own":
        for _ in range(3):
            tl.store(X + i, tl.load(X + i) + 1)
    if HOW == "flip":
        tl.store(X + i, tl.load(X + 511 - i))
    if HOW == "fill_then_one":
        tl.store(X + i, 0.0)
        tl.store(X + 300, 1.0)
    if HOW == "scalar" or HOW == "scalar_for_all":
        tl.store(X, 5.0)
        tl.store(X + 512 + (i if HOW == "scalar_for_all" else 0), tl.load(X) + 1)


@pytest.mark.parametrize(("right", "wrong"), [("own", "flip"), ("own", "fill_then_one"), ("scalar", "scalar_for_all")])
def test_other_races_between_threads(right, wrong):
    launch(_in_place, (1,), torch.randn(1024), right)
    with faults("race between the threads"):
        launch(_in_place, (1,), torch.randn(1024), wrong)


@triton.jit
def _rows(X, Y, n):
    i = tl.multiple_of(tl.program_id(0) * n, 16) + tl.arange(0, 16)
    tl.store(Y + i, tl.load(X + i))


@triton.jit
def _wrapped(X, Y, n, IS_MASKED: tl.constexpr):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    x = tl.load(X + tl.max_contiguous(tl.multiple_of(i % n, 16), 16))
    tl.store(Y + i, x, i < n if IS_MASKED else None)


@triton.jit
def _assuming(Y, n):
    tl.assume(n % 4 == 0)
    tl.store(Y + tl.arange(0, 8), tl.load(Y + 8 + tl.max_constancy(tl.arange(0, 8) // n, 4)))


def test_a_false_hint_counts_in_the_lanes_that_are_used():
    launch(_rows, (2,), torch.randn(64), torch.zeros(64), 32)
    with faults(r"false tl.multiple_of at .* in program \(1, 0, 0\)"):
        launch(_rows, (2,), torch.randn(64), torch.zeros(64), 19)
    launch(_wrapped, (2,), x := torch.randn(21), y := torch.zeros(32), 21, True)
    assert torch.equal(y[:21], x)
    with faults("false tl.max_contiguous"):
        launch(_wrapped, (2,), x, y, 21, False)
    launch(_assuming, (1,), torch.randn(16), 4)
    with faults("breaks its own assumption"):
        launch(_assuming, (1,), torch.randn(16), 6)


@triton.jit
def _hinted_pointers(X, Y, n, MASKED: tl.constexpr):
    i = tl.arange(0, 1024)
    pointers = tl.multiple_of(X + tl.program_id(0) * n + i, 16)
    tl.store(Y + tl.program_id(0) * 1024 + i, tl.load(pointers, i < MASKED, 0))


def test_a_false_hint_on_pointers_counts_if_the_compiled_load_relies_on_it():
    x, y = torch.randn(2, 1026), torch.zeros(2, 1024)
    launch(_hinted_pointers, (2,), x, y, 1026, 1022)
    assert torch.equal(y[:, :1022], x[:, :1022])
    for n, masked in ((1026, 1020), (1025, 1022)):
        with faults("false tl.multiple_of"):
            launch(_hinted_pointers, (2,), x, y, n, masked)


@triton.jit
def _undefined(A, B, Y, WHAT: tl.constexpr, USE: tl.constexpr):
    i = tl.arange(0, 4)
    a, b = tl.load(A + i), tl.load(B + i)
    y = a // b if WHAT == "division" else a % b if WHAT == "zero" else a << b if WHAT == "shift" else tl.gather(a, b, 0)
    if USE == "masked":
        tl.store(Y + i, y, i < 3)
    if USE == "discarded":
        tl.store(Y + i, tl.sum(tl.where(i < 3, y, 0)) + y * 0)
    if USE == "summed":
        tl.store(Y, tl.sum(y))
    if USE == "branch" and tl.sum(y) % 2 == 0:
        tl.store(Y, 1)


@pytest.mark.parametrize(("what", "last"), [("division", 0), ("zero", 0), ("shift", 32), ("gather", 4), ("gather", -1)])
def test_an_undefined_result_is_a_fault_only_where_it_is_used(what, last):
    for use in ("masked", "discarded"):
        launch(_undefined, (1,), ints(5, 6, 7, 8), ints(1, 2, 3, last), ints(0, 0, 0, 0), what, use)
    for use in ("summed", "branch"):
        launch(_undefined, (1,), ints(5, 6, 7, 8), ints(1, 2, 3, 1), ints(0), what, use)
        with faults(rf"uses the undefined result of .*{what}"):
            launch(_undefined, (1,), ints(5, 6, 7, 8), ints(1, 2, 3, last), ints(0), what, use)


@triton.jit
def _locked(Lock, Total, SCOPE: tl.constexpr, SEM: tl.constexpr, IS_FENCED: tl.constexpr):
    while tl.atomic_cas(Lock, 0, 1, sem=SEM, scope=SCOPE) == 1:
        pass
    if IS_FENCED:
        tl.inline_asm_elementwise("fence.acq_rel.gpu;", "=r", [], tl.int32, False, 1)
    tl.store(Total, tl.load(Total) + 1)
    if IS_FENCED:
        tl.inline_asm_elementwise("fence.acq_rel.gpu;", "=r", [], tl.int32, False, 1)
    tl.atomic_xchg(Lock, 0, sem=SEM, scope=SCOPE)


def test_a_lock_has_to_reach_the_other_programs():
    launch(_locked, (3,), ints(0), total := ints(0), "gpu", "relaxed", True)
    launch(_locked, (3,), ints(0), total, "sys", "acq_rel", False)
    assert total.item() == 6
    with faults("race between programs on Total"):
        launch(_locked, (3,), ints(0), total, "cta", "acq_rel", False)


@triton.jit
def _after_all(Count, T, Y, wanted, SEM: tl.constexpr):
    program = tl.program_id(0)
    tl.store(T + program, program + 1)
    tl.atomic_add(Count, 1, sem=SEM)
    while tl.atomic_add(Count, 0, sem=SEM) < wanted:
        pass
    tl.store(Y + program, tl.load(T + tl.num_programs(0) - 1 - program))


def test_a_barrier_across_the_grid():
    def meet(programs, wanted, sem="acq_rel", **options):
        y = torch.zeros(programs)
        launch(_after_all, (programs,), ints(0), torch.zeros(programs), y, wanted, sem, **options)
        return y.tolist()

    assert meet(5, 5) == [5, 4, 3, 2, 1]
    with faults("race between programs on T"):
        meet(5, 5, "relaxed")
    with faults("deadlock at .* every program that has not ended is waiting"):
        meet(5, 6)
    assert meet(264, 264, num_warps=32)[0] == 264
    with faults("deadlock at .* holds at most 264 of its programs at once"):
        meet(265, 265, num_warps=32)


@triton.jit
def _from_the_end(Flags, Y):
    program, turns = tl.program_id(0), 0
    while tl.load(Flags + program + 1, volatile=True) == 0:
        turns += 1
    tl.store(Y + program, tl.load(Y + program + 1) + 1)
    tl.atomic_xchg(Flags + program, 1)


def test_a_scan_that_waits_for_later_programs():
    launch(_from_the_end, (4,), ints(0, 0, 0, 0, 1), y := ints(0, 0, 0, 0, 10))
    assert y.tolist() == [14, 13, 12, 11, 10]


@triton.jit
def _looking_back(Sums, Y, IS_BESIDE: tl.constexpr):
    program, before = tl.program_id(0), 0
    while program > 0 and before == 0:
        before = tl.load(Sums + program - 1, volatile=True)
    if IS_BESIDE and program > 0:
        before = tl.load(Y + program - 1)
    tl.store(Y + program, before + 2)
    tl.store(Sums + program, before + 2)


def test_a_word_that_a_plain_store_fills_may_be_polled_but_orders_nothing_else():
    launch(_looking_back, (3,), ints(0, 0, 0), y := ints(0, 0, 0), False)
    assert y.tolist() == [2, 4, 6]
    with faults("race between programs on Y"):
        launch(_looking_back, (3,), ints(0, 0, 0), ints(0, 0, 0), True)


@triton.jit
def _described(X, Y, stride, start):
    source = tl.make_tensor_descriptor(X, [4, 8], [stride, 1], [4, 8])
    tl.store(Y + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], source.load([0, start]))


def test_a_descriptor_needs_an_allocator_and_alignment():
    def described(offset=0, stride=12, start=0):
        with opwright.watch_kernels() as watched:
            x, y = torch.randn(64, device="cuda"), torch.zeros(32, device="cuda")
            watched(_described[(1,)], x[offset:], y, stride, start)

    with pytest.raises(RuntimeError, match="no allocator was set"):
        contextvars.Context().run(described)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    described(4, 12, 4)
    for options, part in (({"offset": 1}, "base"), ({"stride": 9}, "stride"), ({"start": 2}, "offset")):
        with faults(f"not aligned at .* its {part}"):
            described(**options)


@triton.jit
def _product(A, C, n, TILE: tl.constexpr):
    at = tl.arange(0, TILE)[:, None] * n + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        total = tl.dot(tl.load(A + at + start), tl.load(A + at + start * n), total)
    tl.store(C + at, total)


@triton.jit
def _copy(X, Y, POLICY: tl.constexpr):
    tl.store(Y, tl.load(X, cache_modifier=".cg", eviction_policy=POLICY))


def test_what_the_gpu_would_refuse():
    a, c = torch.randn(64, 64).half(), torch.zeros(64, 64)
    kernel = launch(_product, (1,), a, c, 64, 64, num_stages=2)
    assert kernel.name == "_product" and "wgmma" in kernel.asm["ptx"] and kernel.metadata.shared and kernel.n_regs > 32
    for _ in range(2):
        with pytest.raises(triton.OutOfResources, match="shared memory"):
            launch(_product, (1,), a, c, 64, 64, num_stages=16)
    with pytest.raises(triton.OutOfResources, match="threads"):
        launch(_copy, (1,), a, c, "", num_warps=64)
    with pytest.raises(PTXASError, match="evict_first"):
        launch(_copy, (1,), a, c, "evict_first")
    configs = [
        triton.Config({"POLICY": "evict_first"}),
        triton.Config({"POLICY": ""}, num_warps=64),
        triton.Config({"POLICY": ""}),
    ]
    launch(tuned := triton.autotune(configs, key=[])(_copy), (1,), a, c.zero_())
    assert tuned.best_config is configs[2] and c[0, 0] == a[0, 0]


@triton.jit
def _exact_product(A, C, n, TILE: tl.constexpr):
    at = tl.arange(0, TILE)[:, None] * n + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        total = tl.dot(tl.load(A + at + start), tl.load(A + at + start * n), total, input_precision="ieee")
    tl.store(C + at, total)


def test_shared_memory_is_counted_for_a_kernel_that_llvm_would_take_long_over():
    a, c = torch.randn(128, 128), torch.zeros(128, 128)
    launch(_exact_product, (1,), a, c, 128, 128, num_stages=2)
    torch.testing.assert_close(c, a @ a, rtol=1e-4, atol=1e-4)
    with pytest.raises(triton.OutOfResources, match="shared memory, Required: 262144"):
        launch(_exact_product, (1,), a, c, 128, 128, num_stages=3)


def test_the_time_for_a_simulation_can_be_set():
    with opwright.watch_kernels(timeout=0.05) as watched:
        watched(_rows[(2,)], torch.zeros(32), torch.zeros(32), 16)
        with pytest.raises(NotImplementedError, match=r"more than 0.05 s .* --timeout raises that"):
            watched(_rows[(2**30,)], torch.zeros(16), torch.zeros(16), 0)
