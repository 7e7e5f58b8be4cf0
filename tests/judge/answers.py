"""Putting one answer before a judge, with no runner in between."""

import numpy as np
import torch

from opwright import Arithmetic
from opwright.judge.arrays import to_array, to_tensor
from opwright.judge.oracle import Oracle


def _as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def verdict(judge, answer, eager, numpy, *inputs, own=False, drawn=None, **arithmetic):
    """`eager` and `numpy` are functions of `inputs`, which are called x, y and z. With `own`, eager is on trial."""

    def evaluate(arrays):
        if numpy is None:
            return [to_array(out) for out in _as_tuple(eager(*map(to_tensor, arrays)))]
        return [np.asarray(out) for out in _as_tuple(numpy(*arrays))]

    named, outputs = dict(zip("xyz", inputs, strict=False)), _as_tuple(eager(*inputs))
    oracle = Oracle(
        inputs=named,
        data=list(named),
        eager=outputs,
        run_eager=lambda tensors: _as_tuple(eager(*tensors)),
        evaluate=evaluate,
        labels=[""] * len(outputs),
        rng=lambda: np.random.default_rng(0),
        drawn=drawn or {},
        arithmetic=Arithmetic(**arithmetic),
        independent=numpy is not None,
        judging_eager=own,
    )
    return judge.verdict(oracle, _as_tuple(answer))


def status(*args, **kwargs):
    return verdict(*args, **kwargs).status


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def tf32(x):
    """Rounded to 10 bits of mantissa."""
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
