"""Which of a kernel's parameters it may write through."""

from collections import defaultdict
from functools import lru_cache

from opwright.gpu.triton.ir import TERMINATORS, Module, Operation

#: Each writes through its first operand.
_WRITES = frozenset(
    {"tt.store", "tt.atomic_store", "tt.atomic_rmw", "tt.atomic_cas"}
    | {"tt.descriptor_store", "tt.descriptor_scatter", "tt.descriptor_reduce"}
)
#: Each makes a pointer from that in its first operand, and its others are offsets.
_MOVES = frozenset({"tt.addptr", "tt.advance", "tt.make_tensor_ptr", "tt.make_tensor_descriptor"})
Value = tuple[Operation, str]


def _flows(module: Module, function: Operation, op: Operation) -> list[tuple[Value, Value]]:
    """Pairs of a value, and one that it may come from."""

    def paired(
        targets: list[str], sources: list[str], into: Operation = function, out_of: Operation = function
    ) -> list:
        return [((into, target), (out_of, source)) for target, source in zip(targets, sources, strict=False)]

    if op.name == "tt.call":
        callee = module.functions[op.symbol]
        returns = (each for each in callee.walk() if each.name == "tt.return")
        back = [pair for each in returns for pair in paired(op.results, each.operands, out_of=callee)]
        return back + paired(callee.arguments, op.operands, into=callee)
    if op.name in ("scf.for", "scf.if"):
        carried, initial = op.arguments[1:], op.operands[3:]
        ends = [region[0].operations[-1] for region in op.regions if region[0].operations]
        given = [initial, *(each.operands for each in ends if each.name == "scf.yield")]
        return [pair for sources in given for targets in (carried, op.results) for pair in paired(targets, sources)]
    blocks = [block for region in op.regions for block in region]
    targets = [*op.results, *op.arguments, *(name for block in blocks for name in block.arguments)]
    sources = op.operands[:1] if op.name in _MOVES else list(op.operands)
    sources += [
        name for block in blocks for each in block.operations if each.name in TERMINATORS for name in each.operands
    ]
    return [((function, target), (function, source)) for target in targets for source in sources]


@lru_cache(256)
def written_parameters(module: Module) -> list[bool]:
    """All may be, once an address is handled as a number."""
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for function in module.functions.values():
        for op in list(function.walk())[1:]:
            takes_address = op.name == "tt.elementwise_inline_asm" and any(each.is_pointer for each in op.types)
            passes_values = op.name.startswith("cf.") and any(names for _, names in op.targets)
            if op.name in ("tt.int_to_ptr", "tt.ptr_to_int") or takes_address or passes_values:
                return [True] * len(module.kernel.arguments)
            if op.name in _WRITES:
                pending.append((function, op.operands[0]))
            if op.name != "tt.load":
                for target, source in _flows(module, function, op):
                    sources[target].append(source)
    reached: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += sources[value]
    return [(module.kernel, name) in reached for name in module.kernel.arguments]
