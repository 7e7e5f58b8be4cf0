"""PTX's types, and their bits in a register. A register is held as uint64, whatever its width."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class PtxType(NamedTuple):
    dtype: np.dtype
    #: Those of one element. A packed type has a `count` of 2, and its arrays have a last dimension of that length.
    bits: int
    count: int = 1  # type: ignore[assignment]

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "iub"

    def read(self, register: np.ndarray) -> np.ndarray:
        if self.count > 1:
            register = np.stack([register, register >> np.uint64(self.bits)], -1) & np.uint64((1 << self.bits) - 1)
        if self.dtype == bool:
            return register != 0
        return register.astype(f"u{self.dtype.itemsize}").view(self.dtype)

    def written(self, values: np.ndarray) -> np.ndarray:
        """A signed integer is extended, as it is into a wider register."""
        values = np.asarray(values).astype(self.dtype, copy=False)
        register = (values.view(f"u{values.itemsize}") if self.is_float else values).astype(np.uint64)
        return register[..., 0] | register[..., 1] << np.uint64(self.bits) if self.count > 1 else register


def _type(dtype: Any, count: int = 1, bits: int = 0) -> PtxType:
    return PtxType(np.dtype(dtype), bits or 8 * np.dtype(dtype).itemsize, count)


TYPES = {
    **{f"{kind}{bits}": _type(f"uint{bits}") for kind in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": _type(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": _type(f"float{bits}") for bits in (16, 32, 64)},
    "pred": _type(bool),
    "tf32": _type(np.float32),
    "bf16": _type(ml_dtypes.bfloat16),
    "u16x2": _type(np.uint16, 2),
    "s16x2": _type(np.int16, 2),
    "f16x2": _type(np.float16, 2),
    "f32x2": _type(np.float32, 2),
    "bf16x2": _type(ml_dtypes.bfloat16, 2),
    "e4m3x2": _type(ml_dtypes.float8_e4m3fn, 2),
    "e5m2x2": _type(ml_dtypes.float8_e5m2, 2),
    "ue8m0x2": _type(ml_dtypes.float8_e8m0fnu, 2),
    "e2m3x2": _type(ml_dtypes.float6_e2m3fn, 2),
    "e3m2x2": _type(ml_dtypes.float6_e3m2fn, 2),
    "e2m1x2": _type(ml_dtypes.float4_e2m1fn, 2, bits=4),
}


class Name(NamedTuple):
    """An instruction's name, taken apart."""

    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]

    @staticmethod
    def of(text: str) -> "Name":
        opcode, *rest = text.split(".")
        return Name(opcode, tuple(x for x in rest if x not in TYPES), tuple(x for x in rest if x in TYPES))

    def choice(self, *options: str) -> str:
        return next((each for each in self.modifiers if each in options), "")


class Semantics(NamedTuple):
    """What an instruction computes, from arrays of the `sources` types. The last of those stands for any more."""

    function: Callable[..., Any]
    result: str
    sources: tuple[str, ...]
    #: The modifiers that it has taken into account.
    known: str = ""
