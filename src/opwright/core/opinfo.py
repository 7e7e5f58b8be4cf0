"""The declaration of an operator: a callable, its input space and its meaning."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from packaging.requirements import InvalidRequirement, Requirement

from opwright.core.call import Call
from opwright.core.errors import DeclarationError
from opwright.core.names import op_name

if TYPE_CHECKING:
    from opwright.inputs.draw import Draw
    from opwright.judge.base import Judge


@dataclass(frozen=True, eq=False)
class OpInfo:
    """An operator, declared once for every check and backend.

    Args:
        fn: The operator.
        inputs: A function that takes a `Draw` and returns a `call(...)`.
        examples: Instead of `inputs`: tensors, tuples of arguments or `call(...)`s to vary.
        reference: A trusted PyTorch function with the same signature.
        numpy: Instead of `reference`: one on NumPy arrays. It gets float64, complex128, int64 or bool arrays,
            and the case's dtype too if it has a parameter called `test_dtype`.
        requires: What the reference needs, such as "numpy>=2.0". Without it, `values` is skipped.
        judge: How answers are compared. The default is `close`.
        mutates: The names of the drawn tensors that the operator writes to.
        view: Whether an output may share memory with an input.
        accumulates: The name of the shape or extent that it counts or sums along. That is also tried above 2**24.
        aliases: Other functions that must give the same answers.
        invalid: Calls that must raise, each under a short name.
        name: The default is the function's public name.
    """

    fn: Callable[..., Any]
    inputs: Callable[[Draw], Call] | None = None
    _: KW_ONLY
    examples: Sequence[Any] = ()
    reference: Callable[..., Any] | None = None
    numpy: Callable[..., Any] | None = None
    requires: str | None = None
    judge: Judge | None = None
    mutates: Sequence[str] = ()
    view: bool = False
    accumulates: str = ""
    aliases: Sequence[Callable[..., Any]] = ()
    invalid: Mapping[str, Call] = field(default_factory=dict)
    name: str = ""

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise DeclarationError(f"an OpInfo starts with the operator itself, and {self.fn!r} is not callable")
        if not self.name:
            from opwright._torch import name_of

            object.__setattr__(self, "name", op_name(name_of(self.fn)))
        if isinstance(self.mutates, str):
            object.__setattr__(self, "mutates", (self.mutates,))
        if not isinstance(self.examples, (list, tuple)):
            raise DeclarationError(f"{self.name}: `examples` is a list, with one item for each call")
        if (self.inputs is None) == (not self.examples):
            raise DeclarationError(f"{self.name}: give either a function that draws inputs, or `examples`")
        if self.reference is not None and self.numpy is not None:
            raise DeclarationError(f"{self.name}: give `reference` or `numpy`, not both")
        if set(self.name) & set("[]*?"):
            raise DeclarationError(f"the name {self.name!r} cannot hold [, ], * or ?, which queries use")

    @cached_property
    def unmet_requirement(self) -> str | None:
        """Why the reference cannot be used here, if it cannot."""
        if self.requires is None:
            return None
        try:
            wanted = Requirement(self.requires)
            found = importlib.metadata.version(wanted.name)
        except InvalidRequirement as error:
            raise DeclarationError(f"{self.name}: requires={self.requires!r} is not like 'numpy>=2.0'") from error
        except importlib.metadata.PackageNotFoundError:
            return f"the reference needs {self.requires}, which is not installed"
        if wanted.specifier.contains(found, prereleases=True):
            return None
        return f"the reference needs {self.requires}, and {found} is installed"


def opinfo(fn: Callable[..., Any], **fields: Any) -> Callable[[Callable[[Draw], Call]], OpInfo]:
    """Declare `fn` with the decorated function as its `inputs`. `fields` are those of `OpInfo`."""
    return lambda inputs: OpInfo(fn, inputs, **fields)
