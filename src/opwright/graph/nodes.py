"""A program as one list of ATen calls."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from opwright._torch import tree_leaves, written_arguments
from opwright.core.call import Call

#: How ATen names the kernels that only its own operators call, after checking the arguments.
_INTERNAL = re.compile(r"^_[a-z]|^native_|backward")
OUTSIDE_TORCH = "it computes outside PyTorch"
SAMPLERS = frozenset(
    {"bernoulli_", "uniform_", "normal_", "exponential_", "random_", "randperm"}
    | {f"{name}{like}" for name in ("rand", "randn", "randint") for like in ("", "_like")}
)


class Ref(NamedTuple):
    """A tensor of the graph, as it was when it was recorded."""

    number: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    #: Tensors with the same number here share memory.
    storage: int


class Origin(NamedTuple):
    """Where a call was made: the innermost module's path, and the innermost line that is the user's."""

    module: str = ""
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Node:
    op: Any
    #: Its arguments, with a `Ref` for each tensor.
    call: Call
    outputs: tuple[Ref, ...]
    #: It returns one tensor, and not a sequence of them.
    is_single: bool = True
    #: What a random operator drew. It draws the same whenever the graph is replayed.
    drawn: tuple[torch.Tensor, ...] | None = None
    origin: Origin = Origin()  # noqa: RUF009
    #: The positions in its result that hold no tensor, such as a gradient that was not asked for.
    holes: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @cached_property
    def inputs(self) -> list[Ref]:
        return [leaf for leaf in self.call.leaves() if type(leaf) is Ref]

    @cached_property
    def written(self) -> list[Ref]:
        arguments = Call(tuple(written_arguments(self.op, self.call.args, self.call.kwargs)), {})
        return [leaf for leaf in arguments.leaves() if type(leaf) is Ref]

    @property
    def only_samples(self) -> bool:
        """It draws random numbers that owe nothing to any tensor's values."""
        return self.drawn is not None and self.name in SAMPLERS and len(self.inputs) <= 1

    @property
    def is_view(self) -> bool:
        """It computes nothing, and only shows its input's memory in another way."""
        storages = {ref.storage for ref in self.inputs}
        return bool(self.outputs) and all(ref.storage in storages for ref in self.outputs) and not self.written


@dataclass(frozen=True)
class LaunchNode(Node):
    """A kernel's launch. Its `op` is the `RecordedLaunch`, and its arguments are that one's tensors."""

    @property
    def name(self) -> str:
        return f"kernel {self.op.kernel}"

    @cached_property
    def written(self) -> list[Ref]:
        return [ref for ref, is_written in zip(self.inputs, self.op.writes, strict=True) if is_written]


@dataclass
class Graph:
    """Views and writes are calls like any other, so running the nodes in order repeats every alias and mutation."""

    nodes: list[Node] = field(default_factory=list)
    #: The values of the tensors that no node made, from before any write: inputs, parameters and constants.
    leaves: dict[Ref, torch.Tensor] = field(default_factory=dict)
    inputs: list[Ref] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    #: Why the nodes are not the whole computation, if they are not.
    gap: str = ""
    #: The CPU has no kernel for some call in a half type, so that one was made in float32 and rounded.
    lacks_kernel: bool = False
    #: The tensors whose values Python read, as for a branch. Whatever comes later may depend on them.
    read_in_python: list[Ref] = field(default_factory=list)

    @property
    def trusts_its_operands(self) -> bool:
        """Some call checks neither sizes nor indices, so others may be invalid though eager runs on them."""
        return any(len(node.inputs) > 1 and _INTERNAL.search(node.name) for node in self.nodes)

    @property
    def launches(self) -> list[LaunchNode]:
        return [node for node in self.nodes if isinstance(node, LaunchNode)]

    @property
    def is_random(self) -> bool:
        return any(node.drawn is not None for node in self.nodes)


def tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
