"""PyTorch's own OpInfos as a catalog. Their samples get our layouts, and where any value is valid, our values."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any

import torch

from opwright._torch import op_db as torch_db
from opwright.catalog._undeclared import judge_for
from opwright.core.call import OMIT, Call
from opwright.core.names import op_name
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, INEXACT
from opwright.inputs.recorded import WRITTEN, map_tensors, tensor_name
from opwright.inputs.spec import Structure, TensorSpec, literal_spec
from opwright.judge.arrays import identical
from opwright.judge.base import Judge, by_case

#: Strides or storage are part of what these mean, or of what they accept.
_OF_MEMORY = {
    "as_strided", "as_strided_copy", "as_strided_scatter", "view", "view_as", "view_copy", "_unsafe_view",
    "view_as_complex", "view_as_real", "resize_", "resize_as_", "native_group_norm",
}  # fmt: skip
_STRUCTURES: dict[str, Structure] = {"gradcheck_wrapper_hermitian_input": "hermitian"}


@dataclass(frozen=True)
class _Sample:
    call: Call
    written: tuple[int, ...]
    random: bool
    #: Its outputs are differentiable as they are.
    plain: bool


def _is_seeded(fn: Callable[..., Any]) -> bool:
    return "wrapper_set_seed" in getattr(getattr(fn, "__code__", None), "co_names", ())


def _function(entry: Any) -> Callable[..., Any]:
    """Random operators come wrapped in a fixed seed, which would hide that they are random."""
    if _is_seeded(entry.op):
        with suppress(AttributeError):
            return reduce(getattr, entry.name.split("."), torch)  # type: ignore[return-value]
    return entry.op


@lru_cache(maxsize=32)
def _listed(name: str, dtype: torch.dtype) -> list[Any]:
    entry = _ENTRIES[name]
    try:
        with torch.random.fork_rng(devices=[]):
            return list(entry.sample_inputs("cpu", dtype, requires_grad=entry.supports_autograd and dtype in INEXACT))
    except Exception:
        return []  # It was not written for this dtype.


@lru_cache(maxsize=2048)
def _tried(name: str, dtype: torch.dtype, number: int) -> _Sample | None:
    """None for a sample that is sparse, or that eager rejects once its tensors are copied."""
    sample = _listed(name, dtype)[number]
    # The backend chooses the device, and the checks what requires grad.
    options = {key: value for key, value in sample.kwargs.items() if key not in ("device", "requires_grad")}
    call = Call((sample.input, *sample.args), options)
    before = [leaf for leaf in call.leaves() if isinstance(leaf, torch.Tensor)]
    if any(tensor.layout != torch.strided for tensor in before):
        return None
    copied = map_tensors(call, lambda _, tensor: tensor.detach().clone(memory_format=torch.contiguous_format))
    state = torch.get_rng_state()
    try:
        result = copied.apply(_function(_ENTRIES[name]))
    except Exception:
        if dtype in _ENTRIES[name].supported_dtypes("cpu"):
            return None
        result = None  # That the dtype is refused is for the `dtypes` check to find.
    if getattr(result, "layout", torch.strided) != torch.strided:
        return None
    after = [leaf for leaf in copied.leaves() if isinstance(leaf, torch.Tensor)]
    written = tuple(k for k, pair in enumerate(zip(before, after, strict=True)) if not identical(*pair))
    plain = "SampleInput." in getattr(sample.output_process_fn_grad, "__qualname__", "")
    random = _is_seeded(_function(_ENTRIES[name])) or not torch.equal(state, torch.get_rng_state())
    return _Sample(call, written, random, plain)


def _free_values(entry: Any) -> Domain | None:
    """The values that an elementwise operator or a reduction takes, whatever its sample holds."""
    if not torch_db.takes_any_values(entry):
        return None
    low, high = getattr(entry, "domain", (None, None))
    limits = {side: limit for side, limit in (("low", low), ("high", high)) if limit is not None}
    return Domain(**limits, moderate="prod" in entry.name)


def _inputs(name: str, draw: Draw) -> Call:
    entry = _ENTRIES[name]
    declared = [dtype for dtype in ALL if dtype in entry.supported_dtypes("cpu")]
    draw.require(declared)
    dtype = draw.dtype(declared)
    sample = _tried(name, dtype, draw.choice("sample", range(len(_listed(name, dtype)))))
    draw.require(sample)
    assert sample is not None
    draw.choice("random", [sample.random or OMIT])  # For the judge.
    domain = _free_values(entry) if dtype.is_floating_point and not sample.written else None
    varied = domain and draw.option("varied", True)
    wrapper = entry.gradcheck_wrapper.__name__
    differentiable = sample.plain and wrapper in ("<lambda>", *_STRUCTURES)

    def describe(position: int, values: torch.Tensor) -> TensorSpec:
        tensor = tensor_name(position, position in sample.written)
        grad = differentiable and values.requires_grad
        if varied and domain and values.dtype == dtype:
            return draw.tensor(tensor, values.shape, domain=domain, grad=grad)
        spec = literal_spec(tensor, values, grad=grad, structure=_STRUCTURES.get(wrapper) if position == 0 else None)
        if entry.name in _OF_MEMORY:
            return spec
        return replace(spec, layout=draw._layout(tensor, spec.shape, spec.dtype, overlap=False))

    return map_tensors(sample.call, describe)


def _judge(name: str, drawn: Mapping[str, Any]) -> Judge:
    plain = op_name(_ENTRIES[name].name).removeprefix("aten.")
    return judge_for(plain.replace(".", "_"), random="random" in drawn)


def _named(entries: list[Any]) -> dict[str, Any]:
    """A function of `nn.functional` keeps that prefix, less `nn.`, where `torch` has one of the same name."""
    counts = Counter(op_name(entry.full_name) for entry in entries)
    return {
        op_name(
            entry.full_name if counts[op_name(entry.full_name)] == 1 else entry.full_name.removeprefix("nn.")
        ): entry
        for entry in entries
    }


_ENTRIES = _named(torch_db.entries())
OPS = [
    OpInfo(
        _function(entry),
        partial(_inputs, name),
        judge=by_case(partial(_judge, name)),
        mutates=WRITTEN,
        view=True,
        name=name,
    )
    for name, entry in _ENTRIES.items()
]
