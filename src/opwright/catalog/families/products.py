"""Products of vectors, matrices and tensors."""

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, with_extent
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, INEXACT, NUMBERS, DTypes
from opwright.inputs.layouts import Shape
from opwright.inputs.shapes import LONG
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import rounded

_BATCHES = {
    "equal": ((2, 3), (2, 3)),
    "ones": ((1, 1), (1, 1)),
    "x_spreads": ((1, 1), (2, 2)),
    "y_spreads": ((2, 2), (1, 1)),
    "both_spread": ((2, 1), (1, 2)),
    "empty": ((2, 0), (1, 0)),
}


def batches(draw: Draw, x_rank: int, y_rank: int) -> tuple[Shape, Shape]:
    """The leading dimensions of two operands of these ranks. They broadcast."""
    x, y = draw.choice("batch", _BATCHES) if max(x_rank, y_rank) > 2 else ((), ())
    return x[4 - x_rank :], y[4 - y_rank :]


@opinfo(
    torch.matmul,
    numpy=np.matmul,
    invalid={
        "0-d operand": call(shaped(), shaped(3)),
        "unequal vectors": call(shaped(3), shaped(4)),
        "inner extent of one": call(shaped(2, 1), shaped(3, 2)),
        "batches do not broadcast": call(shaped(2, 3, 3), shaped(4, 3, 3)),
        "mixed dtypes": call(shaped(2, 2), shaped(2, 2, dtype=torch.float64)),
    },
)
def matmul(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    x_rank, y_rank = draw.choice("ranks", {f"{x}x{y}": (x, y) for x in (2, 1, 3, 4) for y in (2, 1, 3, 4)})
    x_batch, y_batch = batches(draw, x_rank, y_rank)
    k = draw.extent("k")
    rows = (*x_batch, draw.extent("m")) if x_rank > 1 else ()
    columns = (draw.extent("n"),) if y_rank > 1 else ()
    return call(draw.tensor("x", (*rows, k)), draw.tensor("y", (*y_batch, k, *columns)))


def _dtypes(first: str, second: str) -> DTypes:
    """Only a product that sums over nothing takes bools."""
    return NUMBERS if set(first) & set(second) else ALL


def _operands(
    draw: Draw, first: str, second: str, domain: Domain = ANY
) -> tuple[TensorSpec, TensorSpec, dict[str, int]]:
    """Two operands with a dimension for each letter, and each letter's extent. The letter b is a batch."""
    draw.dtype(_dtypes(first, second))
    sizes = {
        name: draw.extent(name, high=17 if name == "b" else LONG)
        for name in sorted({*first, *second}, key="kmnb".index)
    }
    x, y = (draw.tensor(name, [sizes[n] for n in dims], domain=domain) for name, dims in (("x", first), ("y", second)))
    return x, y, sizes


def _product(fn: Function, numpy: Function, first: str, second: str) -> OpInfo:
    unequal = call(shaped(*[2] * len(first)), shaped(*[3] * len(second)))
    invalid = {"unequal extents": unequal} if set(first) & set(second) else {}
    return OpInfo(fn, lambda draw: call(*_operands(draw, first, second)[:2]), numpy=numpy, invalid=invalid)


def _added_product(fn: Function, product: Function, first: str, second: str, result: str) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        draw.dtype(_dtypes(first, second))
        beta, alpha = draw.scalar("beta"), draw.scalar("alpha")
        # A zero beta is promised to hide NaN. Whether a zero alpha does is left to the BLAS.
        x, y, sizes = _operands(draw, first, second, FINITE if alpha == 0 else ANY)
        bias = draw.tensor("bias", draw.broadcast("bias", [sizes[name] for name in result]))
        return call(bias, x, y, beta=beta, alpha=alpha)

    def reference(bias: Array, x: Array, y: Array, beta: complex = True, alpha: complex = True) -> Array:
        return alpha * product(x, y) + (beta * bias if beta else False)

    too_large = call(shaped(*[2] * (len(result) + 1)), shaped(*[2] * len(first)), shaped(*[2] * len(second)))
    return OpInfo(fn, inputs, numpy=reference, invalid={"bias too large": too_large})


@opinfo(torch.kron, numpy=np.kron, judge=rounded)
def kron(draw: Draw) -> Call:
    return call(draw.tensor("x", dtypes=ALL, rank=(0, 4), max_size=300), draw.tensor("y", rank=(0, 3), max_size=24))


@opinfo(
    torch.tensordot,
    numpy=lambda x, y, dims=2: np.tensordot(x, y, dims),
    invalid={"unequal extents": call(shaped(2, 3), shaped(2, 3), 1)},
)
def tensordot(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=NUMBERS, rank=(2, 4), max_size=2100)
    dims = draw.option("dims", 1, 0, 2, ((0,), (0,)), ((-1, 0), (0, 1)))
    summed = (
        [x.shape[dim] for dim in dims[0]]
        if isinstance(dims, tuple)
        else x.shape[x.ndim - (2 if dims is OMIT else dims) :]
    )
    return call(x, draw.tensor("y", (*summed, draw.extent("n", high=17))), dims=dims)


_EQUATIONS = {
    "matmul": "mk,kn->mn",
    "implicit": "nk,km",
    "attention": "bmk,bnk->bmn",
    "outer": "m,n->nm",
    "elementwise": "mk,mk->mk",
    "bilinear": "bk,kn,bn->b",
    "diagonal": "bnn->bn",
    "trace": "nn",
    "sum": "mk->m",
    "ellipsis": "...k,k->...",
}


@opinfo(
    torch.einsum,
    numpy=np.einsum,
    view=True,
    invalid={"unknown output": call("i->j", shaped(3)), "wrong rank": call("ij", shaped(3))},
)
def einsum(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    equation = draw.choice("equation", _EQUATIONS)
    operands = equation.partition("->")[0].replace("...", "bm").split(",")
    sizes = {name: draw.extent(name, high=129) for name in sorted(set("".join(operands)))}
    # With three operands, what overflows and which infinities turn into NaN depend on the order of contraction.
    return call(
        equation,
        *(
            draw.tensor(name, [sizes[n] for n in dims], domain=ANY if len(operands) < 3 else MODERATE)
            for name, dims in zip("xyz", operands, strict=False)
        ),
    )


@opinfo(torch.linalg.multi_dot, numpy=np.linalg.multi_dot, invalid={"one matrix": call([shaped(2, 2)])})
def multi_dot(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    sizes = [draw.extent(f"n{i}", high=17) for i in range(draw.choice("count", (3, 2, 4)) + 1)]
    # What overflows, and which infinities turn into NaN, depend on the order of the products.
    return call([draw.tensor(f"x{i}", sizes[i : i + 2], domain=MODERATE) for i in range(len(sizes) - 1)])


@opinfo(torch.linalg.vecdot, numpy=lambda x, y, dim=-1: (x.conj() * y).sum(dim))
def vecdot(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=INEXACT, rank=(1, 6))
    return call(x, draw.tensor("y", draw.broadcast("y", x.shape)), dim=draw.dim("dim", of=x, also=[OMIT]))


def _triples(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    shape = draw.shape("x", rank=(1, 4), max_size=4099)
    dim = draw.dim("dim", of=len(shape))
    return call(*(draw.tensor(name, with_extent(shape, dim, 3)) for name in "xy"), dim=dim)


_NOT_TRIPLES = {"pairs": call(shaped(2), shaped(2), dim=0)}


OPS = [
    _product(torch.mm, np.matmul, "mk", "kn"),
    _product(torch.bmm, np.matmul, "bmk", "bkn"),
    _product(torch.mv, np.matmul, "mk", "k"),
    _product(torch.dot, np.dot, "k", "k"),
    _product(torch.vdot, np.vdot, "k", "k"),
    _product(torch.inner, np.inner, "mk", "nk"),
    _product(torch.outer, np.outer, "m", "n"),
    _added_product(torch.addmm, np.matmul, "mk", "kn", "mn"),
    _added_product(torch.addmv, np.matmul, "mk", "k", "m"),
    _added_product(torch.addr, np.outer, "m", "n", "mn"),
    _added_product(torch.baddbmm, np.matmul, "bmk", "bkn", "bmn"),
    _added_product(torch.addbmm, lambda x, y: (x @ y).sum(0), "bmk", "bkn", "mn"),
    OpInfo(torch.cross, _triples, numpy=lambda x, y, dim: np.cross(x, y, axis=dim), invalid=_NOT_TRIPLES),
    OpInfo(torch.linalg.cross, _triples, numpy=lambda x, y, dim: np.cross(x, y, axis=dim), invalid=_NOT_TRIPLES),
]
