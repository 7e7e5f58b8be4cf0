"""A source that opwright does not have: one operator on the sizes of a list."""

from dataclasses import dataclass

import torch

import opwright
from opwright.core.source import Handling, Source
from opwright.sources.loaded import LoadedSource


@dataclass(frozen=True, kw_only=True)
class Lengths(Source):
    command = "lengths"
    loaded_by = f"{__name__}:LoadedLengths"
    handling = Handling(is_in_order=True, reruns=1)

    lengths: tuple[int, ...]


def neg_that_drops_a_tail(x):
    out = -x
    out[64:] = 0
    return out


def _inputs(draw):
    return opwright.call(draw.tensor("x", dtypes=[torch.float32], rank=1))


class LoadedLengths(LoadedSource):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.ops = {"tail": opwright.OpInfo(neg_that_drops_a_tail, _inputs, reference=torch.neg, name="tail")}

    def plan(self, op, check, selection, spare):
        yield dict.fromkeys(f"dtype=float32,x={length}" for length in self.setup.source.lengths)
