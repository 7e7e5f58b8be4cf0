from hypothesis import given
from hypothesis import strategies as st

from opwright.core.reducer import reductions


def drop_one(items):
    return (items[:k] + items[k + 1 :] for k in range(len(items)))


def decrement_one(items):
    return ([*items[:k], item - 1, *items[k + 1 :]] for k, item in enumerate(items) if item)


@given(st.lists(st.integers(0, 9), max_size=8), st.integers(0, 8))
def test_any_candidate_is_reduced_to_a_local_minimum(others, place):
    def still_fails(items):
        return sum(item >= 7 for item in items) >= 2

    steps = list(reductions([*others[:place], 9, 8, *others[place:]], [drop_one, decrement_one], still_fails))
    assert steps[-1] == [7, 7] and all(map(still_fails, steps))


def test_nothing_is_tried_once_the_time_is_up():
    assert list(reductions([1, 2], [drop_one], lambda _: True, seconds=-1)) == []
