"""`fake`: fake tensors predict the outputs' shapes, dtypes and strides. Compilers plan memory from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from opwright._torch import FAKE_MODE_SOURCE
from opwright.checks._check import Check
from opwright.checks._program import Program
from opwright.checks._transforms import under_transform
from opwright.checks._trial import Settled, Trial, explained
from opwright.core.verdict import NOT_APPLICABLE, Verdict, differs, first_problem
from opwright.inputs.choices import Scope
from opwright.judge.base import same_form


def _predicting(trial: Trial) -> Program:
    """Returns an uninitialised tensor like each fake output. A size that depends on data is taken from the real one."""
    names = ", ".join(trial.names)
    body = [
        *FAKE_MODE_SOURCE,
        f"inputs = [mode.from_tensor(t) for t in [{names}]]",
        "with mode:",
        "    fakes = f(*inputs)",
        "known = lambda t: all(type(n) is int for n in (*t.shape, *t.stride()))",
        "return [",
        "    torch.empty_strided(t.shape, t.stride(), dtype=t.dtype) if known(t) else real.to(t.dtype)",
        f"    for t, real in zip(fakes, f({names}))",
        "]",
    ]
    return trial.program.wrapped("predicted", (), body)


def _strides(fakes: Sequence[torch.Tensor], reals: Sequence[torch.Tensor]) -> Iterator[Verdict]:
    for k, (fake, real) in enumerate(zip(fakes, reals, strict=True)):
        dims = [dim for dim, extent in enumerate(real.shape) if extent > 1 and real.numel()]
        predicted, actual = ([tensor.stride(dim) for dim in dims] for tensor in (fake, real))
        if predicted != actual:
            yield differs("wrong strides", f"[out[{k}].stride(dim) for dim in {dims}]", predicted, actual)


def _against_real(verdict: Verdict) -> Verdict:
    """Either side may be the one to change, so a script compares the two and quotes neither."""
    mismatch = verdict.mismatch
    if mismatch is None:
        return verdict
    return replace(verdict, mismatch=replace(mismatch, expected_probe=mismatch.probe.replace("out", "plain")))


def run(trial: Trial) -> Verdict:
    if not isinstance(trial.result, (torch.Tensor, tuple, list)):
        return NOT_APPLICABLE
    try:
        reals = trial.run(trial.program, trial.sample.fresh()).raw
    except Settled:
        return NOT_APPLICABLE  # `values` reports it.
    try:
        fakes = trial.run(_predicting(trial), trial.sample.fresh()).raw
    except Settled as raised:
        return under_transform(trial, raised.verdict)
    verdict = same_form(fakes, reals, trial.labels if len(reals) == len(trial.labels) else [""] * len(reals))
    if not verdict.failed:
        verdict = first_problem(_strides(fakes, reals))
    return _against_real(explained(verdict, "under fake tensors"))


CHECK = Check("fake", run, budget=(12, 80, 600), scope=Scope(values=("normal",), max_size=1100), needs=("eager",))
