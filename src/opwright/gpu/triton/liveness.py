"""Which values of a kernel decide anything. A compiler drops the rest."""

from functools import cache

from opwright.gpu.triton.ir import Module, Operation

_WITH_EFFECTS = frozenset(
    {"tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load", "tt.atomic_poll", "tt.elementwise_inline_asm"}
)
#: A load is held to its tensor even if its value is not used.
_LOADS = frozenset({"tt.load", "tt.descriptor_load", "tt.descriptor_gather"})


def _always_runs(op: Operation) -> bool:
    return not op.results or bool(op.regions) or op.name in _WITH_EFFECTS or op.name in _LOADS


def mark_unused(module: Module) -> None:
    """Find the operations whose results nothing needs, such as a load that is made only for its type."""

    @cache
    def needed_in(function: Operation) -> set[str]:
        needed: set[str] = set()
        for op in reversed(list(function.walk())):
            if op.name == "tt.call":
                callee = module.functions[op.symbol]
                pairs = zip(op.operands, callee.arguments, strict=True)
                needed.update(operand for operand, argument in pairs if argument in needed_in(callee))
            elif _always_runs(op) or not needed.isdisjoint(op.results):
                needed.update(op.operands)
        return needed

    for function in module.functions.values():
        for op in function.walk():
            op.is_used = not needed_in(function).isdisjoint(op.results)
            op.is_needed = op.is_used or _always_runs(op) or op.name == "tt.call"
