"""Rules that add views, and writes through them."""

from collections.abc import Callable
from functools import partial

import torch

from opwright.core.call import OMIT, call
from opwright.fuzz.builder import Builder, Tensor, storage_of
from opwright.fuzz.declared import call_declared, call_in_place
from opwright.fuzz.operators import family
from opwright.inputs.choices import Rejected

aten = torch.ops.aten
View = Callable[[Tensor], Tensor]


def _some_view(builder: Builder, like: Tensor) -> View:
    """One that can be taken of any tensor of this shape."""
    if not like.ndim:
        raise Rejected
    rng = builder.rng
    dim, other = rng.randrange(like.ndim), rng.randrange(like.ndim)
    extent = like.shape[dim]
    start = rng.randrange(extent // 2 + 1)
    stop = rng.choice([None, extent, -1, rng.randint(start + 1, extent + 1)])
    options: list[tuple[Callable[..., Tensor], tuple[object, ...]]] = [
        *[(aten.slice.Tensor, (dim, start, stop, rng.choice((1, 1, 2, 3))))] * 3,
        (aten.slice.Tensor, (dim, 0, rng.choice([None, extent]))),
        (torch.select, (dim, rng.randrange(-extent, extent))),
        *[(torch.transpose, (dim, other if other != dim else dim - 1))] * 2,
        (torch.permute, (rng.sample(range(like.ndim), like.ndim),)),
        (torch.diagonal, (rng.choice((0, 0, 1, -1)), dim, other)),
        (torch.unsqueeze, (dim,)),
        (Tensor.view, (rng.choice([(-1,), (extent, -1), (-1, extent), tuple(like.shape)]),)),
    ]
    function, arguments = rng.choice(options)
    return lambda tensor: builder.call(function, tensor, *arguments)


def view(builder: Builder) -> None:
    value = builder.pick()
    for _ in range(builder.rng.choice((1, 1, 2))):
        value = _some_view(builder, value)(value)


def _target(builder: Builder) -> Tensor:
    """Often a tensor that has just been read, since a compiler must then keep the read before the write."""
    storages = {storage_of(each) for step in builder.steps[-2:] for each in step.inputs}
    read = [each for each in builder.values if storage_of(each) in storages and builder.is_writable(each)]
    return builder.rng.choice(read) if read and builder.chance(0.75) else builder.pick(builder.is_writable)


def _part(builder: Builder, whole: Tensor) -> Tensor:
    for _ in range(builder.rng.choice((0, 0, 0, 1, 1, 2))):
        whole = _some_view(builder, whole)(whole)
    return whole


def update(builder: Builder) -> None:
    """An in-place operator."""
    target, rng = _part(builder, _target(builder)), builder.rng
    if builder.chance(0.3):
        call_in_place(builder, rng.choice(family("arithmetic unary_math scatters scans")), target)
    elif builder.chance(0.35) or target.dtype == torch.bool:
        value = rng.choice((0, 1, 2))
        builder.write(Tensor.fill_ if value else Tensor.zero_, call(target, value or OMIT))
    else:
        other = builder.alike(target.shape, target.dtype) if builder.chance(0.4) else rng.choice((2, 3))
        builder.write(rng.choice((Tensor.mul_, Tensor.add_, Tensor.sub_)), call(target, other))


def assign(builder: Builder) -> None:
    """As in `a[i] = b[i]`, or `a[i] = b`."""
    target = _target(builder)
    if builder.chance(0.5):
        source, taken = builder.alike(target.shape, target.dtype), _some_view(builder, target)
        target, source = (source, target) if builder.chance(0.5) else (target, source)
        target, source = taken(target), taken(source)
    else:
        target = _part(builder, target)
        source = builder.alike(target.shape[builder.chance(0.2) :], target.dtype)
    builder.write(Tensor.copy_, call(target, source))


def write_back(builder: Builder) -> None:
    """A result is copied into a tensor of its shape that it was computed from."""
    pairs = [
        (operand, result)
        for step in builder.steps[-3:]
        for result in step.outputs
        for operand in step.inputs
        if (operand.shape, operand.dtype) == (result.shape, result.dtype) and any(operand is v for v in builder.values)
    ]
    if not pairs:
        raise Rejected
    target, result = builder.rng.choice(pairs)
    if builder.chance(0.5):
        builder.also_return(result)
    builder.write(Tensor.copy_, call(target, result))


def overlap(builder: Builder) -> None:
    """One part of a tensor is written with what was computed, or just copied, from an overlapping part of it."""
    whole, rng = builder.pick(lambda each: each.ndim and builder.is_writable(each)), builder.rng
    dim = rng.randrange(whole.ndim)
    if builder.chance(0.6):
        shift = rng.randint(1, 3)
        parts = [partial(builder.call, aten.slice.Tensor, whole, dim, *ends) for ends in ((shift, None), (0, -shift))]
        rng.shuffle(parts)
        source, take_target = parts[0](), parts[1]
    else:
        moves = [(torch.flip, [dim]), (torch.transpose, dim, dim - 1), (torch.roll, 1, dim), (torch.select, dim, 0)]
        function, *arguments = rng.choice(moves)
        source, take_target = builder.call(function, whole, *arguments), lambda: whole  # type: ignore[arg-type,assignment]
    if builder.chance(0.3):
        source = call_declared(builder, rng.choice(family("arithmetic activations")), source)
    elif storage_of(source) == storage_of(whole):
        source = builder.call(torch.clone, source)
    target = take_target()
    if source.dtype != target.dtype:
        raise Rejected
    builder.write(rng.choice((Tensor.copy_, Tensor.copy_, Tensor.add_)), call(target, source))
