"""`gradients`: a candidate's gradients for its inputs and parameters are its reference's, for random cotangents."""

from collections.abc import Iterator

import torch

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.checks._comparison import Models, Observation, compare, protected, running_reference
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import NOT_APPLICABLE, EarlyVerdict, Verdict
from opwright.execution.program import tuple_of
from opwright.subjects.cases import CasePlanner, Params
from opwright.subjects.pairing import build, flatten
from opwright.subjects.subject import Subject


def _differentiable_outputs(trial: Trial, models: Models, wrt: list[str]) -> dict[int, torch.Tensor]:
    """The reference's outputs that have a gradient. A copy of it runs, because a call may change its buffers."""
    pairs = zip(trial.recipe.names, trial.sample.fresh(), strict=True)
    inputs = [tensor.requires_grad_().clone() if name in wrt else tensor for name, tensor in pairs]
    try:
        with running_reference(trial):
            result = trial.recipe.bind(inputs).apply(build(models.reference, (), 0))
    except Exception:
        return {}
    return {k: out for k, out in enumerate(flatten(result).values()) if out.requires_grad}


def _copy_source(trial: Trial, name: str, leaf: str) -> str:
    """`clone` would close the gaps of a layout that has some."""
    tensor = trial.sample.fresh()[trial.recipe.names.index(name)]
    has_gaps = tensor.clone().stride() != tensor.stride() and 0 not in tensor.stride()
    return f"{name}.new_empty_strided({name}.shape, {name}.stride()).copy_({leaf})" if has_gaps else f"{leaf}.clone()"


def _observe(trial: Trial, models: Models) -> Observation:
    names, parameters = trial.recipe.names, models.named(parameters=True)
    wrt = [spec.name for spec in trial.recipe.tensors if not spec.is_index_or_mask]
    # Some inputs, such as running statistics, are refused if they require grad.
    wrt = (
        wrt
        if _differentiable_outputs(trial, models, wrt)
        else [name for name in wrt if _differentiable_outputs(trial, models, [name])]
    )
    varying = _differentiable_outputs(trial, models, wrt)
    if not (varying and (wrt or parameters)):
        raise EarlyVerdict(NOT_APPLICABLE)
    cotangents = {
        f"cotangent_{k}": trial.sample.noise(f"cotangent_{k}", out.shape, out.dtype) for k, out in varying.items()
    }
    body = [
        "torch.manual_seed(0)",
        f"leaves = [each.detach().requires_grad_() for each in [{', '.join(wrt)}]]",
        # Autograd forbids writing to a leaf.
        *(f"{name} = {_copy_source(trial, name, f'leaves[{k}]')}" for k, name in enumerate(wrt)),
        f"out = f({', '.join(names)})",
        f"leaves += [state[name] for name in {parameters}]",
        f"varying, cotangents = [out[k] for k in {list(varying)}], [{', '.join(cotangents)}]",
        "if not all(each.requires_grad for each in varying):",
        "    raise RuntimeError('its result has no gradient. A kernel needs a torch.autograd.Function for that')",
        "grads = torch.autograd.grad(varying, leaves, cotangents, materialize_grads=True)",
        f"return {tuple_of(['*grads', *names])}",
    ]
    program = models.program.wrapped("backward", list(cotangents), protected(body, trial))
    labels = [f"the gradient of {name}" for name in (*wrt, *parameters)]

    def tensors() -> list[torch.Tensor]:
        return [*trial.sample.fresh(), *(each.clone() for each in cotangents.values())]

    return Observation(program, tensors, lambda _: labels, names)


def run(trial: Trial) -> Verdict:
    if compare(trial, outputs.observe).status not in ("pass", "inconclusive"):
        return NOT_APPLICABLE  # `outputs` reports it.
    return compare(trial, _observe)


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from planner.values(smooth=True) if "values" in subject.binding else ()
    yield from planner.sizes() if "sizes" in subject.binding else ()
    yield from planner.layouts(subject.binding)


SPEC = CheckSpec("gradients", order=220, cost=60, traces=True, for_subjects=True, backward=True)
CHECK = Check(SPEC, run, variations=variations, needs=("grad",))
