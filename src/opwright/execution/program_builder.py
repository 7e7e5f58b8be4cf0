"""Writing the programs of one case."""

from collections.abc import Callable, Sequence
from typing import Any

from opwright.execution.program import Program, arguments, returning
from opwright.inputs.recipe import Recipe


class ProgramBuilder:
    """Builds programs over a case's tensors, in which `op` names the code under test."""

    def __init__(self, recipe: Recipe, subject: Callable[..., Any]) -> None:
        self._recipe, self._subject = recipe, subject
        self._constants: dict[str, Any] = {}
        #: Source for each argument of the call.
        self.arguments = arguments(recipe.call, self._constants)

    def expression(self, *more: str) -> str:
        """Source for the call, with `more` arguments at its end."""
        return f"op({', '.join([*self.arguments, *more])})"

    def with_body(self, body: Sequence[str], *, more: Sequence[str] = (), **names: Any) -> Program:
        """A program that takes the case's tensors and then the tensors `more`, and may refer to `names`."""
        return Program((*self._recipe.names, *more), tuple(body), {"op": self._subject, **self._constants, **names})

    def plain_call(self, like: Any) -> Program:
        """Returns the call's outputs, which are arranged as in `like`, and then the inputs that it writes to."""
        return self.with_body(returning(self.expression(), like, self._recipe.mutated))

    def discarded_call(self) -> Program:
        """Makes the call and returns nothing, for when there is no answer to tell how its outputs are arranged."""
        return self.with_body([self.expression(), "return ()"])
