"""Which thread makes each lane of an access, as the layouts in Triton's IR for the GPU say."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from opwright.gpu.checkers.threads import EVERY_WARP, WARP_SIZE
from opwright.gpu.triton.ir import Operation, parse
from opwright.gpu.triton.llvm import Site

_LOADS = frozenset({"tt.load", "ttg.async_copy_global_to_local"})
_ACCESSES = _LOADS | {"tt.store", "tt.atomic_rmw", "tt.atomic_cas"}
_TENSOR = re.compile(r"tensor<((?:\d+x)+)(?:!tt\.ptr<\w+>|\w+), (?=#)")


def _lists(layout: str) -> dict[str, list[int]]:
    found = re.findall(r"(\w+) = \[([\d, \[\]]*)\]", layout.partition("}")[0])
    return {name: list(map(int, re.findall(r"\d+", values))) for name, values in found}


def _blocked(layout: str, shape: tuple[int, ...]) -> np.ndarray:
    lists, indices = _lists(layout), np.indices(shape, sparse=True)
    threads, lane_stride, warp_stride = np.zeros(shape, int), 1, WARP_SIZE
    for dim in lists["order"]:
        lanes, warps = lists["threadsPerWarp"][dim], lists["warpsPerCTA"][dim]
        slot = indices[dim] // lists["sizePerThread"][dim]
        threads += slot % lanes * lane_stride + slot // lanes % warps * warp_stride
        lane_stride, warp_stride = lane_stride * lanes, warp_stride * warps
    return threads


def _linear(layout: str, shape: tuple[int, ...]) -> np.ndarray:
    """Each bit of a register's, a lane's and a warp's number flips some bits of the index."""
    lists, positions = _lists(layout), np.zeros(1, int)
    for base in np.reshape([*lists["register"], *lists["lane"], *lists["warp"]], (-1, len(shape))):
        positions = np.concatenate([positions, positions ^ np.ravel_multi_index(base % shape, shape)])
    first_holder = np.unique(positions, return_index=True)[1]
    return (first_holder >> len(lists["register"]) // len(shape)).reshape(shape)


class Layouts:
    def __init__(self, text: str) -> None:
        self._aliases = dict(re.findall(r"^(#\w+) = (#tt.*)", text, re.MULTILINE))
        self._found: defaultdict[tuple[Site, tuple[int, ...]], list[tuple[Operation, Operation]]] = defaultdict(list)
        # There a thread's number does not follow from the layout alone.
        if "ttg.warp_specialize" in text or '"ttg.num-ctas" = 1 ' not in text:
            return
        self._warps = int(re.findall(r'"ttg.num-warps" = (\d+)', text)[0])
        for function in parse(text).functions.values():
            for op in (each for each in function.walk() if each.name in _ACCESSES):
                self._found[op.place[1:], op.types[0].shape].append((function, op))

    def _threads(self, layout: str, shape: tuple[int, ...]) -> np.ndarray | None:
        """The first thread that holds each element. Only that one stores it."""
        if found := re.match(r"#ttg\.slice<\{dim = (\d+), parent = ", layout):
            dim = int(found[1])
            parent = self._threads(layout[found.end() :], (*shape[:dim], 1, *shape[dim:]))
            return None if parent is None else parent.squeeze(dim)
        if layout.startswith("#ttg.blocked"):
            return _blocked(layout, shape)
        if layout.startswith("#ttg.linear") and "[[" in layout:
            return (
                _linear(layout, shape) if len(re.findall(r"\[\[([^]]*)", layout)[0].split(",")) == len(shape) else None
            )
        alias = re.findall(r"#[\w.]+", layout)[0]
        return self._threads(self._aliases[alias], shape) if alias in self._aliases else None

    def _tensors(self, op: Operation) -> Iterator[np.ndarray | None]:
        for found in _TENSOR.finditer(op.text):
            yield self._threads(op.text[found.end() :], tuple(map(int, found[1].split("x")[:-1])))

    def _spreads(self, function: Operation, load: Operation) -> bool:
        """Whether each warp goes on to use its own copy of what was loaded."""
        copies = set(load.results)
        for op in function.walk():
            if op.regions or op.name == "ttg.convert_layout" or copies.isdisjoint(op.operands):
                continue
            if op.name in ("tt.splat", "tt.broadcast"):
                *before, after = (0 if each is None else each.max() // WARP_SIZE for each in self._tensors(op))
                if after > max(before, default=0):
                    return True
            copies.update(op.results)
        return False

    def owners(self, site: Site, shape: tuple[int, ...]) -> list[np.ndarray]:
        """For each access that was compiled from this site. None are given unless all are known."""
        owners = []
        for function, op in self._found.get((site, shape), ()):
            if (threads := next(self._tensors(op)) if shape else np.zeros(1, int)) is None:
                return []
            is_repeated = op.name in _LOADS and len(np.unique(threads // WARP_SIZE)) < self._warps
            owners.append(
                np.full(threads.size, EVERY_WARP) if is_repeated and self._spreads(function, op) else threads.ravel()
            )
        return owners
