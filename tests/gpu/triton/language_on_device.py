"""The rarer parts of Triton's language. test_simulator.py runs this file."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from gpu.triton.launching import launch
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

import opwright
from opwright.gpu.ptx.libdevice import libdevice_function


@pytest.fixture(autouse=True)
def as_a_b200():
    """Only it can gather through a descriptor."""
    with opwright.watch_kernels(gpu="B200"):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


@triton.jit
def _unary(X, Y, F: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(Y + i, F(tl.load(X + i)))


def applied(function, x, dtype=None):
    launch(_unary, (1,), x, y := torch.zeros_like(x, dtype=dtype), function, len(x))
    return y


@triton.jit
def _same(x):
    return x


def test_casts_to_integers_saturate():
    x = torch.tensor([1e5, -1e5, -2.7, 1e30])
    assert applied(_same, x, torch.int16).tolist() == [32767, -32768, -2, 32767]
    assert applied(_same, x, torch.int32).tolist() == [100000, -100000, -2, 2**31 - 1]


@triton.jit
def _through_e4b15(x):
    return x.to(tl.float8e4b15).to(tl.float32)


def test_float8():
    x = torch.tensor([0.5, -0.75, 1.125, 3e4])
    assert applied(_through_e4b15, x).tolist() == [0.5, -0.75, 1.125, 1.75]
    assert applied(_same, x, torch.float8_e4m3fn).float().tolist() == [0.5, -0.75, 1.125, 448]
    assert applied(_same, x, torch.float8_e5m2).float().tolist() == [0.5, -0.75, 1, 28672]


@triton.jit
def _packed(x):
    return tl.inline_asm_elementwise("fma.rn.f16x2 $0, $1, $1, $1;", "=r,r", [x], tl.float16, True, 2)


@triton.jit
def _counting(x):
    code: tl.constexpr = """{
        .reg .pred p; .reg .b32 n;
        mov.b32 n, $1; mov.b32 $0, 0;
        again: shr.u32 n, n, 1; add.s32 $0, $0, 1; setp.ne.s32 p, n, 0; @p bra again;
    }"""
    return tl.inline_asm_elementwise(code, "=r,r", [x], tl.int32, True, 1)


@triton.jit
def _by_lane(x):
    return tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r,r", [x], tl.int32, True, 1)


def test_inline_assembly():
    x = torch.randn(8).half()
    assert torch.equal(applied(_packed, x), (x.double() * x + x).half())
    assert applied(_counting, torch.tensor([1, 5, 255, 256]).int()).tolist() == [1, 3, 8, 9]
    with pytest.raises(NotImplementedError, match=r"%laneid is not simulated, in the inline assembly at language"):
        applied(_by_lane, x.int())


@triton.jit
def _load_in_assembly(X, Y, shift):
    i = tl.arange(0, 4)
    code: tl.constexpr = "ld.global.nc.v2.f32 {$0, $1}, [$2 + 8];"
    a, b = tl.inline_asm_elementwise(code, "=f,=f,l", [X + 2 * i + shift], (tl.float32, tl.float32), False, 1)
    tl.inline_asm_elementwise("st.global.f32 [$1], $2;", "=r,l,f", [Y + i, a * b], tl.int32, False, 1)


def test_accesses_in_assembly_are_checked():
    launch(_load_in_assembly, (1,), torch.arange(10.0), y := torch.zeros(4), 0)
    assert y.tolist() == [6, 20, 42, 72]
    with pytest.raises(AssertionError, match="reads out of bounds of X"):
        launch(_load_in_assembly, (1,), torch.arange(10.0), y, 2)


def test_every_function_of_libdevice_is_known():
    symbols = set(
        re.findall(r'"(__nv_\w+)"', Path(tl.__file__).with_name("extra").joinpath("cuda/libdevice.py").read_text())
    )
    assert len(symbols) > 250 and all(libdevice_function(each, np.dtype("float32")) for each in symbols)


@triton.jit
def _directed(x):
    return libdevice.div_ru(1.0, x) - libdevice.div_rd(1.0, x)


@triton.jit
def _on_bits(x):
    return libdevice.brev(x) + libdevice.ffs(x) + libdevice.byte_perm(x, x, 0x1110) + libdevice.mulhi(x, -(2**30))


def test_directed_rounding_and_bits_in_libdevice():
    assert list(map(Fraction, applied(_directed, torch.tensor([3.0, 4.0])).tolist())) == [Fraction(1, 2**25), 0]
    assert applied(_on_bits, torch.tensor([2, 12]).int()).tolist() == [2**30 + 2 + 2 - 1, 3 * 2**28 + 3 + 12 - 3]


@triton.jit
def _scaled(A, Scales, B, C):
    m, k = tl.arange(0, 32), tl.arange(0, 64)
    a, scales = tl.load(A + m[:, None] * 32 + m[None, :]), tl.load(Scales + m[:, None] * 2 + tl.arange(0, 2)[None, :])
    b = tl.load(B + k[:, None] * 32 + m[None, :])
    tl.store(C + m[:, None] * 32 + m[None, :], tl.dot_scaled(a, scales, "e2m1", b, None, "bf16"))


def test_a_scaled_product():
    codes, scales = torch.randint(16, (32, 64)), torch.randint(125, 130, (32, 2), dtype=torch.uint8)
    sizes, b = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), torch.randn(64, 32).bfloat16()
    a = torch.cat([sizes, -sizes])[codes] * (2 ** (scales - 127.0)).repeat_interleave(32, 1)
    launch(_scaled, (1,), (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8), scales, b, c := torch.zeros(32, 32))
    torch.testing.assert_close(c, a @ b.float(), rtol=1e-4, atol=1e-3)


@triton.jit
def _by_descriptor(source, Y, rows):
    target = tl.make_tensor_descriptor(Y, [rows, 8], [8, 1], [4, 8])
    target.store([tl.program_id(0) * 4, 0], source.load([tl.program_id(0) * 4, 0]) + 1)


@triton.jit
def _by_rows(source, target):
    i = tl.arange(0, 8)
    target.scatter(source.gather(9 - i, 0), 2 * i, 0)


@triton.jit
def _largest(source, target):
    target.atomic_max([0, 0], source.load([0, 0]))


def test_tensor_descriptors():
    x, y = torch.randn(6, 8), torch.zeros(6, 8)
    launch(_by_descriptor, (2,), TensorDescriptor.from_tensor(x, [4, 8]), y, 6)
    assert torch.equal(y, x + 1)
    x, y = torch.randn(9, 8), torch.ones(8, 8)
    launch(_by_rows, (1,), *(TensorDescriptor.from_tensor(each, [1, 8]) for each in (x, y)))
    assert torch.equal(y[2::2], x.flip(0)[:3]) and not y[0].any() and y[1::2].eq(1).all()
    x, y = torch.full((4, 8), 2**31 + 5).to(torch.uint32), torch.ones(4, 8).to(torch.uint32)
    launch(_largest, (1,), *(TensorDescriptor.from_tensor(each, [4, 8]) for each in (x, y)))
    assert y.tolist() == x.tolist()


@triton.jit
def _polling(Flag, Y, wanted, TIMEOUT: tl.constexpr):
    tl.extra.cuda.gdc_wait()
    if tl.program_id(0) == 1:
        tl.store(Y, 7)
        tl.atomic_xchg(Flag, 1)
    elif tl.atomic_poll(Flag, wanted, timeout_ns=TIMEOUT):
        tl.store(Y + 1, tl.load(Y))
    tl.extra.cuda.gdc_launch_dependents()


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="this Triton has no atomic_poll")
def test_polling_in_a_dependent_launch():
    def polled(wanted, timeout):
        launch(_polling, (2,), torch.zeros(1).int(), y := torch.zeros(2), wanted, timeout, launch_pdl=True)
        return y[1].item()

    assert (polled(1, None), polled(2, 100)) == (7, 0)
    with pytest.raises(AssertionError, match="deadlock"):
        polled(2, None)


def test_a_compiled_kernel_can_be_launched_again():
    with opwright.watch_kernels() as watched:
        x, y = torch.randn(4, device="cuda"), torch.zeros(4, device="cuda")
        compiled = _unary.warmup(x, y, _same, 4, grid=(1,))
        watched(compiled[(1, 1, 1)], x, y, _same, 4)
        assert torch.equal(x, y)
        with pytest.raises(AssertionError, match="writes out of bounds of Y"):
            watched(compiled[(1, 1, 1)], x, y[:3], _same, 4)
