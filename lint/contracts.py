"""Two rules for import-linter, which pyproject.toml switches on."""

import ast
import graphlib
import re
from collections.abc import Iterator
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class _ListingContract(Contract):
    def violations(self, graph: ImportGraph) -> Iterator[str]:
        raise NotImplementedError

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        found = list(self.violations(graph))
        return ContractCheck(kept=not found, metadata={"violations": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for violation in check.metadata["violations"]:
            output.print_error(violation)


class NoCycles(_ListingContract):
    """No module imports itself by any route. Imports inside functions count, and so does a package's __init__.py."""

    def violations(self, graph: ImportGraph) -> Iterator[str]:
        imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as cycle:
            yield " -> ".join(reversed(cycle.args[1]))


class PrivateTorchNames(_ListingContract):
    """Only some packages may use torch's private names, whether in imports, in attributes or in source for scripts."""

    source = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField())

    def violations(self, graph: ImportGraph) -> Iterator[str]:
        source = Path(str(self.source))
        trees = {path: ast.parse(path.read_bytes()) for path in sorted(source.rglob("*.py"))}
        allowed = [source / str(folder) for folder in self.allowed]
        trees = {path: tree for path, tree in trees.items() if not any(map(path.is_relative_to, allowed))}
        ours = {name for tree in trees.values() for name in _defined_names(tree)} | _NOT_TORCHS
        for path, tree in trees.items():
            for node in ast.walk(tree):
                if name := _private_name(node, ours):
                    yield f"{path}:{node.lineno}: {name} is private to torch. Use it through {allowed[0].name}/"


#: Those of named tuples, of `sys` and of Triton.
_NOT_TORCHS = {"_replace", "_asdict", "_fields", "_getframe", "_pack_args", "_bench", "_init_handles", "_allocator"}
#: An operator such as `torch.ops.aten._softmax` is part of ATen's schema, whatever its name.
_PRIVATE_PATH = re.compile(r"\btorch(?!\.ops\.)(\.\w+)*?\._[A-Za-z]\w*")
_OPERATOR_NAMESPACE = re.compile(r"(torch\.ops\.\w+|_?aten)", re.IGNORECASE)


def _defined_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(attr=name, ctx=ast.Store()):
                yield name


def _private_name(node: ast.AST, ours: set[str]) -> str | None:
    match node:
        case ast.Attribute(attr=name, value=owner) if re.match(r"_[A-Za-z]", name):
            spelt = ast.unparse(owner)
            # The type of a local variable is not known, so a private name that we never define is taken for torch's.
            is_foreign = spelt.partition(".")[0] == "torch" or (name not in ours and spelt != "os")
            return ast.unparse(node) if is_foreign and not _OPERATOR_NAMESPACE.fullmatch(spelt) else None
        case ast.Import(names=names):
            text = " ".join(alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names):
            text = " ".join(f"{module}.{alias.name}" for alias in names)
        case ast.Constant(value=str(text)):
            pass
        case _:
            return None
    found = _PRIVATE_PATH.search(text)
    return found[0] if found else None
