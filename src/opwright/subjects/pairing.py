"""Building a reference and a candidate with the same state.

Repro scripts quote these functions, so they may name nothing but each other and whole modules.
"""

import contextlib
import copy
import re
from typing import Any

import torch

from opwright.subjects.structure import flatten


def state_of(model: Any) -> dict[str, torch.Tensor]:
    return (
        {**dict(model.named_parameters()), **dict(model.named_buffers())} if isinstance(model, torch.nn.Module) else {}
    )


def checkpoint_of(model: Any) -> dict[str, torch.Tensor]:
    """Its state, less the buffers that a checkpoint would not carry."""
    if not (state := state_of(model)):
        return {}
    saved = set(map(id, model.state_dict(keep_vars=True).values()))
    return {name: each for name, each in state.items() if id(each) in saved or isinstance(each, torch.nn.Parameter)}


def held_by(model: Any) -> dict[str, torch.Tensor]:
    """Every tensor and number that a module holds, registered or not."""
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    # An exported module's `meta` holds fake tensors.
    return flatten({name: {key: each for key, each in vars(own).items() if key != "meta"} for name, own in modules})


def unsettle(tensor: torch.Tensor, counts: dict[Any, int]) -> None:
    """Give a constant tensor random values near its own, since weights of one and biases of zero hide bugs.

    They depend only on its size and value, and on how many such tensors came before it.
    """
    if not (tensor.is_floating_point() and tensor.itemsize > 1 and tensor.numel()):
        return
    # Most differ in their first few, and a large one is then spared.
    if all((each == each[0]).all() for each in (tensor.flatten()[:16], tensor.flatten())):
        key = (tensor.numel(), round(tensor.flatten()[0].item() * 4096 % 1e9) if tensor.isfinite().all() else 0)
        counts[key] = counts.get(key, 0) + 1
        noise = (
            torch.rand(tensor.shape, generator=torch.Generator().manual_seed(hash((*key, counts[key])) % 2**62)) - 0.5
        )
        tensor.data.copy_(tensor * (1 + noise) if tensor.any() else noise)


@contextlib.contextmanager
def unsettling_new_state() -> Any:
    """Unsettle parameters and running statistics as they are made, so that a constructor which packs them sees that."""
    counts: dict[Any, int] = {}
    kinds = [kind for kind in vars(torch.nn).values() if isinstance(kind, type) and "reset_parameters" in vars(kind)]
    kinds = list(dict.fromkeys([*kinds, torch.nn.BatchNorm1d.__mro__[2]]))
    originals = {kind: vars(kind)["reset_parameters"] for kind in kinds}

    def resetting(original: Any) -> Any:
        def reset_parameters(self: Any) -> None:
            original(self)
            for tensor in checkpoint_of(self).values():
                unsettle(tensor, counts)

        return reset_parameters

    def on_parameter(module: Any, name: str, parameter: Any) -> None:
        if parameter is not None and not hasattr(module, "reset_parameters"):
            unsettle(parameter, counts)

    for kind, original in originals.items():
        kind.reset_parameters = resetting(original)  # type: ignore[attr-defined]
    try:
        with torch.nn.modules.module.register_module_parameter_registration_hook(on_parameter):
            yield
    finally:
        for kind, original in originals.items():
            kind.reset_parameters = original  # type: ignore[attr-defined]


def build(source: Any, init: Any, seed: int) -> Any:
    """A class is constructed, a module is copied, and a function is used as it is."""
    torch.manual_seed(seed)
    if isinstance(source, type):
        return source(*copy.deepcopy(init))
    return copy.deepcopy(source) if isinstance(source, torch.nn.Module) else source


def likeliest_matches(name: str, tensor: torch.Tensor, others: dict[str, torch.Tensor]) -> list[str]:
    """Those of the same shape whose names are most like this one, as `q_proj.weight` is like `q.weight`."""

    def likeness(other: str) -> tuple[bool, bool]:
        ours, theirs = (set(re.split(r"[._]", each)) for each in (name, other))
        return ours <= theirs or theirs <= ours, name.rpartition(".")[2] == other.rpartition(".")[2]

    form = (tensor.shape, type(tensor), tensor.dtype)
    alike = [other for other, own in others.items() if (own.shape, type(own), own.dtype) == form]
    if not alike and isinstance(tensor, torch.nn.Parameter):
        # A port for inference may keep its weights as buffers.
        alike = [other for other in others if (others[other].shape, likeness(other)[0]) == (tensor.shape, True)]
    best = max(map(likeness, alike), default=None)
    return [other for other in alike if likeness(other) == best]


def match_state(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> tuple[dict[str, str], list[str]]:
    """For each of our names, theirs: the same, or else by shape, likeness and order. And which of those are guesses."""
    names = {name: name for name in ours if name in theirs and theirs[name].shape == ours[name].shape}
    guessed = []
    for name, tensor in ours.items():
        if name not in names:
            free = {other: own for other, own in theirs.items() if other not in names.values()}
            if matches := likeliest_matches(name, tensor, free):
                names[name] = matches[0]
            if len(matches) > 1:
                guessed.append(name)
    return {name: names[name] for name in ours if name in names}, guessed


def is_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    wide = torch.complex128 if first.is_complex() else torch.float64 if first.is_floating_point() else first.dtype
    if first.shape != second.shape:
        return False
    if first.dtype == second.dtype and first.itemsize > 1 and torch.equal(first, second.to(first.device)):
        return True
    return bool(torch.isclose(first.to("cpu", wide), second.to("cpu", wide), 0, 0, equal_nan=True).all())


def make_pair(
    reference: Any,
    candidate: Any,
    init: Any,
    *,
    seed: int,
    dtype: Any,
    device: str,
    random_state: bool,
    copy_state: bool,
    lists_replaced: bool = True,
    training: bool | None = None,
    kept: list[str] | None = None,
    casts_inputs: bool = False,
    around_candidate: Any = contextlib.nullcontext,
) -> tuple[Any, Any, dict[str, str], list[str]]:
    """The reference on the CPU, the candidate on `device`, the state that they share, and what of it was replaced.

    With `copy_state` the candidate is given the reference's checkpoint. Without, each keeps what it was built with.
    The reference gives only the outputs that are `kept`. If it `casts_inputs`, the candidate gets its weights' dtype.
    """
    models = []
    for source, around in ((reference, contextlib.nullcontext), (candidate, around_candidate)):
        if not isinstance(source, (type, torch.nn.Module)):
            models.append(build(source, init, seed))
            continue
        with around(), unsettling_new_state() if random_state and not copy_state else contextlib.nullcontext():
            models.append(build(source, init, seed))
    ours, theirs = map(state_of if reference is candidate else checkpoint_of, models)
    names, counts = match_state(ours, theirs)[0], dict[Any, int]()
    compared = names if copy_state and lists_replaced else {}
    replaced = [name for name in compared if not is_equal(ours[name], theirs[names[name]])]
    with torch.no_grad():
        for name, tensor in ours.items() if copy_state else ():
            # A constant that is only a buffer for convenience may be a plain number in the candidate.
            is_learnt = isinstance(tensor, torch.nn.Parameter) or "running_" in name
            if random_state and (is_learnt or name in names):
                unsettle(tensor, counts)
            if name in names:
                theirs[names[name]].copy_(tensor)
    names = {name: other for name, other in names.items() if copy_state or is_equal(ours[name], theirs[other])}
    for model, place, around in zip(models, ("cpu", device), (contextlib.nullcontext, around_candidate), strict=True):
        if isinstance(model, torch.nn.Module):
            with around():
                move_module(model, place, dtype, training)
    if casts_inputs and narrower_dtype(*models):
        cast_inputs_of(models[1])
    return keeping(models[0], kept) if kept else models[0], models[1], names, replaced


def narrower_dtype(reference: Any, candidate: Any) -> torch.dtype | None:
    """The narrowest among the candidate's weights, if none of the reference's is as narrow."""

    def narrowest(model: Any) -> torch.dtype:
        dtypes = (each.dtype for each in checkpoint_of(model).values() if each.is_floating_point())
        return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)

    ours, theirs = narrowest(reference), narrowest(candidate)
    return theirs if theirs in (torch.float16, torch.bfloat16) and ours.itemsize > 2 else None


def cast_inputs_of(model: torch.nn.Module) -> None:
    dtype = next(each.dtype for each in checkpoint_of(model).values() if each.is_floating_point())

    def cast(value: Any) -> Any:
        return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value

    def before(_: Any, args: Any, kwargs: Any) -> Any:
        return tuple(map(cast, args)), {key: cast(value) for key, value in kwargs.items()}

    model.register_forward_pre_hook(before, with_kwargs=True)


def keeping(model: Any, paths: list[str]) -> Any:
    def kept(result: Any) -> dict[str, torch.Tensor]:
        return {path: each for path, each in flatten(result).items() if path in paths}

    if not isinstance(model, torch.nn.Module):
        return lambda *args, **kwargs: kept(model(*args, **kwargs))
    model.register_forward_hook(lambda module, inputs, result: kept(result))
    return model


def move_module(model: torch.nn.Module, device: str, dtype: Any, training: bool | None) -> None:
    # `Module.to` misses plain attributes, such as a weight that was packed in the constructor.
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, torch.Tensor):
                setattr(module, name, value.to(device, dtype if value.is_floating_point() else None))
    model.to(device, dtype)
    if training is not None:
        model.train(training)
