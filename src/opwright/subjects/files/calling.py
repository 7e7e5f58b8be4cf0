"""Calling a file with a reference's arguments.

Repro scripts quote these functions, so they may name nothing but each other and whole modules.
"""

import os
from typing import Any

import torch

from opwright._torch import tree_leaves, tree_map_only
from opwright.graph.onnx_files import onnx_feed, onnx_session
from opwright.subjects.structure import flatten


def onnx_runner(path: str) -> Any:
    session = onnx_session(path, os.path.dirname(path))
    return lambda tensors: [torch.as_tensor(each) for each in session.run(None, onnx_feed(session, tensors))]


def exported_runner(module: Any, structure: Any) -> Any:
    """`structure` is that of its example, whose leaves that are no tensors it has fixed."""

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        given = iter(tensors)
        args, kwargs = tree_map_only(torch.Tensor, lambda own: next(given).to(own.dtype), structure)
        return [each for each in tree_leaves(module(*args, **kwargs)) if torch.is_tensor(each)]

    return run


def as_called(run: Any, inputs: list[str], outputs: dict[str, int]) -> Any:
    """`inputs` are the paths of its inputs in a call. `outputs` has its output for each path of the reference's."""

    def call(*args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        given = flatten((args, kwargs))
        results = run([given[path] for path in inputs])
        return {path: results[position] for path, position in outputs.items()}

    return call
