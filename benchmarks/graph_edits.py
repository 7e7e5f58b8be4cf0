"""General rules that rewrite a model's ATen calls as it runs: right rewrites, and planted faults."""

import copy

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default)
_SUMS = (aten.sum.dim_IntList, aten.mean.dim)
_NORMS = {aten.native_layer_norm.default: 4, aten.native_group_norm.default: 7, aten.native_batch_norm.default: 7}
_DECOMPOSITIONS = {
    **core_aten_decompositions(),
    **get_decompositions([*_NORMS, aten._softmax, aten._log_softmax, aten.gelu, aten.addmm, aten.logsumexp]),
}


class Editing(TorchDispatchMode):
    """A rule returns None for a call that it does not apply to."""

    def __init__(self, rule, only=None):
        super().__init__()
        self.rule, self.only, self.sites = rule, only, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (edit := self.rule(func, args, kwargs)) is not None:
            self.sites += 1
            if self.only in (None, self.sites - 1):
                return edit()
        return func(*args, **kwargs)


def decomposed(func, args, kwargs):
    if func not in _DECOMPOSITIONS or func.is_view or func._schema.is_mutable or "attention" in str(func):
        return None
    return None if torch.Tag.nondeterministic_seeded in func.tags else lambda: _decompose(func, args, kwargs)


def _decompose(func, args, kwargs):
    result = _DECOMPOSITIONS[func](*args, **kwargs)
    return func(*args, **kwargs) if result is NotImplemented else result


def reordered(func, args, kwargs):
    if func in _PRODUCTS:
        return lambda: func(*args[:-2], args[-2].flip(-1), args[-1].flip(-2), **kwargs)
    if func in _SUMS and args[1]:
        return lambda: func(args[0].flip(args[1]), *args[1:], **kwargs)
    if func is aten.convolution.default and args[8] == 1:
        return lambda: func(args[0].flip(1), args[1].flip(0 if args[6] else 1), *args[2:])
    return None


def other_eps(func, args, kwargs):
    if func in _NORMS:
        return lambda: func(*args[: _NORMS[func]], args[_NORMS[func]] * 10)
    if func is aten.add.Tensor and isinstance(args[1], float) and 0 < args[1] <= 1e-4:
        return lambda: func(args[0], args[1] * 10)
    return None


def approximate_function(func, args, kwargs):
    if func is aten.gelu.default:
        return lambda: func(args[0], approximate="none" if kwargs.get("approximate") == "tanh" else "tanh")
    if func in (aten.tanh.default, aten.sigmoid.default):

        def tanh(x):
            x = x.clamp(-3, 3)
            return x * (27 + x * x) / (27 + 9 * x * x)

        return lambda: tanh(args[0]) if func is aten.tanh.default else tanh(args[0] / 2) / 2 + 0.5
    return None


def dropped_bias(func, args, kwargs):
    if func is aten.addmm.default:
        return lambda: args[1] @ args[2]
    if (func is aten.convolution.default or func in _NORMS) and args[
        place := 2 + (func is aten.native_layer_norm.default)
    ] is not None:
        return lambda: func(*args[:place], None, *args[place + 1 :])
    return None


def dropped_tail(func, args, kwargs, kept=lambda length: length // 8 * 8 or length):
    """As from a loop over whole blocks of 8."""

    def cut(x, dim):
        return x.index_fill(dim, torch.arange(kept(x.shape[dim]), x.shape[dim]), 0)

    if func in _PRODUCTS:
        return lambda: func(*args[:-2], cut(args[-2], -1), args[-1], **kwargs)
    if func in _SUMS and args[1]:
        return lambda: func(cut(args[0], args[1][-1]), *args[1:], **kwargs)
    if func is aten.convolution.default and args[0].shape[1] > 4:
        return lambda: func(cut(args[0], 1), *args[1:])
    return None


def dropped_last(func, args, kwargs):
    return dropped_tail(func, args, kwargs, lambda length: length - 1)


def half_intermediate(func, args, kwargs):
    computes = func in (*_PRODUCTS, *_SUMS, aten.convolution.default, aten._softmax.default)
    if (
        (computes or torch.Tag.pointwise in func.tags)
        and not func._schema.is_mutable
        and getattr(args[0], "dtype", None) == torch.float32
    ):
        return lambda: (result := func(*args, **kwargs)).half().to(result.dtype)
    return None


def swapped_axis(func, args, kwargs):
    if func is aten.convolution.default and args[1].ndim > 3 and args[1].shape[-1] == args[1].shape[-2] > 1:
        return lambda: func(args[0], args[1].mT, *args[2:])
    if func in _PRODUCTS:
        return lambda: func(*args[:-1], args[-1].mT.reshape(args[-1].shape), **kwargs)
    if func in (aten._softmax.default, aten._log_softmax.default, aten.cumsum.default) and args[0].ndim > 1:
        return lambda: func(args[0], (args[1] + 1) % args[0].ndim, *args[2:], **kwargs)
    return None


def wrong_edge(func, args, kwargs):
    if func is aten.convolution.default and any(args[4]) and not args[6]:
        pads = [amount for each in reversed(args[4]) for amount in (each, each)]
        pads *= (args[0].ndim - 2) // len(args[4])
        return lambda: func(
            torch.nn.functional.pad(args[0], pads, "replicate"), *args[1:4], [0] * len(args[4]), *args[5:]
        )
    if func in (aten.relu.default, aten.clamp.default, aten.hardtanh.default):
        return lambda: func(args[0] - 1e-3, *args[1:], **kwargs) + 1e-3
    return None


REWRITES = {"decomposed": decomposed, "reordered": reordered, "wider": None}
FAULTS = {
    rule.__name__: rule
    for rule in (
        other_eps,
        approximate_function,
        dropped_bias,
        dropped_tail,
        half_intermediate,
        swapped_axis,
        wrong_edge,
    )
}


def edited(model_class, name, site=None):
    """The class with a rewrite at every call, or with a fault at one `site` of those that it applies to."""

    class Edited(model_class):
        def forward(self, *args):
            if name == "wider":
                return _in_float64(self, model_class, args)
            with Editing({**REWRITES, **FAULTS, "dropped_last": dropped_last}[name], site):
                return super().forward(*args)

    return Edited


def _in_float64(model, model_class, args):
    tensors = [each for each in (*args, *model.parameters()) if isinstance(each, torch.Tensor)]
    dtype = next((each.dtype for each in tensors if each.is_floating_point()), torch.float32)

    def cast(values, to):
        return tree_map_only(torch.Tensor, lambda each: each.to(to) if each.is_floating_point() else each, values)

    wide = copy.deepcopy(model).double()
    result = model_class.forward(wide, *cast(args, torch.float64))
    for own, updated in zip(model.buffers(), wide.buffers(), strict=True):
        own.copy_(updated)
    return cast(result, dtype)
