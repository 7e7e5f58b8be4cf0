'wrong, torch 2.13.0+cpu: wrong values'
import sys
import torch
sys.path.insert(0, '/tmp/release')
from task import Model as Reference
sys.path.insert(0, '/tmp/release')
from task import wrong as Candidate
def state_of(model):
    return {**dict(model.named_parameters()), **dict(model.named_buffers())} if isinstance(model, torch.nn.Module) else {}
def match_state(reference, candidate):
    """For the reference's parameters and buffers, the candidate's names: the same, or else by order and shape."""
    ours, theirs = (state_of(reference), state_of(candidate))
    names = {name: name for name in ours if name in theirs and theirs[name].shape == ours[name].shape}
    for name, tensor in ours.items():
        alike = (other for other, own in theirs.items() if other not in names.values() and (own.shape, type(own), own.dtype) == (tensor.shape, type(tensor), tensor.dtype))
        if name not in names and (other := next(alike, None)):
            names[name] = other
    return {name: names[name] for name in ours if name in names}
from contextlib import _GeneratorContextManager
from typing import Any
def unsettle(tensor, counts):
    """Give a constant tensor random values near its own, since weights of one and biases of zero hide bugs.

    They depend only on its size and value, and on how many such tensors came before it.
    """
    if tensor.is_floating_point() and tensor.numel() and (tensor == tensor.flatten()[0]).all():
        key = (tensor.numel(), round(tensor.flatten()[0].item() * 4096 % 1000000000.0) if tensor.isfinite().all() else 0)
        counts[key] = counts.get(key, 0) + 1
        noise = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(hash((*key, counts[key])) % 2 ** 62)) - 0.5
        tensor.data.copy_(tensor * (1 + noise) if tensor.any() else noise)
def make_unsettling_new_state_func():
    def unsettling_new_state():
        """Unsettle parameters and running statistics as they are made, so that a constructor which packs them sees that."""
        counts: dict[Any, int] = {}
        kinds = [kind for kind in vars(torch.nn).values() if isinstance(kind, type) and 'reset_parameters' in vars(kind)]
        kinds = list(dict.fromkeys([*kinds, torch.nn.BatchNorm1d.__mro__[2]]))
        originals = {kind: vars(kind)['reset_parameters'] for kind in kinds}
    
        def resetting(original):
    
            def reset_parameters(self):
                original(self)
                for tensor in state_of(self).values():
                    unsettle(tensor, counts)
            return reset_parameters
    
        def on_parameter(module, name, parameter):
            if parameter is not None and (not hasattr(module, 'reset_parameters')):
                unsettle(parameter, counts)
        for kind, original in originals.items():
            kind.reset_parameters = resetting(original)
        try:
            with torch.nn.modules.module.register_module_parameter_registration_hook(on_parameter):
                yield
        finally:
            for kind, original in originals.items():
                kind.reset_parameters = original
    return unsettling_new_state
unsettling_new_state_func = make_unsettling_new_state_func()
def make_unsettling_new_state(func):
    def helper(*args, **kwds):
        return _GeneratorContextManager(func, args, kwds)
    return helper
unsettling_new_state = make_unsettling_new_state(unsettling_new_state_func)
import copy
def build(source, init, seed):
    """A class is constructed, a module is copied, and a function is used as it is."""
    torch.manual_seed(seed)
    if isinstance(source, type):
        return source(*copy.deepcopy(init))
    return copy.deepcopy(source) if isinstance(source, torch.nn.Module) else source
import contextlib
def make_pair(reference, candidate, init, *, seed, dtype, device, random_state, copy_state):
    """The reference on the CPU, the candidate on `device`, and how their state is matched.

    With `copy_state` the candidate is given the reference's state. Without, each keeps what its constructor made.
    """
    models = []
    for source in (reference, candidate):
        with unsettling_new_state() if random_state and (not copy_state) else contextlib.nullcontext():
            models.append(build(source, init, seed))
    ours, theirs = map(state_of, models)
    names, counts = (match_state(*models), dict[Any, int]())
    with torch.no_grad():
        for name, tensor in ours.items():
            if random_state and copy_state:
                unsettle(tensor, counts)
            if copy_state and name in names:
                theirs[names[name]].copy_(tensor)
    names = {name: other for name, other in names.items() if torch.equal(ours[name], theirs[other].to(ours[name]))}
    for model, place in zip(models, ('cpu', device), strict=True):
        for module in model.modules() if isinstance(model, torch.nn.Module) else ():
            for name, value in list(vars(module).items()):
                if isinstance(value, torch.Tensor):
                    setattr(module, name, value.to(place, dtype if value.is_floating_point() else None))
        if isinstance(model, torch.nn.Module):
            model.to(place, dtype)
    return (models[0], models[1], names)
import collections
import dataclasses
def flatten(result, path=''):
    """The tensors and numbers in nested containers, by their paths. Anything else, such as a cache, is left out."""
    if isinstance(result, torch.Tensor):
        return {path: result}
    if isinstance(result, (bool, int, float)):
        return {path: torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)}
    if isinstance(result, collections.abc.Mapping):
        keys = sorted(result, key=str) if type(result) is dict else list(result)
        items = [(f'[{key!r}]', result[key]) for key in keys]
    elif isinstance(result, (tuple, list)):
        items = [(f'[{position}]', item) for position, item in enumerate(result)]
    elif dataclasses.is_dataclass(result):
        items = [(f'.{field.name}', getattr(result, field.name)) for field in dataclasses.fields(result)]
    else:
        items = []
    return {name: tensor for key, item in items for name, tensor in flatten(item, path + key).items()}
reference, op, names = make_pair(Reference, Candidate, (), seed=0, dtype=None, device='cpu', random_state=False, copy_state=True)
held = state_of(op)
state = {name: held[own] for name, own in names.items()}
x0 = torch.tensor([[0.30802584, -1.3595968]])
def f(x0):
    return tuple(flatten(op(x0)).values())
def observed(x0):
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        torch.manual_seed(0)
        with torch.no_grad():
            out = f(x0)
        return (*out, x0)
    finally:
        torch._C._set_deterministic_algorithms(False, warn_only=False)
out = observed(x0)
actual = out[0].detach().to('cpu', torch.float64)
expected = torch.tensor([[0.6160516738891602, 0.0]], dtype=torch.float64)
print("expected", expected, "\nactual  ", actual)
allowed = torch.tensor([[5.2e-07, 4.73e-38]], dtype=torch.float64)
right = (actual == expected) | (actual.isnan() & expected.isnan()) | ((actual - expected).abs() <= allowed)
sys.exit(0 if right.all() else 1)
