"""Which kinds of values suit a reference and its example."""

from collections.abc import Iterator
from typing import Any

import torch

from opwright._torch import TorchDispatchMode
from opwright.graph.nodes import tensors_in
from opwright.inputs.choices import Rejected
from opwright.subjects.domains import EITHER_SIGN, EQUAL, MASK_KINDS, NEARBY, REDRAWN
from opwright.subjects.space import DRAW, INDICES, STATE, VALUES, InputSpace, Variation
from opwright.subjects.stale import STALE, STALE_NAN

Params = dict[str, str]

SMOOTH_KINDS = ("signed", "large", "tiny")
#: At these a gradient has a kink, where PyTorch takes the subgradient of least norm.
KINKED_KINDS = ("ties", "zeros", "zero_rows", EQUAL)
_TESTS_FOR_NAN = ("isnan", "isinf", "ne", "eq")


class _NanLost(Exception):
    pass


class _RefusingLostNan(TorchDispatchMode):
    """An integer that is made from a NaN looks like an answer, and is none."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_exact = any(not (each.is_floating_point() or each.is_complex()) for each in tensors_in(result))
        floats = (each for each in tensors_in(args) if each.is_floating_point())
        may_lose = is_exact and not func.is_view and func.overloadpacket.__name__ not in _TESTS_FOR_NAN
        if may_lose and any(each.isnan().any() for each in floats):
            raise _NanLost
        return result


def _has_answer(space: InputSpace, kind: str) -> bool:
    """The judge passes over a NaN of the reference's, but only where it can see that the inputs are not to blame."""
    try:
        leaves = space.values(Variation({}, kind=kind))
    except Rejected:
        return False
    found = space.probe.ask({}, leaves, watching=_RefusingLostNan())
    floats = (each for each in tensors_in(list(leaves.values())) if each.is_floating_point())
    return found is not None and (found.is_finite or all(each.float().isfinite().all() for each in floats))


def _takes_any_integers(space: InputSpace) -> bool:
    """An index may be negative too, but it cannot be as large as one likes."""
    numbers = {k: domain.example for k, domain in space.domains.items() if domain.may_be_numbers}
    if not numbers or space.form.integers.positions:
        return False
    answers = [space.probe.answer({k: each // 4 + shift for k, each in numbers.items()}) for shift in (20_000, 20_001)]
    return None not in answers and answers[0] != answers[1] and _has_answer(space, EITHER_SIGN)


def other_state(space: InputSpace) -> Params:
    return {STATE: "random"} if space.has_constant_state and space.can_vary_state else {}


def livelier_values(space: InputSpace) -> list[Params]:
    """What to try when the reference's output did not depend on a case's values."""
    kinds = ("signed", "tiny", REDRAWN) if space.accepts_other_values else (NEARBY,)
    return [{VALUES: kind, **other_state(space), DRAW: "1"} for kind in kinds]


def stale_values(space: InputSpace, kind: str) -> Iterator[Params]:
    """Where nothing is left unread, the case is rejected when it is drawn."""
    integers = space.form.integers
    if space.task.has_candidate and (integers.limits or integers.doubt):
        yield {VALUES: kind}


def rarer_values(space: InputSpace) -> Iterator[Params]:
    if not space.is_discrete:
        yield from ({VALUES: kind} for kind in ("negative", "offset", "ties", "zeros", REDRAWN))
    if not space.task.has_candidate:
        return
    if not space.is_discrete:
        # In float32, `offset` lies far above already.
        kinds = ["far_below"] if space.dtype in (torch.float32, torch.float64) else ["far_below", "far_above"]
        yield from ({VALUES: kind} for kind in ["zero_rows", *kinds] if _has_answer(space, kind))
    if space.is_discrete and _takes_any_integers(space):
        yield {VALUES: EITHER_SIGN}
    if space.twins:
        yield {VALUES: EQUAL}
    plain = [domain for k, domain in space.domains.items() if k not in space.form.integers.positions]
    for kind in MASK_KINDS:
        if any(domain.has_other(kind) for domain in plain) and _has_answer(space, kind):
            yield {VALUES: kind}
    patterns = dict.fromkeys(pattern for each in space.form.integers.indices.values() for pattern in each.patterns)
    yield from ({INDICES: pattern, VALUES: "signed"} for pattern in patterns)
    yield from stale_values(space, STALE)
    if space.task.kernel_use.has_kernel:
        yield from stale_values(space, STALE_NAN)


def kinked_values(space: InputSpace) -> Iterator[Params]:
    """Only for a backward pass that someone wrote. Autograd's choice at a kink is PyTorch's own."""
    if space.task.has_own_backward:
        for params in rarer_values(space):
            if params[VALUES] in (*KINKED_KINDS, *MASK_KINDS, "far_below") or INDICES in params:
                yield params
