"""Scaling down examples that are too large to judge, without ever allocating them.

A size is known by its value alone. It is replaced wherever that number occurs: in the torch calls that make the
examples, so that labels stay below a scaled number of classes, and in the constructor's arguments. The reference says
which replacements work.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opwright._torch import without_onednn
from opwright.core.call import Call
from opwright.core.errors import UsageError, describe
from opwright.subjects.cost import Cost, Meter, TooLarge
from opwright.subjects.pairing import build
from opwright.subjects.task import Task, require_dense, tensors_of

#: Costs, in elements. Examples are kept as they are up to the first. Larger ones are brought near the second if the
#: reference allows, and a model that cannot be brought below the third is not judged.
_AS_GIVEN, _WANTED, _LARGEST = 4_000_000, 400_000, 200_000_000
#: A model that a backend compiles is judged whole, at any cost, if its inputs have no more elements than this.
_MODEL_INPUTS = 1_500_000
#: A smaller number among a constructor's arguments is more likely a kernel's width or a stride than a size.
_LEAST_SIZE_ARGUMENT = 16
_LARGEST_PAGE = 256
#: The longest extent to aim for, by the highest rank among the inputs.
_EXTENTS = {0: 1024, 1: 1024, 2: 128, 3: 32, 4: 16, 5: 8}


@dataclass(frozen=True)
class Examples:
    calls: Sequence[Call]
    init: tuple[Any, ...]
    #: Of building the reference and running it on the first call.
    cost: Cost
    #: The sizes that were replaced.
    scaled: Mapping[int, int]
    #: The positions among the calls' leaves that require a gradient.
    requiring_grad: frozenset[int] = frozenset()


def _replaced(call: Call, sizes: Mapping[int, int]) -> Call:
    def one(leaf: Any) -> Any:
        if isinstance(leaf, torch.Size):
            return tuple(map(one, leaf))
        return sizes.get(leaf, leaf) if type(leaf) is int else leaf

    return call.map(one)


class Resizing(TorchFunctionMode):
    """Also makes on the CPU what the examples ask for on a GPU, since the reference runs there."""

    def __init__(self, sizes: Mapping[int, int], device: str = "cpu") -> None:
        super().__init__()
        self._sizes, self._device = sizes, device
        #: The integers that tensors were made of.
        self.literals: list[list[int]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        call = Call(
            tuple(args), {key: self._device if key == "device" else value for key, value in (kwargs or {}).items()}
        )
        if func not in (torch.tensor, torch.as_tensor):
            return _replaced(call, self._sizes).apply(func)
        # The numbers that a tensor is made of are data, and not sizes.
        if (numbers := Call(call.args[:1], {}).leaves()) and all(type(each) is int for each in numbers):
            self.literals.append(numbers)
        return call.apply(func)


def _try(task: Task, sizes: Mapping[int, int], most: float, seed: int) -> Examples:
    """Raises `TooLarge`, or whatever the reference raises."""
    with Meter(most) as meter, torch.no_grad(), without_onednn(), task.on_cpu():
        torch.manual_seed(seed)
        with Resizing(sizes):
            calls, init = task.make_examples(), task.make_init()
        for call in calls:
            require_dense(call)
        leaves = (enumerate(call.leaves()) for call in calls)
        requiring = frozenset(k for each in leaves for k, leaf in each if getattr(leaf, "requires_grad", None) is True)
        init = _replaced(Call(tuple(init), {}), sizes).args
        numbers = {old: new for old, new in sizes.items() if old >= _LEAST_SIZE_ARGUMENT}
        calls = [_replaced(call, numbers) if numbers else call for call in calls]
        calls = [
            call.map(lambda leaf: leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf) for call in calls
        ]
        reference = build(task.reference, init, seed)
        reference = reference.cpu() if isinstance(reference, torch.nn.Module) else reference
        calls[0].map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf).apply(reference)
    return Examples(calls, init, meter.cost, {old: new for old, new in sizes.items() if old != new}, requiring)


def _halved(size: int, most: int) -> int:
    while size > max(most, 2):
        size = -(-size // 2)
    return size


def _descending(sizes: Sequence[int], longest: int) -> dict[int, int]:
    """Each size is halved until it is below the next larger one. That keeps their order, and most divisors."""
    scaled = {}
    for size in sorted(sizes, reverse=True):
        scaled[size] = _halved(size, longest)
        longest = scaled[size] - 1
    return scaled


def _proposals(sizes: Sequence[int], batches: Sequence[int], longest: int) -> Iterator[dict[int, int]]:
    """The most promising first. A batch can nearly always be small, and the model may fix a few sizes."""
    small_batches = {size: _halved(size, 3) for size in batches}
    for factor in (1, 2, 4, 8):
        yield _descending(sizes, longest * factor)
        yield {size: _halved(size, longest * factor) for size in sizes}
        if factor > 1:
            yield {size: _halved(size, longest * factor) for size in sizes} | small_batches
    for shift in (6, 4, 2):
        yield {size: max(2, size >> shift) for size in sizes}
    for count in range(1, len(sizes) + 1):
        for kept in itertools.islice(itertools.combinations(sorted(set(sizes) - set(batches)), count), 12):
            yield {size: _halved(size, longest * 2) for size in sizes if size not in kept} | small_batches


def _referred_to(
    sizes: Collection[int], literals: Sequence[Sequence[int]], tensors: Sequence[torch.Tensor]
) -> set[int]:
    """The sizes that written-out offsets, lengths or slots may depend on. Those numbers cannot follow them."""
    kept: set[int] = set()
    for numbers in (each for each in literals if max(each) > 4):
        kept |= {sum(numbers), min((size for size in sizes if size >= max(numbers)), default=0)}
        kept |= {size for size in sizes if size <= max(_LARGEST_PAGE, max(numbers))}
        kept |= {size for each in tensors if not each.is_floating_point() for size in each.shape}
    return kept


def _sizes_of(task: Task) -> tuple[list[int], list[int], int, int]:
    """The sizes that may be replaced, those that are the first input's batch, the inputs' highest rank, and the least
    that a size may become.
    """
    with task.on_cpu(), torch.device("meta"), Resizing({}, "meta") as resizing:
        tensors = [tensor for call in task.make_examples() for tensor in tensors_of(call)]
        numbers = [leaf for leaf in Call(tuple(task.make_init()), {}).leaves() if type(leaf) is int]
    shapes = [tensor.shape for tensor in tensors]
    batches = [extent for shape in shapes[:1] for extent in shape[:1] if extent > 3 and len(shape) > 1]
    extents = {extent for shape in shapes for extent in shape if extent > 4 and extent not in numbers}
    sizes = {*extents, *batches, *(number for number in numbers if number >= _LEAST_SIZE_ARGUMENT)}
    sizes -= _referred_to(sizes, resizing.literals, tensors)
    least = max((max(each) + 1 for each in resizing.literals if max(each) > 4), default=0)
    return sorted(sizes), [each for each in batches if each in sizes], max(map(len, shapes), default=0), least


def _is_fixed_model(task: Task) -> bool:
    """Whether its cost lies in the model itself, as with real weights, and not in sizes that it is given."""
    with task.on_cpu(), torch.device("meta"), Resizing({}, "meta"):
        elements = sum(tensor.numel() for call in task.make_examples() for tensor in tensors_of(call))
        numbers = [leaf for leaf in Call(tuple(task.make_init()), {}).leaves() if type(leaf) is int]
    return elements <= _MODEL_INPUTS and all(number < _LEAST_SIZE_ARGUMENT for number in numbers)


def workable_examples(task: Task, seed: int) -> Examples:
    """The task's examples, scaled down if they have to be."""
    try:
        return _workable_examples(task, seed)
    except UsageError:
        need = task.reference_need
        if need.is_certain or not need.names_gpu:
            raise
    # It may insist that its inputs are on a GPU.
    need.is_certain = True
    return _workable_examples(task, seed)


def _workable_examples(task: Task, seed: int) -> Examples:
    try:
        with suppress(TooLarge):
            return _try(task, {}, _AS_GIVEN, seed)
        if task.exported or task.file or ((task.is_shipped or not task.has_candidate) and _is_fixed_model(task)):
            return _try(task, {}, math.inf, seed)
        sizes, batches, rank, least = _sizes_of(task)
    except UsageError:
        raise
    except Exception as error:
        raise _refusal(task, error) from error
    distinct = dict.fromkeys(
        tuple((old, max(new, min(old, least))) for old, new in each.items())
        for each in _proposals(sizes, batches, _EXTENTS.get(rank, 4))
    )
    proposals, problem = [*map(dict, distinct), {}], None
    for most in (_WANTED, _WANTED * 10, _WANTED * 100, _LARGEST):
        too_large = []
        for proposal in proposals:
            try:
                return _try(task, proposal, most, seed)
            except TooLarge:
                too_large.append(proposal)
            except Exception as error:
                problem = error
        proposals = too_large
    if not proposals and problem is not None:
        raise _refusal(task, problem) from problem
    raise UsageError("the examples are too large to judge, and the reference accepts no smaller ones that were tried")


def _refusal(task: Task, error: Exception) -> UsageError:
    name = getattr(task.reference, "__name__", type(task.reference).__name__)
    advice = ""
    if isinstance(error, TypeError):
        advice = " Its constructor is given get_init_inputs(), and its call is given get_inputs()"
    return UsageError(f"the reference, {name}, raised on its own examples: {describe(error)}.{advice}")
