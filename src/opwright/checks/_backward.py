"""The parts of a program that differentiates a subject, for random cotangents."""

from dataclasses import dataclass

import torch

from opwright._torch import is_inexact
from opwright.checks._models import Models, running_reference, subject_of
from opwright.checks._trial import Trial
from opwright.core.verdict import EarlyVerdict, not_applicable
from opwright.inputs.spec import TensorSpec
from opwright.subjects.pairing import build
from opwright.subjects.structure import flatten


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


def _is_differentiable(spec: TensorSpec) -> bool:
    return spec.grad and is_inexact(spec.dtype) and not spec.is_index_or_mask


def _copy_source(trial: Trial, name: str, leaf: str) -> str:
    """`clone` would close the gaps of a layout that has some."""
    tensor = trial.sample.fresh()[trial.recipe.names.index(name)]
    has_gaps = tensor.clone().stride() != tensor.stride() and 0 not in tensor.stride()
    return f"{name}.new_empty_strided({name}.shape, {name}.stride()).copy_({leaf})" if has_gaps else f"{leaf}.clone()"


@dataclass(frozen=True)
class Backward:
    #: Statements that make the call, and leave `varying`, `leaves` and `cotangents` for `torch.autograd.grad`.
    forward: list[str]
    cotangents: dict[str, torch.Tensor]
    #: What the gradients are of: some inputs, and then the parameters.
    names: list[str]

    def tensors(self, trial: Trial) -> list[torch.Tensor]:
        return [*trial.sample.fresh(), *(each.clone() for each in self.cotangents.values())]


GRADIENTS = "torch.autograd.grad(varying, leaves, cotangents, materialize_grads=True)"


def backward_of(trial: Trial, models: Models) -> Backward:
    names, parameters = trial.recipe.names, models.named(parameters=True)
    subject = subject_of(trial)
    if subject.backward:
        wrt = [spec.name for spec in trial.recipe.tensors if _is_differentiable(spec)]
    else:
        leaves = enumerate(trial.recipe.call.leaves())
        requiring = {getattr(leaf, "name", "") for k, leaf in leaves if k in subject.space.examples.requiring_grad}
        wrt = [name for name in names if name in requiring]
    if not (varying := _differentiable_outputs(trial, models, wrt)):
        # Some inputs, such as running statistics, are refused if they require grad.
        wrt = [name for name in wrt if _differentiable_outputs(trial, models, [name])]
        varying = _differentiable_outputs(trial, models, wrt)
    if not (varying and (wrt or parameters)):
        raise EarlyVerdict(not_applicable("the reference has no gradient here"))
    cotangents = {
        f"cotangent_{k}": trial.sample.noise(f"cotangent_{k}", out.shape, out.dtype) for k, out in varying.items()
    }
    forward = [
        "torch.manual_seed(0)",
        f"leaves = [each.detach().requires_grad_() for each in [{', '.join(wrt)}]]",
        # Autograd forbids writing to a leaf.
        *(f"{name} = {_copy_source(trial, name, f'leaves[{k}]')}" for k, name in enumerate(wrt)),
        f"out = f({', '.join(names)})",
    ]
    if parameters:
        forward.append(f"leaves += [state[name] for name in {parameters}]")
    forward += [
        f"varying, cotangents = [out[k] for k in {list(varying)}], [{', '.join(cotangents)}]",
        "if not all(each.requires_grad for each in varying):",
        "    raise RuntimeError('its result has no gradient. A kernel needs a torch.autograd.Function for that')",
    ]
    return Backward(forward, cotangents, [*wrt, *parameters])
