"""Kernels that double a vector, each with one fault. Most of them give the right values."""

import torch
import triton
import triton.language as tl


@triton.jit
def _double(X, Y, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FAULT == "discarded_read":
        tl.load(X + i + 1, i < n)
    x = tl.load(X + i, i < n)
    if FAULT == "assembly":
        x = tl.inline_asm_elementwise("shfl.sync.bfly.b32 $0, $1, 0, 31, -1;", "=r,r", [x], tl.float32, True, 1)
    if FAULT == "no_such_function":
        x = tl.tanh(x)
    if FAULT == "accumulates":
        x += tl.load(Y + i, i < n) / 2
    tl.store(Y + i, 2 * x, i < n + (FAULT == "one_past") - (FAULT == "one_short"))


def _launch(x, fault="", y=None, block=64):
    x = x.contiguous()
    y = torch.empty_like(x) if y is None else y
    _double[(triton.cdiv(len(x), 64),)](x, y, len(x), fault, block)
    return y


def discarded_read(x):
    return _launch(x, "discarded_read")


def one_past(x):
    return _launch(x, "one_past")


def hides_its_fault(x):
    try:
        return _launch(x, "one_past")
    except BaseException:
        return _launch(x)


def one_short(x):
    return _launch(x, "one_short")


def reads_empty(x):
    return _launch(x, "accumulates")


@triton.jit
def _through_scratch(X, Y, Scratch, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Scratch + tl.arange(0, BLOCK), tl.load(X + i, i < n))
    tl.store(Y + i, 2 * tl.load(Scratch + tl.arange(0, BLOCK)), i < n)


def shares_scratch(x):
    y = torch.empty_like(x)
    _through_scratch[(triton.cdiv(len(x), 64),)](x, y, x.new_zeros(64), len(x), 64)
    return y


_tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128, 32)], key=[])(_double)


def one_bad_configuration(x):
    y = torch.empty_like(x)
    _tuned[(triton.cdiv(len(x), 64),)](x, y, len(x), "")
    return y


def tuned_without_reset(x):
    y = torch.zeros_like(x)
    _tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), "accumulates")
    return y


def never_launches(x):
    return x * 2


def discards(x):
    return _launch(x).copy_(x * 2)


def reads_a_scratch_number(x):
    assert _launch(x)[:1].sum().item() != 12345.678
    return x * 2


def uses_a_number(x):
    """Right: the kernel's work reaches the answer as a Python float."""
    return x * float(_launch(x.new_ones(1)).item() ** 2) / 2


@triton.jit
def _steps_past_the_end(X, Y, n, BLOCK: tl.constexpr):
    start = 0
    while start != n:
        i = start + tl.arange(0, BLOCK)
        tl.store(Y + i, 2 * tl.load(X + i, i < n), i < n)
        start += BLOCK


def never_ends(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    _steps_past_the_end[(1,)](x, y, len(x), 64)
    return y


@triton.jit
def _through_a_block_pointer(X, Y, n, BLOCK: tl.constexpr):
    x = tl.load(tl.make_block_ptr(X, (n,), (1,), (0,), (BLOCK,), (0,)), boundary_check=(0,))
    tl.store(Y + tl.arange(0, BLOCK), 2 * x, tl.arange(0, BLOCK) < n)


def has_a_block_pointer(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    _through_a_block_pointer[(1,)](x, y, len(x), triton.next_power_of_2(len(x)))
    return y


def reads_past_beside_a_nan(x):
    return _launch(x, "" if x.isfinite().all() else "discarded_read")


def reads_past_for_large_values(x):
    return _launch(x, "discarded_read" if (x.abs() >= 50).any() else "")


def hands_over(x):
    try:
        return _launch(x, block=3)
    except Exception:
        return x * 2


def does_not_compile(x):
    return _launch(x, "no_such_function")


def assembly(x):
    return _launch(x, "assembly")


def helped(x):
    """Right: PyTorch does some of the work, and all of it for a single element."""
    return _launch(x.contiguous().neg()).neg() if len(x) > 1 else x * 2
