import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from opwright import ALL, Domain
from opwright.inputs.layouts import conform, lay_out, layouts_for
from opwright.inputs.values import generate, kinds_for
from opwright.judge.arrays import identical
from opwright.repro.literals import tensor_source

shapes = st.lists(st.integers(0, 4), max_size=5).map(tuple)
dtypes = st.sampled_from(ALL)
domains = st.builds(
    Domain,
    low=st.sampled_from([-math.inf, -2, 0, 1]),
    high=st.sampled_from([math.inf, 2, 100]),
    finite=st.booleans(),
    nonzero=st.booleans(),
    extreme=st.booleans(),
)


def made(kind, shape, dtype, domain, seed):
    return torch.as_tensor(generate(kind, shape, dtype, domain, np.random.default_rng(seed))).to(dtype)


@given(
    st.sampled_from([dtype for dtype in ALL if not dtype.is_complex and dtype != torch.bool]),
    domains,
    st.integers(0, 99),
)
def test_values_stay_in_their_domain(dtype, domain, seed):
    for kind in kinds_for(dtype, domain):
        values = made(kind, (200,), dtype, domain, seed).double()
        assert not ((values < domain.low) | (values > domain.high)).any(), kind
        assert values.isfinite().all() or not domain.finite, kind
        assert values.ne(0).all() or not domain.nonzero, kind


def test_nan_takes_varied_positions_beside_finite_values():
    rows = torch.stack([made("nan", (67,), torch.float32, Domain(), seed) for seed in range(40)]).isnan()
    assert rows.any(1).all() and not rows.all(1).any()
    alone = {int(row.nonzero()) for row in rows if row.sum() == 1}
    assert {0, 66} < alone


def test_integers_reach_their_limits_and_outgrow_floats():
    assert {-(2**15), 2**15 - 1} <= set(made("limits", (500,), torch.int16, Domain(), 0).tolist())
    wide = made("wide", (500,), torch.int64, Domain(), 0)
    assert (wide.double().long() != wide).any()


@given(shapes, dtypes, st.integers(0, 99))
def test_every_layout_holds_the_same_values_and_its_source_rebuilds_it(shape, dtype, seed):
    kinds = kinds_for(dtype, Domain(extreme=True))
    for layout in layouts_for(shape, dtype):
        values = conform(made(kinds[seed % len(kinds)], shape, dtype, Domain(), seed), layout)
        tensor = lay_out(values, layout)
        rebuilt = eval(tensor_source(tensor), {"torch": torch})
        assert identical(tensor, values) and identical(rebuilt, values), layout
        forms = [(t.stride(), t.storage_offset(), t.is_conj(), t.is_neg()) for t in (tensor, rebuilt)]
        assert forms[0] == forms[1] or not tensor.numel(), layout


def test_the_layouts_all_differ():
    values = torch.ones(2, 3, 4, 5, dtype=torch.complex64)
    tensors = [lay_out(values, layout) for layout in layouts_for((2, 3, 4, 5), torch.complex64)]
    assert len({(t.stride(), t.storage_offset(), t.is_conj(), t.is_neg()) for t in tensors}) == len(tensors) == 10
