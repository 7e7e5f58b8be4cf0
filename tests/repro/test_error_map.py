import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from opwright.judge.mismatch import wrong_elements
from opwright.repro.error_map import error_map


def mapped(wrong):
    return error_map(wrong_elements("out", wrong.astype(float), np.zeros(wrong.shape), wrong).mismatch)


def test_a_wrong_last_column_is_drawn_as_one():
    wrong = np.zeros((2, 2, 5), bool)
    wrong[..., -1] = True
    assert mapped(wrong).rows == ("00009",) * 4


@given(st.lists(st.integers(2, 70), min_size=1, max_size=3), st.integers(0, 10**6))
def test_one_wrong_element_always_shows_in_the_framed_cell(shape, place):
    wrong = np.zeros(shape, bool)
    wrong.flat[place % wrong.size] = True
    found = mapped(wrong)
    marked = [(r, c) for r, row in enumerate(found.rows) for c, digit in enumerate(row) if digit != "0"]
    assert marked == [found.worst] and len(found.rows) <= 12 and len(found.rows[0]) <= 48
