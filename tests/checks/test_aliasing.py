import pytest
import torch
from checks.toys import SIN, caught, one_matrix, one_tensor, passes, sine

from opwright import OpInfo

_library = torch.library.Library("aliasing_tests", "DEF")
_library.define("writes(Tensor x) -> Tensor")
_library.impl("writes", lambda x: x.mul_(2).clone(), "CPU")
_library.define("returns(Tensor x) -> Tensor")
_library.impl("returns", lambda x: x.detach(), "CPU")


def test_a_kernel_that_uses_its_input_as_scratch():
    caught(SIN, "aliasing", "the input x is modified", impl=lambda x: sine(x.mul_(2) / 2))


def test_a_kernel_that_writes_beside_its_input():
    def kernel(x):
        if x.storage_offset():
            x.as_strided([1], [1], 0).zero_()
        return sine(x)

    caught(SIN, "aliasing", "memory beside the input x is modified", impl=kernel)


def test_a_kernel_that_resizes_its_input():
    caught(SIN, "aliasing", "an input is resized", impl=lambda x: sine(x.unsqueeze_(0))[0])


@pytest.mark.parametrize("view", [lambda x: x[...], lambda x: torch.from_numpy(x.numpy(force=True))])
def test_a_copy_that_is_a_view(view):
    caught(OpInfo(torch.clone, one_tensor), "aliasing", "an output shares memory with an input", impl=view)


def test_a_view_must_be_declared():
    caught(OpInfo(torch.t, one_matrix), "aliasing", "an output shares memory with an input")
    passes(OpInfo(torch.t, one_matrix, view=True), "aliasing")


def test_a_write_must_be_declared():
    def double(x):
        return x.mul_(2).sum()

    caught(OpInfo(double, one_tensor), "aliasing", "the input x is modified")
    passes(OpInfo(double, one_tensor, mutates="x"), "aliasing")


def test_two_outputs_in_one_buffer():
    op = OpInfo(lambda x: (x + 1, x + 1), one_tensor)
    caught(op, "aliasing", "two outputs share memory", impl=lambda x: (x + 1,) * 2)


def test_outputs_in_separate_parts_of_one_buffer_are_left_to_their_author():
    op = OpInfo(lambda x: torch.stack([x, -x]).unbind(), one_tensor, view=True)
    passes(op, "aliasing")


def test_a_kernel_that_hands_out_a_cached_buffer():
    buffers = {}

    def kernel(x):
        return buffers.setdefault((x.shape, x.dtype), x.new_empty(x.shape)).copy_(sine(x))

    caught(SIN, "aliasing", "two calls return the same memory", impl=kernel)


def test_a_composite_with_no_schema_of_its_own():
    passes(OpInfo(torch.nn.functional.normalize, one_matrix), "aliasing")


def test_a_composite_that_aliases_on_one_path():
    result = caught(OpInfo(lambda x: x.float(), one_tensor), "aliasing", "an output shares memory with an input")
    assert result.dtype == "float32"


@pytest.mark.parametrize("name", ["writes", "returns"])
def test_a_lying_operator_inside_a_composite_that_looks_right_from_outside(name):
    inner = getattr(torch.ops.aliasing_tests, name)
    caught(OpInfo(lambda x: inner(x + 1) * 2, one_tensor), "aliasing", f"aliasing_tests.{name}.default writes to or")
