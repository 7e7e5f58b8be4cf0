"""Finding the module and the line of source that make a call, from Python's stack."""

import inspect
import linecache
import os
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from opwright.graph.nodes import Origin

TOP = "(the model itself)"
_TORCH = os.path.dirname(torch.__file__) + os.sep
_OPWRIGHT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TRACE_LINE = re.compile(r'File "(.+)", line (\d+)')


def is_users_file(file: str) -> bool:
    return not (file.startswith((_TORCH, _OPWRIGHT, "<")) or re.search(r"(site|dist)-packages.torch\W", file))


def _frames() -> Iterator[FrameType]:
    """From the innermost to the program that opwright wrote to call the model."""
    frame = inspect.currentframe()
    while frame is not None and not frame.f_code.co_filename.startswith("<opwright"):
        yield frame
        frame = frame.f_back


def exported_origin(node: torch.fx.Node) -> Origin:
    """The nodes of an exported graph remember where they came from."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    lines = [each for each in _TRACE_LINE.findall(node.meta.get("stack_trace") or "") if is_users_file(each[0])]
    file, line = lines[-1] if lines else ("", 0)
    return Origin(paths[-1] if paths and paths[-1] else TOP, file, int(line))


class Locator:
    """Called during a model's run, it says where the model is."""

    def __init__(self, model: Any) -> None:
        modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
        self._paths = {id(module): path or TOP for path, module in modules.items()}
        self._nodes = {
            id(module): {node.name: node for node in module.graph.nodes}
            for module in modules.values()
            if isinstance(module, torch.fx.GraphModule)
        }

    def __call__(self) -> Origin:
        module, file, line = "", "", 0
        for frame in _frames():
            code = frame.f_code
            owner = id(frame.f_locals.get("self")) if code.co_varnames[:1] == ("self",) else 0
            # Each line of a graph's generated code starts with the name of its node.
            words = linecache.getline(code.co_filename, frame.f_lineno).split() if owner in self._nodes else ()
            if words and words[0] in self._nodes[owner]:
                return exported_origin(self._nodes[owner][words[0]])
            if not file and is_users_file(code.co_filename):
                file, line = code.co_filename, frame.f_lineno
            module = module or self._paths.get(owner, "")
        return Origin(module, file, line)
