"""`fake`: fake tensors predict the outputs' shapes, dtypes and strides. Compilers plan memory from them."""

from collections.abc import Iterator, Sequence

import torch

from opwright._torch import FAKE_MODE_SOURCE, IS_ALIAS_SOURCE, is_custom_op, is_plain_function
from opwright.checks._agreement import against_plain_run, explained
from opwright.checks._check import Check
from opwright.checks._torch_errors import (
    lacks_fake_kernel,
    touches_memory,
)
from opwright.checks._transforms import under_transform
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import EarlyVerdict, Mismatch, Verdict, differs, first_problem, not_applicable
from opwright.execution.program import Program
from opwright.inputs.choices import Scope
from opwright.judge.base import same_form


def _faking(trial: Trial, name: str, *then: str) -> Program:
    """The call on fake tensors, whose outputs `then` finds in `fakes`."""
    inputs = f"inputs = [mode.from_tensor(t) for t in [{', '.join(trial.recipe.names)}]]"
    return trial.program.wrapped(name, (), [*FAKE_MODE_SOURCE, inputs, "with mode:", "    fakes = f(*inputs)", *then])


def _predicting(trial: Trial) -> Program:
    """Returns zeros laid out like each fake output. A size that depends on data is taken from the real one."""
    return _faking(
        trial,
        "predicted",
        "known = lambda t: all(type(n) is int for n in (*t.shape, *t.stride()))",
        f"pairs = zip(fakes, f({', '.join(trial.recipe.names)}))",
        "like = lambda t: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype).zero_()",
        "return [like(t) if known(t) else real.to(t.dtype) for t, real in pairs]",
    )


#: What else a hand-written fake kernel can get wrong, as source over an output `t` and the inputs `given`.
_FACTS = (
    (Cause("wrong_offset", "wrong storage offset"), "t.storage_offset()"),
    (Cause("wrong_fake_device", "wrong device"), "t.device.type"),
    (Cause("wrong_aliasing", "wrong aliasing of inputs"), f"[{IS_ALIAS_SOURCE}(t, each) for each in given]"),
)
_NO_FAKE_KERNEL = Cause("no_fake_kernel", "it has no fake kernel")
_NEEDS_FAKE_KERNEL = Cause(
    "needs_fake_kernel",
    "it reads its tensors' memory, so it needs a fake kernel: use torch.library.custom_op and register_fake",
)
_HOW = "under fake tensors"


def _other_facts(trial: Trial) -> Iterator[Verdict]:
    names = f"[{', '.join(trial.recipe.names)}]"
    for cause, fact in _FACTS:
        facts = f"facts = lambda outputs, given: [{fact} for t in outputs]"
        program = _faking(
            trial, "agree", facts, f"return [torch.tensor(bool(facts(fakes, inputs) == facts(f(*{names}), {names})))]"
        )
        if not trial.run(program, trial.sample.fresh()).outputs[0]:
            yield Verdict("fail", cause.under(_HOW), mismatch=Mismatch("bool(out[0])", False, True))


def _strides(fakes: Sequence[torch.Tensor], reals: Sequence[torch.Tensor]) -> Iterator[Verdict]:
    for k, (fake, real) in enumerate(zip(fakes, reals, strict=True)):
        dims = [dim for dim, extent in enumerate(real.shape) if extent > 1 and real.numel()]
        predicted, actual = ([tensor.stride(dim) for dim in dims] for tensor in (fake, real))
        if predicted != actual:
            yield differs(
                Cause("wrong_strides", "wrong strides"), f"[out[{k}].stride(dim) for dim in {dims}]", predicted, actual
            )


def run(trial: Trial) -> Verdict:
    if trial.baseline.returns_number:
        return not_applicable("it returns a Python number, which a fake tensor cannot predict")
    try:
        reals = trial.run(trial.program, trial.sample.fresh()).raw
    except EarlyVerdict:
        return not_applicable("the plain call raises, which `values` reports")
    try:
        fakes = trial.run(_predicting(trial), trial.sample.fresh()).raw
    except EarlyVerdict as raised:
        if is_custom_op(trial.subject) and lacks_fake_kernel(raised.verdict.error):
            return Verdict("error", _NO_FAKE_KERNEL, f"{_NO_FAKE_KERNEL}: use torch.library.register_fake", stage="run")
        if is_plain_function(trial.subject) and touches_memory(raised.verdict.error):
            return Verdict("unsupported", _NEEDS_FAKE_KERNEL, raised.verdict.detail)
        return under_transform(trial, raised.verdict)
    verdict = same_form(
        fakes, reals, trial.baseline.labels if len(reals) == len(trial.baseline.labels) else [""] * len(reals)
    )
    if not verdict.failed:
        verdict = first_problem(_strides(fakes, reals))
    if not verdict.failed and is_custom_op(trial.subject) and not trial.recipe.empty:
        return first_problem(_other_facts(trial))
    # Either the fake or the real kernel may be the one to change.
    return against_plain_run(explained(verdict, _HOW))


SPEC = CheckSpec("fake", order=120, cost=10, traces=True, form_only=True)
CHECK = Check(
    SPEC,
    run,
    budget=(4, 30, 600),
    scope=Scope(values=("normal",), max_size=1100),
    varied=("mixed", "permuted"),
    varied_budget=(1, 8, 150),
    needs=("eager",),
)
