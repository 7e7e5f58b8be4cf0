"""Source that gives a repro script the code under test, without importing opwright."""

import ast
import functools
import inspect
import keyword
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from opwright._files import INSTALLED
from opwright._torch import defining_function, is_custom_op, public_path, registered_op
from opwright.core.loading import RENAMED
from opwright.core.quoting import quoted
from opwright.execution.program import function, literal
from opwright.repro.literals import tensor_source

#: What a lambda is called while its source is being put together.
_LAMBDA = "function"


class Inexpressible(Exception):
    """The code under test cannot be written into a script. Its text says why."""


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
    if module.__name__.startswith(RENAMED) and attribute:
        # Another module has its name, as when a reference and its candidate are files of one name in two folders.
        return [*lines, "import runpy", f"{name} = runpy.run_path({module.__file__!r})[{attribute!r}]"]
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in path.split(".")):
        return [*lines, f"{name} = __import__({path!r}){f'.{attribute}' if attribute else ''}"]
    target = f"from {path} import {attribute}" if attribute else f"import {path}"
    return [*lines, target if name == (attribute or path) else f"{target} as {name}"]


def _holders(value: Any) -> list[tuple[ModuleType, str]]:
    """Modules that have `value` as an attribute. Its own comes first, and those that import opwright last."""
    home = getattr(defining_function(value), "__module__", None)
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
        tree = ast.parse("".join(inspect.findsource(fn.__code__)[0]))
    except (OSError, SyntaxError) as error:
        raise Inexpressible("the source of a lambda cannot be found") from error
    on_line = [
        node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == fn.__code__.co_firstlineno
    ]
    own = fn.__code__

    def resembles(node: ast.Lambda) -> bool:
        code = next(each for each in compile(ast.Expression(node), "", "eval").co_consts if inspect.iscode(each))
        return {*code.co_names} == {*own.co_names, *own.co_freevars} and code.co_consts == own.co_consts

    matches = on_line if len(on_line) == 1 else list(filter(resembles, on_line))
    if not matches:
        raise Inexpressible("a lambda cannot be told from the others on its line")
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
            raise Inexpressible(f"the code under test uses a {type(value).__name__}, which has no literal form")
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
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
        names = [f"{name}_{number}" for number in range(len(parts))]
        keywords = ["", *[""] * len(value.args), *(f"{key}=" for key in value.keywords)]
        lines = [line for pair in zip(names, parts, strict=True) for line in definition(*pair, defined)]
        return [
            *lines,
            "import functools",
            f"{name} = functools.partial({', '.join(map(str.__add__, keywords, names))})",
        ]
    raise Inexpressible(f"the code under test uses a {type(value).__name__} that no module holds by name")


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


def _function_source(fn: FunctionType) -> str:
    """It is found by the code object, because `functools.wraps` gives a function the name and source of another."""
    if fn.__code__.co_name == "<lambda>":
        return f"{_LAMBDA} = {_lambda_source(fn)}"
    if not (source := quoted(fn.__code__)):
        raise Inexpressible(f"the source of {fn.__code__.co_name} cannot be found")
    tree: Any = ast.parse(source)
    # The function in hand is the one that its decorators were given.
    tree.body[0].decorator_list = []
    return ast.unparse(tree)


def _inlined(name: str, fn: FunctionType, defined: set[str]) -> list[str]:
    """A function's own source, after that of whatever it refers to."""
    code, source = fn.__code__, _function_source(fn)
    own_name = _LAMBDA if code.co_name == "<lambda>" else code.co_name
    cells = {key: cell.cell_contents for key, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True)}
    used = dict.fromkeys(node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    outer = [key for key in used if key in fn.__globals__ and key not in (*cells, *code.co_varnames, *code.co_cellvars)]
    lines = [line for key in outer for line in definition(key, fn.__globals__[key], defined)]
    captured = {key: value for key, value in cells.items() if value is not fn}
    if not cells and own_name == _LAMBDA:
        return [*lines, name + source.removeprefix(_LAMBDA)]
    if not cells and (own_name == name or own_name not in defined):
        defined.add(own_name)
        lines.append(source)
        if own_name != name:
            lines.append(f"{name} = {own_name}")
        return lines
    # The function gets a scope of its own, because two closures may use one name for different things.
    lines += [line for key, value in captured.items() for line in definition(f"{name}_{key}", value, defined)]
    factory = function(f"make_{name}", list(captured), [*source.splitlines(), f"return {own_name}"])
    return [*lines, factory.rstrip(), f"{name} = make_{name}({', '.join(f'{name}_{key}' for key in captured)})"]
