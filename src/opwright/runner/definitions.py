"""Source that gives a repro script its tensors and the code under test, without importing opwright."""

import ast
import inspect
import keyword
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from opwright._torch import NEGATIVE_VIEW_SOURCE, is_custom_op, public_path, registered_op, whole_storage
from opwright.checks._program import literal
from opwright.core.loading import INSTALLED
from opwright.core.quoting import quoted
from opwright.inputs.layouts import poison
from opwright.judge.arrays import round_to, same, to_array

_SPARSE = 8


class Inexpressible(Exception):
    """The code under test cannot be written into a script."""


def _number(value: Any, dtype: torch.dtype) -> str:
    """The shortest literal that `dtype` reads back as the same number."""
    if isinstance(value, complex):
        part = torch.float64 if dtype == torch.complex128 else torch.float32
        return f"complex({_number(value.real, part)}, {_number(value.imag, part)})"
    # The short form of the largest number lies just beyond it, and `torch.full` refuses that.
    if isinstance(value, float) and dtype != torch.float64 and abs(value) < torch.finfo(dtype).max * 0.99:
        for digits in range(1, 5) if dtype.itemsize < 4 else ():
            short = float(f"{value:.{digits}g}")
            if round_to(np.array(short), dtype) == value:
                return repr(short)
        return repr(float(str(np.float32(value))))
    return literal(value)


def values_source(values: np.ndarray, dtype: torch.dtype) -> str:
    """An expression for a contiguous tensor."""
    flat, shape = values.ravel(), list(values.shape)
    kind = "" if dtype == torch.float32 else f", dtype={dtype}"
    if flat.size == 0:
        return f"torch.empty({shape}{kind})"
    if flat.size > 3:
        middle = np.sort(flat)[flat.size // 2]
        others = np.flatnonzero(~same(flat, middle) | (np.signbit(flat.real) != np.signbit(middle.real)) & (flat == 0))
        full = f"torch.full({shape}, {_number(middle.item(), dtype)}{kind})"
        if others.size == 0:
            return full
        if flat.size > 16 and others.size <= flat.size // _SPARSE:
            return f"{full}.put_(torch.tensor({others.tolist()}), {values_source(flat[others], dtype)})"

    def nested(part: Any) -> str:
        return f"[{', '.join(map(nested, part))}]" if isinstance(part, list) else _number(part, dtype)

    return f"torch.tensor({nested(values.tolist())}{kind})"


def tensor_source(tensor: torch.Tensor) -> str:
    """An expression for a tensor with the same values, strides, offset, gaps and lazy bits."""
    if tensor.is_conj():
        return f"{tensor_source(tensor.conj())}.conj()"
    if tensor.is_neg():
        return f"{NEGATIVE_VIEW_SOURCE}({values_source(-to_array(tensor), tensor.dtype)})"
    shape, strides = list(tensor.shape), list(tensor.stride())
    repeated = [dim for dim, stride in enumerate(strides) if stride == 0 and shape[dim] > 1]
    if repeated and tensor.numel():
        return f"{values_source(to_array(tensor.narrow(repeated[0], 0, 1)), tensor.dtype)}.expand({shape})"
    values, length = values_source(to_array(tensor), tensor.dtype), len(whole_storage(tensor))
    if not tensor.numel() or (
        length == tensor.numel() and tensor.stride() == torch.empty(shape, device="meta").stride()
    ):
        return values
    kind = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    memory = f"torch.full([{length}], {literal(poison(tensor.dtype))}{kind})"
    view = f"{memory}.as_strided({shape}, {strides}, {tensor.storage_offset()})"
    return view if same(to_array(tensor), np.array(poison(tensor.dtype))).all() else f"{view}.copy_({values})"


def _uses_opwright(module: ModuleType) -> bool:
    homes = (getattr(value, "__module__", None) or getattr(value, "__name__", "") for value in vars(module).values())
    return any(isinstance(home, str) and home.partition(".")[0] == "opwright" for home in homes)


def _import_lines(module: ModuleType) -> tuple[list[str], str]:
    """Statements that make a module importable, and the name to import it by."""
    file, name = getattr(module, "__file__", None), module.__name__
    if file is None or file.startswith(INSTALLED):
        return [], name
    path = Path(file).resolve()
    parts = name.split(".")
    own = [*path.with_suffix("").parts]
    own = own[:-1] if path.name == "__init__.py" else own
    # Test runners and `load_module` make up names, and then only the file's own name is good.
    parts = parts if own[-len(parts) :] == parts else own[-1:]
    return [f"sys.path.insert(0, {str(Path(*own[: -len(parts)]))!r})"], ".".join(parts)


def _imported(name: str, module: ModuleType, attribute: str | None) -> list[str]:
    lines, path = _import_lines(module)
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in path.split(".")):
        return [*lines, f"{name} = __import__({path!r}){f'.{attribute}' if attribute else ''}"]
    target = f"from {path} import {attribute}" if attribute else f"import {path}"
    return [*lines, target if name == (attribute or path) else f"{target} as {name}"]


def _holders(value: Any) -> list[tuple[ModuleType, str]]:
    """Modules that have `value` as an attribute. Its own comes first, and those that import opwright last."""
    home = getattr(getattr(value, "_init_fn", value), "__module__", None)
    found = [
        (module, key)
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and name not in ("__main__", "__mp_main__")
        and name.partition(".")[0] != "opwright"
        if name == home or not (vars(module).get("__file__") or INSTALLED[0]).startswith(INSTALLED)
        for key, candidate in list(vars(module).items())
        if candidate is value
    ]
    return sorted(found, key=lambda pair: (_uses_opwright(pair[0]), pair[0].__name__ != home))


def _lambda_source(fn: FunctionType) -> str:
    try:
        tree = ast.parse("".join(inspect.findsource(fn)[0]))
    except (OSError, SyntaxError) as error:
        raise Inexpressible from error
    on_line = [
        node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == fn.__code__.co_firstlineno
    ]
    own = fn.__code__

    def resembles(node: ast.Lambda) -> bool:
        code = next(each for each in compile(ast.Expression(node), "", "eval").co_consts if inspect.iscode(each))
        return {*code.co_names} == {*own.co_names, *own.co_freevars} and code.co_consts == own.co_consts

    matches = on_line if len(on_line) == 1 else list(filter(resembles, on_line))
    if not matches:
        raise Inexpressible
    return ast.unparse(matches[0])


def definition(name: str, value: Any, defined: set[str] | None = None) -> list[str]:
    """Statements that bind `name` to `value`."""
    defined = {"torch"} if defined is None else defined
    if name in defined:
        return []
    defined.add(name)
    if isinstance(value, ModuleType):
        return _imported(name, value, None)
    if isinstance(value, torch.Tensor):
        return [f"{name} = {tensor_source(value.detach())}"]
    if not callable(value):
        constants: dict[str, Any] = {}
        source = literal(value, constants)
        if constants:
            raise Inexpressible
        return [f"{name} = {source}"]
    path = public_path(value)
    if path and not is_custom_op(value):
        return [f"{name} = {path}"]
    holders = _holders(value)
    if path and not holders:
        return [*_registering_modules(value), f"{name} = {path}"]
    if holders and not (isinstance(value, FunctionType) and _uses_opwright(holders[0][0])):
        return _imported(name, *holders[0])
    if isinstance(value, FunctionType):
        return _inlined(name, value, defined)
    raise Inexpressible


def _registering_modules(op: Any) -> list[str]:
    """Imports of the users' modules that could have registered a custom operator."""
    namespace = str(registered_op(op)).partition(".")[0]

    def registers(value: Any) -> bool:
        if isinstance(value, torch.library.Library):
            return value.ns == namespace
        return isinstance(value, torch.library.CustomOpDef) and str(registered_op(value)).startswith(f"{namespace}.")

    modules = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and not name.startswith(("torch", "__"))
    ]
    found = [module for module in modules if any(map(registers, list(vars(module).values())))]
    return [line for module in sorted(found, key=_uses_opwright)[:1] for line in _imported("_registers", module, None)]


def _inlined(name: str, fn: FunctionType, defined: set[str]) -> list[str]:
    """A function's own source, after that of whatever it refers to."""
    cells = {key: cell.cell_contents for key, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)}
    source = f"{name} = {_lambda_source(fn)}" if fn.__name__ == "<lambda>" else quoted(fn).rstrip()
    if not source:
        raise Inexpressible
    defined.add(fn.__name__)
    used = dict.fromkeys(node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    scope = {**fn.__globals__, **cells}
    needs = [
        line
        for key in used
        if key in scope and key not in fn.__code__.co_varnames
        for line in definition(key, scope[key], defined)
    ]
    return [*needs, source, *([f"{name} = {fn.__name__}"] if fn.__name__ not in (name, "<lambda>") else [])]
