"""Discrete Fourier transforms."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, any_tensor
from opwright.catalog.families._windows import Window
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, COMPLEX, FLOATS, FULL_FLOATS, INTEGERS
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import normwise, rounded
from opwright.judge.exact import bitwise

_REAL = FULL_FLOATS + INTEGERS + BOOL
_NORMS = ("backward", "forward", "ortho")


def _by_scipy(name: str) -> Function:
    def reference(x: Array, *args: Any, dim: Any = OMIT, **options: Any) -> Array:
        import scipy.fft  # It is slow to import.

        axes = {} if dim is OMIT else {"axis" if name.endswith("fft") else "axes": dim}
        return getattr(scipy.fft, name)(x, *args, **axes, **options)

    return reference


def _transform(name: str) -> OpInfo:
    """The name tells the kind: of one, two or any dimensions, and from real numbers, to them, or neither."""
    from_real, to_real = name.startswith(("rfft", "ihfft")), name.startswith(("irfft", "hfft"))

    def inputs(draw: Draw) -> Call:
        # Which outputs an infinity turns into NaN depends on the algorithm.
        rank = (2 if name.endswith("2") else 1, 5)
        x = draw.tensor("x", dtypes=_REAL if from_real else _REAL + COMPLEX, rank=rank, max_size=4099, domain=FINITE)
        dim, lengths = _one_dim(draw, x) if name.endswith("fft") else _several_dims(draw, x, name.endswith("2"))
        sizes = {"same": lengths, "trimmed": [(n + 1) // 2 for n in lengths], "padded": [n + 3 for n in lengths]}
        # Without a size, a half spectrum of one element stands for no points.
        size = draw.choice("size", ({} if to_real and lengths[-1] == 1 else {OMIT: OMIT}) | sizes)
        size = {"n": size and size[0]} if name.endswith("fft") else {"s": size}
        return call(x, **size, dim=dim, norm=draw.option("norm", *_NORMS))

    invalid = (
        {"0-d input": call(shaped())} if not name.endswith("n") else {"repeated dim": call(shaped(2, 3), dim=(1, -1))}
    )
    return OpInfo(getattr(torch.fft, name), inputs, numpy=_by_scipy(name), judge=normwise, invalid=invalid)


def _one_dim(draw: Draw, x: TensorSpec) -> tuple[Any, list[int]]:
    dim = draw.dim("dim", of=x, nonempty=True, also=[OMIT] if x.shape[-1] else [])
    return dim, [x.shape[-1 if dim is OMIT else dim]]


def _several_dims(draw: Draw, x: TensorSpec, two: bool) -> tuple[Any, list[int]]:
    options: list[tuple[int, ...]] = [(-2, -1), (1, 0), (0, -1)] if x.ndim > 1 else []
    if not two:
        options.append((0,))
    dims = draw.option("dim", *options)
    lengths = [x.shape[dim] for dim in dims or ((-2, -1) if two else range(x.ndim))]
    draw.require(all(lengths))
    return dims, lengths


def _shifting(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    return call(x, draw.dims("dim", of=x, also=[OMIT]))


def _frequencies(draw: Draw) -> Call:
    return call(draw.extent("n", 1, 4099), d=draw.option("d", 0.5, 3.0), dtype=draw.dtype(FLOATS))


def _stft(
    x: Array,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: Array,
    center: bool = True,
    pad_mode: Any = "reflect",
    normalized: bool = False,
    onesided: bool = True,
    return_complex: bool = True,
) -> Array:
    margin = n_fft // 2 if center else 0
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(margin, margin)], pad_mode)
    left = (n_fft - win_length) // 2
    frames = Window.of(1, n_fft, hop_length).slide(x) * np.pad(window, (left, n_fft - win_length - left))
    return (np.fft.rfft if onesided else np.fft.fft)(frames, norm="ortho" if normalized else None).swapaxes(-1, -2)


@opinfo(torch.stft, numpy=_stft, judge=normwise)
def stft(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    n_fft, hop, shorter = (
        draw.choice("n_fft", (8, 7, 16)),
        draw.choice("hop", (2, 1, 5)),
        draw.choice("shorter", (0, 3)),
    )
    x = draw.tensor("x", (*draw.choice("batch", [(), (2,)]), draw.extent("length", 16, 1025)), domain=FINITE)
    options = {name: draw.flag(name) for name in ("center", "normalized", "onesided")}
    window, padding = draw.tensor("window", (n_fft - shorter,), domain=MODERATE), draw.option("pad_mode", "constant")
    return call(x, n_fft, hop, n_fft - shorter, window, pad_mode=padding, **options, return_complex=True)


OPS = [
    *(_transform(kind + dims) for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for dims in ("", "2", "n")),
    OpInfo(torch.fft.fftshift, _shifting, numpy=np.fft.fftshift, judge=bitwise),
    OpInfo(torch.fft.ifftshift, _shifting, numpy=np.fft.ifftshift, judge=bitwise),
    OpInfo(torch.fft.fftfreq, _frequencies, numpy=lambda n, d=1, dtype=None: np.fft.fftfreq(n, d), judge=rounded),
    OpInfo(torch.fft.rfftfreq, _frequencies, numpy=lambda n, d=1, dtype=None: np.fft.rfftfreq(n, d), judge=rounded),
]
