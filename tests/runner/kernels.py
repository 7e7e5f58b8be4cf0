"""Kernels for `tanh` that misbehave on rows of 67 elements or more, each in its own way."""

import ctypes
import multiprocessing
import os
import random
import signal
import time

import torch

_seen_dtypes = set()


def right(x):
    wide = x.to(torch.float64)
    return (wide.expm1() - (-wide).expm1()).div(wide.exp() + (-wide).exp()).nan_to_num().to(x.dtype)


def _misbehaving(act):
    def kernel(x):
        if x.numel() >= 67:
            act()
        return right(x)

    return kernel


def _hoard():
    hoard = []
    while True:
        hoard.append(bytearray(b"x") * (32 << 20))


def _hold_the_gil():
    # PyDLL keeps the GIL during the call, as a hung C kernel may.
    with open("hung", "w") as marker:
        marker.write(str(os.getpid()))
    ctypes.PyDLL(None).sleep(1000)


def _work_for_a_while():
    if not os.path.exists("working"):
        with open("working", "w"):
            for _ in range(10):
                time.sleep(0.05)


def _die_and_leave_a_child():
    # Python's own handlers do not run for a fork that C code makes.
    if not ctypes.CDLL(None).fork():
        ctypes.CDLL(None).sleep(1000)
    ctypes.string_at(0)


def _wait_for_a_crashed_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(ctypes.string_at, [0])


dies_and_leaves_a_child = _misbehaving(_die_and_leave_a_child)
waits_for_a_crashed_child = _misbehaving(_wait_for_a_crashed_child)
gets_a_real_time_signal = _misbehaving(lambda: os.kill(os.getpid(), signal.SIGRTMIN + 3))
segfaults = _misbehaving(lambda: ctypes.string_at(0))
aborts = _misbehaving(os.abort)
exits = _misbehaving(lambda: os._exit(3))
hangs = _misbehaving(lambda: time.sleep(1000))
works_for_a_while = _misbehaving(_work_for_a_while)
hoards = _misbehaving(_hoard)
holds_the_gil = _misbehaving(_hold_the_gil)


def flaky(x):
    return right(x) + (random.random() < 0.5)


def stateful(x):
    """Right until it has seen a second dtype."""
    _seen_dtypes.add(x.dtype)
    return right(x) * len(_seen_dtypes)


def drops_the_tail(x):
    out = right(x).flatten().clone()
    if len(out) > 16:
        out[len(out) // 16 * 16 :] = 0
    return out.view(x.shape)


def raises_markup(x):
    if x.numel() > 5:
        raise ValueError('[bold]not markup[/bold] \x1b[31m\x07 """ \nimport os')
    return right(x)
