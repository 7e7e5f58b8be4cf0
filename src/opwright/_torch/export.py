"""What is needed of torch.export and the dispatcher."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch


def size_range(exported: Any, size: Any) -> range:
    """The sizes that an exported program takes for one that is symbolic."""
    bounds = exported.range_constraints.get(size.node.expr)
    lower, upper = (bounds.lower, bounds.upper) if bounds else (0, 2**62)
    return range(int(lower), int(min(upper, 2**62)) + 1)


def dispatcher_op(name: str) -> Callable[..., Any] | None:
    """The operator called like "aten.add.Tensor". TorchScript's own, some of which write files, are not found."""
    parts = name.split(".")
    if len(parts) != 3 or not all(part.isidentifier() for part in parts):
        return None
    namespace, base, overload = parts
    try:
        torch._C._dispatch_find_schema_or_throw(f"{namespace}::{base}", "" if overload == "default" else overload)
    except RuntimeError:
        return None
    return getattr(getattr(getattr(torch.ops, namespace), base), overload)


def marked_dynamic(tensor: torch.Tensor) -> set[int]:
    """The dimensions given to `torch._dynamo.mark_dynamic`."""
    return set(getattr(tensor, "_dynamo_dynamic_indices", ()))


def export_functional(model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    """An export with no in-place operator inside, which checks at run time what it assumed of the sizes."""
    with warnings.catch_warnings():
        # torch warns of its own use of pytree.
        warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)", FutureWarning)
        exported = torch.export.export(
            model, args, kwargs, dynamic_shapes=dynamic_shapes, prefer_deferred_runtime_asserts_over_guards=True
        )
        return exported.run_decompositions({})


def pinned_dims(exported: Any) -> list[set[int]]:
    """For each input tensor, the dimensions that look free, but that a check at run time holds to one size."""
    checks = exported.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
    values = (getattr(check.args[0], "meta", {}).get("val") for check in checks)
    conditions = [value.node.expr for value in values if isinstance(value, torch.SymBool)]

    def is_pinned(size: Any) -> bool:
        if not isinstance(size, torch.SymInt):
            return False
        symbol, seen = size.node.expr, size.node.hint
        own = (each for each in conditions if each.free_symbols == {symbol})
        return any(not any(each.subs(symbol, other) for other in (seen - 1, seen + 1, 2 * seen)) for each in own)

    names = exported.graph_signature.user_inputs
    inputs = (node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder") if node.name in names)
    tensors = (each for each in inputs if isinstance(each, torch.Tensor))
    return [{dim for dim, size in enumerate(tensor.shape) if is_pinned(size)} for tensor in tensors]


def assume_equal(sizes: Iterable[Any]) -> None:
    """While exporting, this gives them all one symbol."""
    first, *others = sizes
    for size in others:
        torch._check(size == first)


def named_arguments(node: torch.fx.Node) -> dict[str, Any]:
    """Every argument of an ATen call by its name in the schema, defaults included."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((each.name for each in schema), node.args, strict=False)) | dict(node.kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in schema}


def statically_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal whatever their free dimensions are. It adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    return statically_known_true(sym_eq(tuple(first), tuple(second)))


def looks_contiguous(example: torch.Tensor) -> bool:
    """By the sizes that it was captured with. Asking the tensor itself would add assumptions about the free ones."""
    hints = [each.node.hint if isinstance(each, torch.SymInt) else each for each in example.stride()]
    known = [stride for stride in hints if stride is not None]
    return known == sorted(known, reverse=True)


def register_dict_container(kind: type[dict[str, Any]], name: str) -> None:
    """Lets compilers and exporters take a subclass of dict apart, and put it together again."""
    pytree = torch.utils._pytree
    pytree.register_pytree_node(
        kind,
        lambda container: (list(container.values()), list(container)),
        lambda values, keys: kind(zip(keys, values, strict=True)),
        serialized_type_name=name,
        flatten_with_keys_fn=lambda each: (
            [(pytree.MappingKey(key), value) for key, value in each.items()],
            list(each),
        ),
    )
