"""`fake`: fake tensors predict the outputs' shapes, dtypes and strides. Compilers plan memory from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from opwright._torch import FAKE_MODE_SOURCE, IS_ALIAS_SOURCE, is_custom_op
from opwright.checks._check import Check
from opwright.checks._program import Program
from opwright.checks._transforms import under_transform
from opwright.checks._trial import Settled, Trial, explained
from opwright.core.verdict import NOT_APPLICABLE, Mismatch, Verdict, differs, first_problem
from opwright.inputs.choices import Scope
from opwright.judge.base import same_form


def _faking(trial: Trial, name: str, *then: str) -> Program:
    """The call on fake tensors, whose outputs `then` finds in `fakes`."""
    inputs = f"inputs = [mode.from_tensor(t) for t in [{', '.join(trial.names)}]]"
    return trial.program.wrapped(name, (), [*FAKE_MODE_SOURCE, inputs, "with mode:", "    fakes = f(*inputs)", *then])


def _predicting(trial: Trial) -> Program:
    """Returns an uninitialised tensor like each fake output. A size that depends on data is taken from the real one."""
    return _faking(
        trial,
        "predicted",
        "known = lambda t: all(type(n) is int for n in (*t.shape, *t.stride()))",
        f"pairs = zip(fakes, f({', '.join(trial.names)}))",
        "like = lambda t: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype)",
        "return [like(t) if known(t) else real.to(t.dtype) for t, real in pairs]",
    )


#: What else a hand-written fake kernel can get wrong, as source over an output `t` and the inputs `given`.
_FACTS = {
    "wrong storage offset": "t.storage_offset()",
    "wrong device": "t.device.type",
    "wrong aliasing of inputs": f"[{IS_ALIAS_SOURCE}(t, each) for each in given]",
}


def _other_facts(trial: Trial) -> Iterator[Verdict]:
    names = f"[{', '.join(trial.names)}]"
    for cause, fact in _FACTS.items():
        facts = f"facts = lambda outputs, given: [{fact} for t in outputs]"
        program = _faking(
            trial, "agree", facts, f"return [torch.tensor(bool(facts(fakes, inputs) == facts(f(*{names}), {names})))]"
        )
        if not trial.run(program, trial.sample.fresh()).outputs[0]:
            yield Verdict("fail", f"{cause} under fake tensors", mismatch=Mismatch("bool(out[0])", False, True))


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
    if trial.returns_number:
        return NOT_APPLICABLE
    try:
        reals = trial.run(trial.program, trial.sample.fresh()).raw
    except Settled:
        return NOT_APPLICABLE  # `values` reports it.
    try:
        fakes = trial.run(_predicting(trial), trial.sample.fresh()).raw
    except Settled as raised:
        if is_custom_op(trial.subject) and "UnsupportedOperatorException" in raised.verdict.detail:
            return Verdict(
                "error", "it has no fake kernel", "it has no fake kernel: use torch.library.register_fake", stage="run"
            )
        return under_transform(trial, raised.verdict)
    verdict = same_form(fakes, reals, trial.labels if len(reals) == len(trial.labels) else [""] * len(reals))
    if not verdict.failed:
        verdict = first_problem(_strides(fakes, reals))
    if not verdict.failed and is_custom_op(trial.subject) and not trial.recipe.empty:
        return first_problem(_other_facts(trial))
    return _against_real(explained(verdict, "under fake tensors"))


CHECK = Check("fake", run, budget=(4, 30, 600), scope=Scope(values=("normal",), max_size=1100), needs=("eager",))
