"""The checkers, given accesses by hand. This is all that a front end for another language has to do."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opwright.gpu.access import Place
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.faults import CannotSimulate, KernelFault
from opwright.gpu.guards import GuardedHeap

LINE = Place("kernel.py", 7)


class Launch:
    """Each access gives the element that each of the programs touches."""

    def __init__(self, tensor, programs=2, heap=None):
        self.memory = CheckedMemory("k", (programs, 1, 1), heap or GuardedHeap())
        self.base = self.memory.space.pointer_to("X", tensor)
        self.run(*range(programs))

    def run(self, *programs):
        self.memory.order.start(np.array(programs))

    def _pointers(self, elements):
        return self.base + 4 * np.array(elements)

    def load(self, elements, mask=None):
        mask = mask and np.array(mask)
        return self.memory.load(LINE, self._pointers(elements), mask, np.zeros(1, np.float32)).tolist()

    def store(self, elements, values):
        self.memory.store(LINE, self._pointers(elements), None, np.array(values, np.float32))

    def add(self, elements, values):
        def apply(operands, memory, index):
            np.add.at(memory, index, operands[0])
            return memory[index]

        self.memory.update(LINE, self._pointers(elements), None, [np.array(values, np.float32)], apply, reads=True)


def code_of(function, *arguments):
    with pytest.raises(KernelFault) as raised:
        function(*arguments)
    return raised.value.kind.code


@given(st.lists(st.integers(-3, 10), min_size=2, max_size=2))
def test_a_read_is_refused_exactly_when_it_leaves_its_argument(elements):
    launch = Launch(torch.arange(12.0)[2:10])
    if all(0 <= each < 8 for each in elements):
        assert launch.load(elements) == [each + 2 for each in elements]
    else:
        assert code_of(launch.load, elements) == "out_of_bounds"


def test_a_fault_names_who_where_and_what():
    with pytest.raises(
        KernelFault, match=r"k reads out of bounds of X at kernel.py:7: program \(1, 0, 0\) reads offset 4"
    ):
        Launch(torch.ones(4)).load([0, 4])


def test_a_masked_element_is_no_access():
    assert Launch(torch.ones(4)).load([0, 4], [True, False]) == [1, 0]


def test_the_gaps_of_a_strided_tensor_are_not_its_own():
    launch = Launch(torch.ones(8)[::2])
    assert launch.load([0, 2]) == [1, 1]
    assert (code_of(launch.load, [0, 1]), code_of(launch.store, [0, 1], [2, 2])) == ("gap_read", "out_of_bounds")


def test_memory_from_empty_is_read_only_once_it_is_written():
    heap = GuardedHeap()
    tensor = heap.guarded(torch.empty(3), "out", is_empty=True)
    launch = Launch(tensor, heap=heap)
    launch.store([0, 1], [5, 6])
    assert launch.load([0, 1]) == [5, 6]
    assert code_of(launch.load, [0, 2]) == code_of(launch.add, [2, 2], [1, 1]) == "unwritten_read"
    assert code_of(heap.check, [tensor]) == "unwritten_output"
    heap.check([tensor[:2]])


def test_two_programs_race_unless_they_store_one_value_or_use_atomics():
    assert code_of(Launch(torch.zeros(2)).store, [0, 0], [1, 2]) == "race"
    Launch(torch.zeros(2)).store([0, 0], [1, 1])
    Launch(total := torch.zeros(2)).add([0, 0], [1, 2])
    assert total.tolist() == [3, 0]


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_read_of_another_programs_store_needs_a_release_and_an_acquire(is_ordered):
    launch = Launch(torch.zeros(2))
    launch.run(0)
    launch.store([0], [1])
    launch.memory.order.release([64])
    launch.run(1)
    if is_ordered:
        launch.memory.order.acquire([64])
        assert launch.load([0]) == [1]
    else:
        assert code_of(launch.load, [0]) == "race"


def test_a_real_address_is_checked_against_its_allocation():
    heap = GuardedHeap()
    other, launch = heap.guarded(torch.arange(4.0), "other"), Launch(torch.zeros(1), heap=heap)
    launch.base = other.data_ptr()
    assert launch.load([1, 3]) == [1, 3]
    assert code_of(launch.load, [1, 4]) == "out_of_bounds"
    launch.base = 64
    with pytest.raises(CannotSimulate, match="no tensor that is known"):
        launch.load([0, 0])
