"""cuBLAS's products, computed by PyTorch. They count as its work, and never as the user's kernel."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from opwright.gpu.faults import CannotSimulate

#: Gives the elements of a dtype at an address, with a shape and strides. It raises if they leave their tensor.
View = Callable[[int, torch.dtype, Sequence[int], Sequence[int]], torch.Tensor]

INVALID_VALUE = 7
_BY_LETTER = {"S": torch.float32, "D": torch.float64, "H": torch.float16}
_BY_DATA_TYPE = {0: torch.float32, 1: torch.float64, 2: torch.float16, 14: torch.bfloat16}
_BY_COMPUTE_TYPE = {64: torch.float16, 70: torch.float64}
#: What the compute types that trade digits for speed round their operands to.
_FAST = {74: torch.float16, 75: torch.bfloat16}


class _Matrix(NamedTuple):
    address: int
    dtype: torch.dtype
    leading: int
    batch_stride: int


def _int(word: int) -> int:
    return ctypes.c_int32(word).value


def _number(address: int, dtype: torch.dtype) -> float:
    return float(torch.frombuffer(bytearray(ctypes.string_at(address, dtype.itemsize)), dtype=dtype).tolist()[0])


def _matrix(words: Iterator[int], dtype: torch.dtype | None, *, is_batched: bool) -> _Matrix:
    address = next(words)
    if dtype is None and (dtype := _BY_DATA_TYPE.get(code := _int(next(words)))) is None:
        raise CannotSimulate(f"cuBLAS's data type {code} is not simulated")
    return _Matrix(address, dtype, _int(next(words)), ctypes.c_int64(next(words)).value if is_batched else 0)


def gemm(name: str, arguments: Sequence[int], view: View) -> int:
    """Its matrices are stored by columns."""
    words, is_batched, dtype = iter(arguments[1:]), "Batched" in name, _BY_LETTER.get(name[6])
    first_is_transposed, second_is_transposed, m, n, k = (_int(next(words)) for _ in range(5))
    alpha, a, b = (
        next(words),
        _matrix(words, dtype, is_batched=is_batched),
        _matrix(words, dtype, is_batched=is_batched),
    )
    beta, c = next(words), _matrix(words, dtype, is_batched=is_batched)
    count, compute = _int(next(words)) if is_batched else 1, 0 if dtype else _int(next(words))
    parts = [(a, m, k, first_is_transposed), (b, k, n, second_is_transposed), (c, m, n, 0)]
    if min(m, n, k, count) < 0 or any(
        each.leading < max(1, columns if flips else rows) for each, rows, columns, flips in parts
    ):
        return INVALID_VALUE
    left, right, result = (
        view(
            each.address,
            each.dtype,
            (count, rows, columns),
            (each.batch_stride, *((each.leading, 1) if flips else (1, each.leading))),
        )
        for each, rows, columns, flips in parts
    )
    scalars = dtype or _BY_COMPUTE_TYPE.get(compute, torch.float32)
    if compute in _FAST:
        left, right = left.to(_FAST[compute]), right.to(_FAST[compute])
    _accumulate(result, left, right, _number(alpha, scalars), _number(beta, scalars))
    return 0


def gemv(name: str, arguments: Sequence[int], view: View) -> int:
    _, is_transposed, m, n, alpha, a, leading, x, x_step, beta, y, y_step = arguments[:12]
    m, n, leading, dtype = _int(m), _int(n), _int(leading), _BY_LETTER[name[6]]
    if min(m, n) < 0 or leading < max(1, m) or min(_int(x_step), _int(y_step)) < 1:
        return INVALID_VALUE
    matrix = view(a, dtype, (1, m, n), (0, 1, leading))
    matrix = matrix.mT if _int(is_transposed) else matrix
    vector, result = (
        view(at, dtype, (1, size, 1), (0, _int(step), 1))
        for at, size, step in ((x, matrix.shape[2], x_step), (y, matrix.shape[1], y_step))
    )
    _accumulate(result, matrix, vector, _number(alpha, dtype), _number(beta, dtype))
    return 0


def _accumulate(result: torch.Tensor, left: torch.Tensor, right: torch.Tensor, alpha: float, beta: float) -> None:
    wide = torch.promote_types(result.dtype, torch.float32)
    product = torch.bmm(left.to(wide), right.to(wide))
    product = product if alpha == 1 else product * alpha
    result.copy_(product + result.to(wide) * beta if beta else product)
