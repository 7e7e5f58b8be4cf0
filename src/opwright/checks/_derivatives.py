"""Derivatives as programs. Each is a function of tensors like any other, so it can be differentiated again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch

from opwright._torch import is_inexact
from opwright.checks._baseline import needing_eager
from opwright.checks._trial import Trial
from opwright.core.verdict import EarlyVerdict, not_applicable
from opwright.execution.program import Program, tuple_of
from opwright.inputs.choices import Scope
from opwright.inputs.dtypes import COMPLEX, FLOATS
from opwright.inputs.layouts import conform, lay_out, layouts_for
from opwright.inputs.recipe import Recipe
from opwright.inputs.variations import Variation

#: `dual` is forward mode by dual tensors, which every autograd.Function can support. Only `forward` nests.
Mode = Literal["reverse", "dual", "forward"]

_SMOOTH = ("normal", "positive", "negative", "zeros", "ties", "spread", "all", "none", "most", "few")
REVERSE_SCOPE = Scope(dtypes=FLOATS + COMPLEX, values=_SMOOTH, max_size=1100)
# A tangent is stored in its primal's layout, which an expanded one cannot hold.
_DENSE = ("contiguous", "transposed", "stepped", "offset", "sliced", "permuted", "channels_last", "conj")
#: PyTorch's nested forward mode hits an internal assert on any view of a conjugate view.
NESTABLE = _DENSE[:-1]
FORWARD_SCOPE = replace(REVERSE_SCOPE, layouts=_DENSE, max_size=300)
DERIVATIVE_VARIATIONS: tuple[Variation, ...] = ("coinciding", "permuted", "points", "far", "dtypes")
_PROJECTIONS = {"hermitian": "({0} + {0}.mH) / 2", "lower": "{0}.tril()", "upper": "{0}.triu()"}


def differentiable_inputs(recipe: Recipe, *, with_scaled: bool = False) -> list[str]:
    """`with_scaled` adds those whose gradient departs from the derivative by design, which only `grad` can judge."""
    return [
        spec.name
        for spec in recipe.tensors
        if (spec.grad or (with_scaled and spec.gradient_scale))
        and is_inexact(spec.dtype)
        and not spec.is_index_or_mask
        and spec.name not in recipe.mutated
    ]


def if_differentiable(recipe: Recipe) -> list[str]:
    return [""] if differentiable_inputs(recipe) else []


@dataclass(frozen=True)
class Differentiable:
    """A program with its inputs: the operator itself, or a derivative of the `lower` one."""

    trial: Trial
    program: Program
    #: Contiguous values and a layout for each of the program's inputs.
    values: tuple[torch.Tensor, ...]
    layouts: tuple[str, ...]
    #: The inputs that the next derivative is taken with respect to.
    wrt: tuple[str, ...]
    labels: tuple[str, ...] = ()
    lower: "Differentiable | None" = None
    mode: Mode = "reverse"

    @staticmethod
    def of(trial: Trial, program: Program | None = None, *, with_scaled: bool = False) -> "Differentiable":
        """The case's call, kept within each input's structure and mapped to outputs that are unique."""
        if trial.judge.random:
            raise EarlyVerdict(not_applicable("a random operator has no derivative to compare"))
        program, specs, invariant = program or trial.program, trial.recipe.tensors, trial.judge.invariant
        labels = tuple(trial.baseline.labels)
        if invariant or trial.recipe.mutated or any(spec.structure for spec in specs):
            spelt = [
                f"{spec.name}.clone()"
                if spec.name in trial.recipe.mutated
                else _PROJECTIONS.get(spec.structure or "", "{}").format(spec.name)
                for spec in specs
            ]
            call = f"f({', '.join(spelt)})"
            program = program.wrapped("smooth", (), [f"return invariant({call})" if invariant else f"return {call}"])
        if invariant:
            program, labels = replace(program, names={**program.names, "invariant": invariant}), ()
        values = tuple(trial.sample.values[name] for name in trial.recipe.names)
        return Differentiable(
            trial,
            program,
            values,
            tuple(spec.layout for spec in specs),
            tuple(differentiable_inputs(trial.recipe, with_scaled=with_scaled)),
            labels,
        )

    def fresh(self) -> list[torch.Tensor]:
        return list(map(lay_out, self.values, self.layouts))

    @cached_property
    def eager(self) -> tuple[torch.Tensor, ...]:
        """The baseline's outputs. They require grad where they depend on `wrt`."""
        program = replace(self.program, requires_grad=self.program.requires_grad | set(self.wrt))
        if self.trial.baseline.is_under_test:
            try:
                return self.trial.baseline.run(program, self.values)
            except Exception:
                self.trial.run(program, self.fresh())  # Raises the same error as a verdict.
                raise
        with needing_eager("differentiate this call"):
            return self.trial.baseline.run(program, self.values)

    @cached_property
    def varying(self) -> list[int]:
        """The positions of the outputs that have a derivative."""
        if self.lower is not None and self.mode == "forward":
            return list(range(len(self.lower.varying)))
        found = [k for k, out in enumerate(self.eager) if out.requires_grad and out.layout == torch.strided]
        if not found:
            raise EarlyVerdict(not_applicable("no output has a derivative"))
        return found

    @property
    def order(self) -> int:
        return 0 if self.lower is None else self.lower.order + 1

    def _seeds(
        self, names: Sequence[str], likes: Sequence[torch.Tensor], mode: Mode
    ) -> tuple[list[torch.Tensor], list[str]]:
        """Random cotangents or tangents, each in a layout of its own."""
        sample, seeds, layouts = self.trial.sample, [], []
        for name, like in zip(names, likes, strict=True):
            seed = sample.noise(name, like.shape, like.dtype)
            # An output that is NaN or infinite has no derivative, so nothing flows back from it.
            undefined = ~like.detach().isfinite() if mode == "reverse" else torch.tensor(False)
            offered = list(layouts_for(tuple(like.shape), like.dtype, overlap=not undefined.any()))
            if mode != "reverse" or self.order:
                offered = [each for each in offered if each in (NESTABLE if mode == "forward" else _DENSE)]
            rng = sample.rng(f"{name}.layout")
            layout = offered[rng.integers(len(offered))] if rng.random() < 0.5 else "contiguous"
            seeds.append(conform(seed.masked_fill(undefined, 0), layout))
            layouts.append(layout)
        return seeds, layouts

    def derivative(self, mode: Mode, *, again: Mode | None = None) -> "Differentiable":
        """The vector-Jacobian or Jacobian-vector product. `again` is the mode that will differentiate it in turn."""
        program, suffix = self.program, "" if self.lower is None else "2"
        call = f"{program.entry}({', '.join(program.inputs)})"
        if mode == "reverse":
            names = [f"cotangent{suffix}_{k}" for k in self.varying]
            seeds, layouts = self._seeds(names, [self.eager[k] for k in self.varying], mode)
            outputs = ", ".join(f"out[{k}]" for k in self.varying)
            options = "create_graph=True, materialize_grads=True" if again else "materialize_grads=True"
            body = [
                f"out = {call}",
                f"return torch.autograd.grad([{outputs}], [{', '.join(self.wrt)}], [{', '.join(names)}], {options})",
            ]
            labels = [f"the {'second derivative for' if self.lower else 'gradient of'} {name}" for name in self.wrt]
        else:
            names = [f"tangent{suffix}_{name}" for name in self.wrt]
            seeds, layouts = self._seeds(names, [self.values[program.inputs.index(name)] for name in self.wrt], mode)
            body = self._dual_body(names) if mode == "dual" else self._forward_body(names, call)
            named = [self.labels[k] if self.labels else "" for k in self.varying]
            labels = [f"the tangent of {label}" if label else "the tangent" for label in named]
        if again and mode == "reverse":
            layouts = ["contiguous" if layout not in _DENSE else layout for layout in layouts]
        wrt = (*self.wrt, *names) if again == "reverse" else self.wrt
        program = program.wrapped(("vjp" if mode == "reverse" else "jvp") + suffix, names, body)
        if mode == "reverse":
            program = replace(program, requires_grad=program.requires_grad | set(self.wrt))
        return Differentiable(
            self.trial, program, (*self.values, *seeds), (*self.layouts, *layouts), wrt, tuple(labels), self, mode
        )

    def _dual_body(self, tangents: Sequence[str]) -> list[str]:
        duals = {
            name: f"forward_ad.make_dual({name}, {tangent})" for name, tangent in zip(self.wrt, tangents, strict=True)
        }
        return [
            "forward_ad = torch.autograd.forward_ad",
            "with forward_ad.dual_level():",
            f"    out = {self.program.entry}({', '.join(duals.get(name, name) for name in self.program.inputs)})",
            f"    pairs = [forward_ad.unpack_dual(out[k]) for k in {self.varying}]",
            "return [torch.zeros_like(primal) if tangent is None else tangent for primal, tangent in pairs]",
        ]

    def _forward_body(self, tangents: Sequence[str], call: str) -> list[str]:
        return [
            f"def varying({', '.join(self.wrt)}):",
            f"    out = {call}",
            f"    return {tuple_of([f'out[{k}]' for k in self.varying])}",
            f"return torch.func.jvp(varying, {tuple_of(self.wrt)}, {tuple_of(tangents)})[1]",
        ]
