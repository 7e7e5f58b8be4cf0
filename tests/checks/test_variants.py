import pytest
import torch
from checks.toys import SIN, caught, one_tensor, passes, sine, two_tensors
from helpers import results_of

from opwright import OpInfo

MUL = OpInfo(torch.mul, two_tensors)


def same_values_no_gradient_for_y(x, y):
    return torch.mul(x, y.detach())


def test_every_spelling_is_found_without_being_declared():
    ways = {result.case.rpartition("via=")[2] for result in passes(MUL, "variants", depth="standard")}
    assert ways == {form + grad for form in ("method", "operator", "in_place", "multiply") for grad in ("", "+grad")}


@pytest.mark.parametrize(
    ("owner", "name", "broken", "words"),
    [
        (torch.Tensor, "mul", torch.add, "from the method form"),
        (torch.Tensor, "__mul__", torch.add, "wrong values from the operator form"),
        (torch.Tensor, "mul_", torch.mul, "from the in-place form"),
        (torch, "multiply", torch.add, "wrong values from the multiply form"),
        (torch.Tensor, "mul", same_values_no_gradient_for_y, "gradient of y from the method form"),
    ],
)
def test_a_spelling_of_a_pytorch_operator_that_disagrees(monkeypatch, owner, name, broken, words):
    monkeypatch.setattr(owner, name, lambda x, y: broken(x, y))
    caught(MUL, "variants", words)


def test_a_declared_alias():
    passes(OpInfo(torch.sin, one_tensor, aliases=[sine]), "variants", where="via=alias*")
    caught(OpInfo(torch.sin, one_tensor, aliases=[torch.cos]), "variants", "wrong values from the alias1 form")


def test_an_alias_with_the_right_values_and_a_wrong_gradient():
    op = OpInfo(torch.sin, one_tensor, aliases=[lambda x: x.sin() + (x - x.detach())])
    caught(op, "variants", "in the gradient of x from the alias1 form")


def test_an_in_place_form_that_autograd_does_not_see():
    def double(x, inplace=False):
        if not inplace:
            return x * 2
        x.data.mul_(2)
        return x

    caught(OpInfo(double, one_tensor), "variants", "in the gradient of x from the in-place form")


def test_an_impl_has_no_other_spellings():
    assert [result.status for result in results_of(SIN, "variants", impl=sine)] == ["skipped"]
