"""The public names, signatures and flags, as data. Run it as a script to record a release's."""

import importlib
import inspect
import json

import typer.main

from opwright.cli.app import app


def _parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[each.name, each.kind.name, each.default is not each.empty] for each in parameters]


def surface():
    """For each name, its parameters in order: the name, the kind, and whether it is optional."""
    found = {}
    for module in map(importlib.import_module, ("opwright", "opwright.masked", "opwright.quant", "opwright.xla")):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = _parameters(value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    found[f"{module.__name__}.{name}.{member}"] = _parameters(getattr(value, member))
    for name, command in typer.main.get_command(app).commands.items():
        found |= {f"opwright {name} {flag}": [] for each in command.params for flag in each.opts}
    return found


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in surface().items()) + "\n}")
