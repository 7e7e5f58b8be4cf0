"""The inverse of the short-time Fourier transform."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, POSITIVE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX
from opwright.inputs.spec import shaped
from opwright.judge.bound import normwise


def _istft(
    x: Array,
    n_fft: int,
    win_length: int,
    window: Array,
    hop_length: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: Any = None,
    length: Any = None,
    return_complex: bool = False,
) -> Array:
    hop, left = hop_length or n_fft // 4, (n_fft - win_length) // 2
    window = np.pad(window, (left, n_fft - win_length - left))
    inverse: Any = np.fft.ifft if return_complex else np.fft.irfft
    frames = inverse(x.swapaxes(-1, -2), n_fft, norm="ortho" if normalized else None) * window
    total = n_fft + hop * (x.shape[-1] - 1)
    signal, envelope = np.zeros((*x.shape[:-2], total), frames.dtype), np.zeros(total, window.dtype)
    for k in range(x.shape[-1]):
        signal[..., k * hop : k * hop + n_fft] += frames[..., k, :]
        envelope[k * hop : k * hop + n_fft] += window**2
    margin = n_fft // 2 if center else 0
    kept = (signal / envelope)[..., margin : margin + length if length else total - margin]
    return np.pad(kept, [(0, 0)] * (kept.ndim - 1) + [(0, length - kept.shape[-1] if length else 0)])


@opinfo(
    torch.istft,
    numpy=_istft,
    judge=normwise,
    invalid={
        "real input": call(shaped(5, 3), 8, window=torch.ones(8)),
        "other frequencies": call(shaped(4, 3, dtype=torch.complex64), 8, window=torch.ones(8)),
        "window of zeros": call(shaped(5, 3, dtype=torch.complex64), 8, window=torch.zeros(8)),
    },
)
def istft(draw: Draw) -> Call:
    dtype, n_fft, hop = draw.dtype(COMPLEX), draw.choice("n_fft", (8, 7, 16)), draw.option("hop", 1, 3)
    center, onesided = draw.flag("center"), draw.flag("onesided")
    # Every sample that is returned must lie under some window.
    shorter = 0 if center is False else draw.choice("shorter", (0, 3))
    frames, frequencies = draw.extent("frames", 3, 67), n_fft if onesided is False else n_fft // 2 + 1
    x = draw.tensor("x", (*draw.choice("batch", [(), (2,)]), frequencies, frames), domain=FINITE)
    window = draw.tensor("window", (n_fft - shorter,), dtype=dtype.to_real(), domain=POSITIVE)
    lengths = {OMIT: OMIT, "trimmed": 2} | ({} if shorter else {"padded": 4 * frames + n_fft})
    return call(
        x,
        n_fft,
        hop_length=hop,
        win_length=n_fft - shorter,
        window=window,
        center=center,
        normalized=draw.flag("normalized"),
        onesided=onesided,
        length=draw.choice("length", lengths),
        return_complex=draw.flag("return_complex") if onesided is False else OMIT,
    )
