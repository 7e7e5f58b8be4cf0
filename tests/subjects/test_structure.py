"""What is recognised in an example, and that every case which is drawn keeps it."""

import random

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from opwright.core.call import Call
from opwright.execution.gpus import Placement
from opwright.inputs.choices import Rejected
from opwright.subjects.integers.indices import Indices, draw_indices
from opwright.subjects.integers.sequences import PATTERNS, Lengths, draw_lengths
from opwright.subjects.scaling import workable_examples
from opwright.subjects.slots import Limit, Slot
from opwright.subjects.space import InputSpace, Variation
from opwright.subjects.stale import unread_elements
from opwright.subjects.task import task_from_objects

r, ints = torch.randn, torch.tensor


def space_of(reference, *example):
    task = task_from_objects(reference, lambda *args: reference(*args), [Call(example, {})], (), Placement())
    return InputSpace(task, workable_examples(task, 0), 0)


def packed(x, cu):
    return torch.stack([x[a:b].sum(0) for a, b in zip(cu.tolist(), cu.tolist()[1:], strict=False)])


def paged(cache, table, lengths):
    return torch.stack([cache[row].flatten(0, 1)[:n].sum(0) for row, n in zip(table, lengths.tolist(), strict=False)])


def masked_mean(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1) / lengths


def write_slots(x, cache, slots):
    cache.flatten(0, 1)[slots[slots >= 0]] = x[slots >= 0]


def experts(x, weights, ids):
    return sum((x @ weight) * (ids == e).any(-1, keepdim=True) for e, weight in enumerate(weights))


PAGED = r(9, 4, 5), ints([[7, 2, 5], [1, 0, 0]]), ints([10, 3])
RECOGNISED = {
    "offsets": (packed, (r(40, 8), ints([0, 7, 19, 40])), "x1 holds the offsets of sequences that fill x0.dim0"),
    "counts": (
        lambda x, n: torch.stack([each.sum(0) for each in x.split(n.tolist())]),
        (r(40, 8), ints([7, 30, 3])),
        "x1 holds the lengths of sequences that fill x0.dim0",
    ),
    "ends": (lambda x, ends: packed(x, F.pad(ends, (1, 0))), (r(40, 8), ints([7, 19, 40])), "x1 holds the ends of"),
    "bags": (
        lambda ids, weight, starts: F.embedding_bag(ids, weight, starts, mode="sum"),
        (ints([1, 1, 4, 3, 2, 0, 9, 9]), r(12, 5), ints([0, 3, 4])),
        "x2 holds the starts of sequences that fill x0.dim0",
    ),
    "longest": (lambda x, cu, longest: packed(x, cu), (r(40, 8), ints([0, 7, 19, 40]), 21), "x2 is the longest length"),
    "numbers": (
        lambda x, cu, ids: packed(x, cu),
        (r(6, 8), ints([0, 1, 4, 6]), ints([0, 1, 1, 1, 2, 2])),
        "x2 holds the sequence numbers",
    ),
    "mean": (masked_mean, (r(3, 20), ints([5, 17, 9])), "x1 holds the lengths of sequences of at most x0.dim1"),
    "pages": (paged, PAGED, "at most x1.dim1 * x0.dim1; x1 holds pages below x0.dim0, distinct throughout, with 0 for"),
    "slots": (
        write_slots,
        (r(4, 3), r(5, 8, 3), ints([17, 3, -1, 30])),
        "x2 holds indices below x1.dim0 * x1.dim1, distinct throughout, with -1 for none",
    ),
    "experts": (
        experts,
        (r(3, 6), r(4, 6, 5), ints([[0, 1], [3, 1], [1, 2]])),
        "x2 holds indices below x1.dim0, distinct in each row",
    ),
    "sorted": (
        lambda x, ids, out: out.index_add(0, ids, x),
        (r(6, 3), ints([0, 0, 2, 2, 2, 4]), r(7, 3)),
        "x1 holds indices below x2.dim0, sorted",
    ),
    "ratio": (lambda w, s: w * s.repeat_interleave(16)[: len(w)], (r(64), r(4)), "x1.dim0 is x0.dim0 / 16"),
    "count": (lambda x, n: 2 * x, (r(6, 7), 42), "x1 is x0.dim0 * x0.dim1"),
}


@pytest.mark.parametrize("name", RECOGNISED)
def test_structure_is_recognised_and_its_cases_are_valid(name):
    reference, example, words = RECOGNISED[name]
    form = (space := space_of(reference, *example)).form
    assert words in "; ".join(form.described())
    for extent in form.extents:
        sizes = form.sizes_for({extent: 2 * form.extents[extent].size})
        assert space.probe.ask(sizes, space.values(Variation(sizes, kind="signed"))), extent


def tied(space):
    return sorted(sorted(map(str, extent.slots)) for extent in space.form.extents.values())


def test_extents_whose_surplus_the_reference_ignores_stay_tied():
    assert tied(space_of(lambda a, b: a * b[: len(a)], r(12), r(12))) == [["x0.dim0", "x1.dim0"]]
    assert tied(space_of(lambda a, b: a.amax() * b.amax(), r(12), r(12))) == [["x0.dim0"], ["x1.dim0"]]


def test_a_number_that_equals_an_extent_follows_it():
    assert tied(space_of(lambda x, n: x.sum() / n, r(12), 12)) == [["x0.dim0", "x1"]]


def test_an_extent_of_one_varies_unless_something_may_broadcast_along_it():
    assert ["x0.dim0", "x1.dim0"] in tied(space_of(torch.mul, r(1, 4, 5), r(1, 4, 5)))
    doubtful = space_of(lambda x, angles: x * angles, r(1, 3, 4, 5), r(1, 1, 4, 5))
    assert "x0.dim0" not in doubtful.form.extents and "broadcast" in " ".join(doubtful.form.limits())
    assert (
        "x0.dim0" not in space_of(lambda x, cu: packed(x.transpose(0, 1), cu), r(1, 9, 2), ints([0, 4, 9])).form.extents
    )


def test_integers_that_only_the_candidate_uses_keep_every_size():
    form = space_of(lambda x, cu, plan: packed(x, cu), r(40, 8), ints([0, 7, 40]), ints([[0, 0], [1, 0], [1, 1]])).form
    assert not form.extents and "the reference makes no use of x2" in " ".join(form.limits())


def test_only_what_the_reference_never_reads_is_stale():
    space = space_of(paged, *PAGED)
    unread = unread_elements(space.probe, {}, space.probe.tensors)[0][..., 0]
    assert unread.sum() == 9 * 4 - 13 and unread[5].tolist() == [False, False, True, True]
    # A weight of zero reads its element.
    space = space_of(masked_mean, r(3, 20), ints([5, 17, 9]))
    assert unread_elements(space.probe, {}, space.probe.tensors) == {}


COUNT, TOTAL, CAPACITY = (Slot("tensor", k) for k in range(3))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 9), st.integers(1, 200), st.integers(1, 80), st.sampled_from([*PATTERNS, "near16"]), st.integers()
)
def test_lengths_fill_their_total_and_keep_their_order(count, total, capacity, pattern, seed):
    new = Lengths((1, 5), (COUNT, 0), total=Limit(((TOTAL,),)))
    whole = Lengths((9, 5), (COUNT, 0), capacity=Limit(((CAPACITY,),)))
    sizes = {COUNT: count, TOTAL: total, CAPACITY: capacity}
    try:
        first, second = draw_lengths([new, whole], sizes, [total, capacity], pattern, random.Random(seed))
    except Rejected:
        assert not count <= total <= count * capacity
        return
    assert sum(first) == total and min(first) >= (pattern != "empty")
    assert all(a <= b <= capacity for a, b in zip(first, second, strict=True))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.integers(1, 6), st.integers(0, 20), st.booleans(), st.integers(0, 99))
def test_distinct_indices_stay_distinct_and_reach_their_limit(rows, columns, spare, has_sentinel, seed):
    limit, indices = rows * columns + spare, Indices(Limit(()), "throughout", sentinel=-1 if has_sentinel else None)
    values = draw_indices(indices, (rows, columns), limit, torch.Generator().manual_seed(seed))
    live = values[values >= 0]
    assert len(live.unique()) == len(live) and live.max() == limit - 1 and values.min() >= -has_sentinel
