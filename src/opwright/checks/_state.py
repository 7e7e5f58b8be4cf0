"""Whose fault a mismatch is, where the candidate may not have been given the reference's parameters."""

from collections.abc import Callable
from dataclasses import replace

import torch

from opwright._torch import poisoning_empty
from opwright.checks._models import Models, build_models, subject_of
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.errors import some_of
from opwright.core.verdict import Verdict
from opwright.judge.mismatch import has_values, is_gross
from opwright.subjects.pairing import checkpoint_of, held_by, is_equal, match_state, state_of
from opwright.subjects.space import STATE

Judge = Callable[[Trial, Models], Verdict]

_UNMATCHED = Cause("state_unmatched", "it differs, but the reference's parameters could not be given to it")
_OWN_STATE = "it was judged with the state that its constructor made from the same seed, and took no other"


def missing_from(models: Models) -> list[str]:
    return [name for name in checkpoint_of(models.reference) if name not in models.names]


def _unshared(models: Models) -> dict[str, torch.Tensor]:
    """What the candidate holds beside the state that it shares with the reference."""
    state = state_of(models.candidate)
    shared = {id(state[name]) for name in models.names.values()}
    return {path: each for path, each in held_by(models.candidate).items() if id(each) not in shared}


def _weights_among(held: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    return [each for each in held.values() if each.ndim and each.is_floating_point()]


def holds_other_state(trial: Trial, copied: Models) -> bool:
    """Whether the candidate holds something that may stand for the reference's state, as a packed weight does.

    Such a tensor changes when the parameters are drawn anew. A table, a mask or a scratch tensor does not.
    """
    if missing_from(copied) and _weights_among(_unshared(copied)):
        return True
    seed = subject_of(trial).space.seed
    with poisoning_empty():
        first = _unshared(build_models(trial, copy_state=True, random_state=False))
        other = build_models(trial, copy_state=False, random_state=True, seed=seed + 1)
    second = held_by(other.candidate)
    return any(path not in second or not is_equal(each, second[path]) for path, each in first.items())


def fresh_models(trial: Trial) -> Models:
    """Both sides, with the reference's state copied if that is known to work."""
    copied = build_models(trial, copy_state=True)
    return build_models(trial, copy_state=False) if holds_other_state(trial, copied) else copied


def _drew_the_same(models: Models) -> bool:
    """Whether the candidate's constructor made the reference's parameters from the same seed, however arranged."""
    held = (
        each.detach().flatten().float().cpu() for each in held_by(models.candidate).values() if not each.is_complex()
    )
    theirs = torch.cat([torch.empty(0), *held])
    ours = (each.detach().flatten()[:256].float() for each in state_of(models.reference).values() if each.requires_grad)
    return all(torch.isin(each, theirs).all() for each in ours if len(each.unique()) > 1)


def _has_constant_parameter(model: torch.nn.Module) -> bool:
    return any(each.numel() > 1 and each.min() == each.max() for each in model.parameters() if each.is_floating_point())


def passes_the_example(trial: Trial, judge: Judge, *, copy_state: bool) -> bool:
    """With parameters that are made as this case's are. That shows that they, and any random draws, are in place."""
    params = {name: label for name, label in trial.recipe.case.params.items() if name in ("dtype", STATE)}
    if params == dict(trial.recipe.case.params):
        return False
    example = trial.of_case(params)
    return judge(example, build_models(example, copy_state=copy_state)).status == "pass"


def _doubt(copied: Models, failure: Verdict, *, is_packed: bool, drew_the_same: bool) -> str:
    """Why the state may be to blame, if it may."""
    missing = missing_from(copied)
    guessed = match_state(checkpoint_of(copied.reference), checkpoint_of(copied.candidate))[1]
    if guessed and is_gross(failure):
        return f"its match for {some_of(guessed)} is a guess. Give them the reference's names"
    # The same numbers may have been dealt to several layers in another order.
    is_several = len({name.rpartition(".")[0] for name in missing}) > 1
    if is_packed and (not drew_the_same or (is_several and is_gross(failure))):
        return f"it has no match by name or shape for {some_of(missing)}" if missing else "it holds other tensors"
    return ""


def second_opinion(
    trial: Trial, copied: Models, failure: Verdict, judge: Judge, *, is_forward_right: bool
) -> tuple[Verdict, Models | None]:
    """The verdict on a mismatch with the reference's state copied, and for a failure, the models that show it.

    A candidate that packs its weights in its constructor cannot be given others afterwards. So before it is accused,
    it is also tried with the state that it made itself, from the same seed.
    """
    is_random, own, own_verdict = STATE in trial.recipe.drawn, copied, failure
    if copied.replaced or is_random:
        own = build_models(trial, copy_state=False)
        own_verdict = judge(trial, own)
        # A constructor that sets its parameters to constants has undone the random ones, so this pass shows less.
        is_undone = is_random and _has_constant_parameter(own.reference)
        if own_verdict.status == "pass" and not (is_undone and not _weights_among(_unshared(copied))):
            return replace(own_verdict, limits=(_OWN_STATE, *own_verdict.limits)), None
    is_packed = holds_other_state(trial, copied)
    if is_packed and not own_verdict.failed:
        return own_verdict, None
    models, verdict = (own, own_verdict) if is_packed else (copied, failure)
    if is_forward_right or not has_values(verdict):
        return verdict, models
    doubt = _doubt(copied, verdict, is_packed=is_packed, drew_the_same=is_packed and _drew_the_same(own))
    if not doubt or passes_the_example(trial, judge, copy_state=models.copied):
        return verdict, models
    return Verdict("inconclusive", _UNMATCHED, doubt), None


def may_be_due_to_state(trial: Trial, copied: Models, verdict: Verdict) -> bool:
    task = subject_of(trial).space.task
    is_copied = task.has_candidate and not task.is_built and bool(checkpoint_of(copied.reference))
    return is_copied and verdict.failed and has_values(verdict)
