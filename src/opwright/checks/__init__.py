"""The properties that an operator is checked for, one to a file. Only this package knows a check by name.

A file here whose name has no leading underscore is a check. It defines `SPEC`, a `CheckSpec` whose arguments are
literals, and `CHECK`. The specs are read from the source, because importing a check would import torch.
"""

import ast
from collections.abc import Collection
from pathlib import Path

from opwright.core.check_spec import CheckSpec
from opwright.core.errors import unknown
from opwright.core.result import Result

__all__: list[str] = []


def _read_spec(path: Path) -> CheckSpec:
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="SPEC")], value=ast.Call(args=[name], keywords=keywords)):
                fields = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                return CheckSpec(ast.literal_eval(name), **fields)
    raise TypeError(f"{path} must define SPEC = CheckSpec(NAME, ...)")


_FILES = Path(__file__).parent.glob("[a-z]*.py")
SPECS = {spec.name: spec for spec in sorted(map(_read_spec, _FILES), key=lambda spec: (spec.order, spec.name))}
#: The checks of operators.
CHECKS = tuple(name for name, spec in SPECS.items() if not spec.for_subjects)
#: The checks that run by default on one case or on a model's calls, and those that a support matrix is made from.
PLAIN_CALL_CHECKS = tuple(name for name, spec in SPECS.items() if spec.plain_call)
SUPPORT_CHECKS = tuple(name for name, spec in SPECS.items() if spec.per_dtype)


def subject_checks(*, backward: bool, times: bool = False, has_candidates: bool = True) -> tuple[str, ...]:
    specs = (spec for spec in SPECS.values() if spec.for_subjects and spec.for_candidates <= has_candidates)
    return tuple(spec.name for spec in specs if spec.backward <= backward and spec.times <= times)


def spec_of(name: str) -> CheckSpec:
    """A stored result may name a check that this release lacks. That is treated as an ordinary one."""
    return SPECS.get(name) or CheckSpec(name)


def check_name(spelling: str, among: Collection[str] = CHECKS) -> str:
    name = spelling.strip().lower().replace("-", "_")
    if name not in among:
        raise unknown("check", spelling, among)
    return name


def result_key(result: Result) -> tuple[str, str, str]:
    """What was checked. A result that sums up a dtype is stored under whichever case shows it best."""
    return (result.op, result.check, result.dtype if spec_of(result.check).per_dtype else result.case)
