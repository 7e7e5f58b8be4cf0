"""A recipe with its data. The data depends on the case's id and the seed alone."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from opwright.core.errors import DeclarationError, describe
from opwright.inputs.domain import MODERATE
from opwright.inputs.dtypes import RARE_LIKE
from opwright.inputs.layouts import Shape, conform, lay_out
from opwright.inputs.recipe import Recipe
from opwright.inputs.spec import TensorSpec
from opwright.inputs.values import generate


def _stream(seed: int, data_id: str, purpose: str) -> np.random.Generator:
    digest = hashlib.blake2b(f"{seed}|{data_id}|{purpose}".encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))


def widen(tensor: torch.Tensor) -> torch.Tensor:
    """A float64 or complex128 copy of an inexact tensor, and a plain copy of any other."""
    wide = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to(wide, copy=True)


def _cast(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (values.real if values.is_complex() and not dtype.is_complex else values).to(dtype).contiguous()


@dataclass(frozen=True)
class Sample:
    recipe: Recipe
    seed: int
    #: Each tensor's values by name, contiguous. Nothing may write to these.
    values: Mapping[str, torch.Tensor]

    def fresh(self, *, contiguous: bool = False) -> list[torch.Tensor]:
        """New copies of the inputs, in their drawn layouts or all contiguous."""
        return [
            lay_out(self.values[spec.name], "contiguous" if contiguous else spec.layout) for spec in self.recipe.tensors
        ]

    def rng(self, purpose: str) -> np.random.Generator:
        return _stream(self.seed, self.recipe.case.data_id, purpose)

    def noise(self, purpose: str, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        """Random multiples of 1/64 away from zero, for tangents and cotangents."""
        values = generate("normal", tuple(shape), dtype, MODERATE, self.rng(purpose))
        return _cast(torch.as_tensor(np.round(values * 48) / 64 + np.copysign(0.25, values.real)), dtype)


def make_sample(recipe: Recipe, seed: int, given: Mapping[str, torch.Tensor] | None = None) -> Sample:
    """Generate a recipe's tensors. `given` replaces some of them, for shrinking."""
    values: dict[str, torch.Tensor] = {}
    data_id = recipe.case.data_id

    def make(spec: TensorSpec) -> torch.Tensor:
        if spec.name not in values:
            made = given[spec.name] if given and spec.name in given else generated(spec)
            made = made.to(spec.exact_in) if spec.exact_in else made
            values[spec.name] = conform(_cast(made, spec.dtype), spec.layout)
        return values[spec.name]

    def generated(spec: TensorSpec) -> torch.Tensor:
        if spec.literal is not None:
            return spec.literal.resolve_conj().resolve_neg()
        rng = _stream(seed, data_id, spec.name)
        if spec.values == "uniform":
            raw = torch.as_tensor(rng.random(spec.shape))
        else:
            raw = torch.as_tensor(generate(spec.values, spec.shape, spec.dtype, spec.domain, rng))
        if spec.build is None:
            return raw
        used = [widen(make(other)) for other in spec.uses]
        # PyTorch has little arithmetic for these.
        used = [each.long() if each.dtype in RARE_LIKE[torch.uint8] else each for each in used]
        try:
            built = torch.as_tensor(spec.build(raw, *used))
        except Exception as error:
            raise DeclarationError(f"{recipe.op.name}: building {spec.name!r} raised {describe(error)}") from error
        if built.shape != spec.shape:
            raise DeclarationError(
                f"{recipe.op.name}: {spec.name!r} was built as {list(built.shape)}, not {list(spec.shape)}"
            )
        return built.resolve_conj()

    for spec in recipe.tensors:
        make(spec)
    return Sample(recipe, seed, values)
