"""The operators of a user's own model, as OpInfos."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial, reduce
from pathlib import Path
from typing import Any

import torch

from opwright._torch import tree_leaves
from opwright.catalog._recording import Recorder, Recording, record
from opwright.catalog._undeclared import judge_for
from opwright.core.call import Call
from opwright.core.errors import UsageError, describe
from opwright.core.opinfo import OpInfo
from opwright.graph.exported import load_exported
from opwright.graph.origins import exported_origin
from opwright.inputs.recorded import WRITTEN, RecordedInputs, map_tensors
from opwright.judge.base import Judge, by_case


def _judge(name: str, drawn: Mapping[str, Any]) -> Judge:
    # A custom operator keeps its namespace, so it is never taken for one of ATen's.
    return judge_for(name.removeprefix("aten.").rpartition(".")[0], random=RecordedInputs.chosen(drawn).random)


def _overload(name: str) -> Any:
    return reduce(getattr, name.split("."), torch.ops)


def _declared(recording: Recording) -> list[OpInfo]:
    if not recording:
        raise UsageError("the model calls no operator")
    return [
        OpInfo(
            _overload(name),
            RecordedInputs(calls),
            judge=by_case(partial(_judge, name)),
            mutates=WRITTEN,
            view=True,
        )
        for name, calls in sorted(recording.items())
    ]


def from_model(module: torch.nn.Module, example_inputs: Any, *, backward: bool = False) -> list[OpInfo]:
    """An OpInfo for each ATen operator that a model calls, with each distinct call as a case.

    Args:
        module: It is run once, or twice with `backward`. Its parameters, buffers and gradients are left as they are.
        example_inputs: A tensor, a tuple of arguments, or a dict of keyword arguments.
        backward: Also record the calls that compute the gradients of its parameters.
    """
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"from_model takes a torch.nn.Module, not {type(module).__name__}")
    positional = tuple(example_inputs) if isinstance(example_inputs, (tuple, list)) else (example_inputs,)
    given = Call((), example_inputs) if isinstance(example_inputs, Mapping) else Call(positional, {})

    def run(recorder: Recorder) -> Any:
        entered = [""]

        def enter(name: str, *_: Any) -> None:
            entered.append(name)
            recorder.enter(name)

        def leave(*_: Any) -> None:
            entered.pop()
            recorder.enter(entered[-1])

        buffers, inputs = spare.pop()
        with ExitStack() as hooks:
            for name, part in module.named_modules():
                hooks.enter_context(part.register_forward_pre_hook(partial(enter, name)))
                hooks.enter_context(part.register_forward_hook(leave))
            return torch.func.functional_call(module, buffers, inputs.args, dict(inputs.kwargs))

    # A run may write to its buffers and inputs. They are copied here, so that the copying is not recorded.
    spare = [
        (
            {name: each.clone() for name, each in module.named_buffers()},
            map_tensors(given, lambda _, each: each.clone()),
        )
        for _ in range(1 + backward)
    ]
    return _declared(_recorded(run, module, backward))


def _recorded(run: Callable[[Recorder], Any], module: torch.nn.Module, backward: bool) -> Recording:
    try:
        return record(run, list(module.parameters()), backward=backward)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the model does not run on its example inputs: {describe(error)}") from error


class _Narrator(torch.fx.Interpreter):
    """Runs an exported graph, whose nodes remember the modules that they came from."""

    def __init__(self, module: torch.fx.GraphModule, recorder: Recorder) -> None:
        super().__init__(module)
        self._recorder = recorder

    def run_node(self, node: torch.fx.Node) -> Any:
        self._recorder.enter(exported_origin(node).module)
        return super().run_node(node)


def save_recording(model: Path, backward: bool, file: Path) -> None:
    """Record an exported model once, for every worker to read."""
    exported = load_exported(model, "--from-model")
    module, inputs = exported.module(), tree_leaves(exported.example_inputs)

    def run(recorder: Recorder) -> Any:
        return _Narrator(module, recorder).run(*inputs, enable_io_processing=False)

    torch.save(_recorded(run, module, backward), file)


def load_recording(file: str) -> list[OpInfo]:
    return _declared(torch.load(file, mmap=True, weights_only=False))
