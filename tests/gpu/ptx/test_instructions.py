"""PTX's instructions, against Python's own integers and fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("ml_dtypes")
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.instructions import as_function
from opwright.gpu.ptx.machine import Machine
from opwright.gpu.ptx.parsing import parse

WORDS = st.integers(0, 2**32 - 1) | st.integers(0, 40)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)


class Nothing:
    def special(self, name):
        return None


def run(code, *operands):
    registers = {f"${k}": np.array([each], np.uint64) for k, each in enumerate(operands, 1)}
    with np.errstate(all="ignore"):
        Machine(registers, Nothing()).run(parse(code), 1)
    return int(registers["$0"][0]) % 2**32


def signed(x, bits=32):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def byte(x, k):
    return x >> 8 * k & 255


INTEGERS = {
    "mad.lo.s32 $0, $1, $2, $3": lambda a, b, c: a * b + c,
    "mul.hi.s32 $0, $1, $2": lambda a, b, c: signed(a) * signed(b) >> 32,
    "mul.wide.u32 w, $1, $2; mov.b64 {_, $0}, w": lambda a, b, c: a * b >> 32,
    "mul24.lo.s32 $0, $1, $2": lambda a, b, c: signed(a, 24) * signed(b, 24),
    "add.sat.s32 $0, $1, $2": lambda a, b, c: min(max(signed(a) + signed(b), -(2**31)), 2**31 - 1),
    "shr.s32 $0, $1, $2": lambda a, b, c: signed(a) >> min(b, 32),
    "shl.b32 $0, $1, $2": lambda a, b, c: a << min(b, 32),
    "shf.l.wrap.b32 $0, $1, $2, $3": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "lop3.b32 $0, $1, $2, $3, 0xEA": lambda a, b, c: a & b | c,
    "prmt.b32 $0, $1, $2, 0x8426": lambda a, b, c: (
        byte(b, 2) | byte(a, 2) << 8 | byte(b, 0) << 16 | (a >> 7 & 1) * 255 << 24
    ),
    "bfe.s32 $0, $1, 4, 8": lambda a, b, c: signed(a >> 4, 8),
    "bfi.b32 $0, $1, $2, 4, 8": lambda a, b, c: b & ~0xFF0 | a << 4 & 0xFF0,
    "bfind.u32 $0, $1": lambda a, b, c: a.bit_length() - 1,
    "popc.b32 $0, $1": lambda a, b, c: a.bit_count(),
    "brev.b32 $0, $1": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "sad.s32 $0, $1, $2, $3": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "dp4a.s32.u32 $0, $1, $2, $3": lambda a, b, c: c + sum(signed(byte(a, k), 8) * byte(b, k) for k in range(4)),
    "cvt.s32.s8 $0, $1": lambda a, b, c: signed(a, 8),
    "cvt.sat.u8.s32 $0, $1": lambda a, b, c: min(max(signed(a), 0), 255),
    "setp.lt.s32 p|q, $1, $2; selp.b32 $0, $1, $3, q": lambda a, b, c: c if signed(a) < signed(b) else a,
    "mov.b32 $0, -1; setp.hi.u32 p, $1, $2; @!p mov.b32 $0, $3": lambda a, b, c: -1 if a > b else c,
    "mov.b32 {l, h}, $1; mov.b32 $0, {h, l}": lambda a, b, c: a << 16 | a >> 16,
}


@given(WORDS, WORDS, WORDS)
def test_integers(a, b, c):
    for code, expected in INTEGERS.items():
        assert run(code, a, b, c) == expected(a, b, c) % 2**32, code


@given(FLOATS, FLOATS.filter(bool), st.sampled_from(["add", "mul", "div"]))
def test_directed_rounding_brackets_the_exact_result(a, b, opcode):
    exact = {"add": Fraction(a) + Fraction(b), "mul": Fraction(a) * Fraction(b), "div": Fraction(a) / Fraction(b)}[
        opcode
    ]
    with np.errstate(all="ignore"):
        down, up, inward = (
            as_function(f"{opcode}.{mode}.f32")(np.array([a]), np.array([b]))[0] for mode in ("rm", "rp", "rz")
        )
        assert float(down) <= exact <= float(up) and up in (down, np.nextafter(down, np.float32(math.inf)))
    assert inward == (down if exact >= 0 else up)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("cvt.rn.f16x2.f32 $0, 1.0, -2.0", 0x3C00C000),
        ("cvt.rz.bf16.f32 $0, 0f3F80FFFF", 0x3F80),
        ("cvt.rn.satfinite.e4m3x2.f32 $0, 1e9, 1.0", 0x7E38),
        ("cvt.rn.satfinite.e2m1x2.f32 $0, -2.5, 100.0", 0xC7),
        ("cvt.rn.f16x2.e2m1x2 $0, 0xC7", 0xC0004600),
        ("cvt.rp.satfinite.ue8m0x2.f32 $0, 2.5, 1.0", 0x817F),
        ("cvt.rna.tf32.f32 $0, 0f3F801000", 0x3F802000),
        ("cvt.rni.s32.f32 $0, 2.5", 2),
        ("cvt.rzi.u32.f32 $0, -3.0", 0),
        ("cvt.rmi.f32.f32 $0, -0.5", 0xBF800000),
        ("max.f32 $0, 0f7FC00000, 1.0", 0x3F800000),
        ("mul.ftz.f32 $0, 0f00000001, 4.0", 0),
        ("add.sat.f32 $0, 0.75, 0.5", 0x3F800000),
        ("ex2.approx.f16x2 $0, 0x3C000000", 0x40003C00),
        ("setp.geu.f32 p, 0f7FC00000, 1.0; selp.b32 $0, 1, 2, p", 1),
    ],
)
def test_floats(code, expected):
    assert run(code) == expected


@pytest.mark.parametrize("code", ["add.cc.u32 $0, 1, 2", "shfl.sync.bfly.b32 $0, 1, 1, 31, -1", "mov.u32 $0, %tid.x"])
def test_what_is_not_known_is_refused_and_not_guessed(code):
    with pytest.raises(CannotSimulate):
        run(code)


@given(
    st.lists(
        st.sampled_from(["{", "}", "\n", "// a; b\n", "/* ; */", ".reg .b32 a<2>;", "top:", " ", "\t"]), max_size=6
    )
)
def test_what_is_no_instruction_is_passed_over(noise):
    (instruction,) = parse(
        "".join([*noise, "@! p ld.global.L1::no_allocate.v2.b32 { a, b }, [ c + 4 ];", *noise])
    ).instructions
    assert instruction == ("ld.global.L1::no_allocate.v2.b32", ("{a,b}", "[c+4]"), "!p")
