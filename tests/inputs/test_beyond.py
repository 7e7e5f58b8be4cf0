"""Cases beyond a declaration: each kind catches a fault that no other case shows, and passes a right kernel."""

import numpy as np
import pytest
import torch
from helpers import one_case

from opwright import OpInfo, call, catalog
from opwright.checks._check import load_check
from opwright.core.errors import DeclarationError
from opwright.inputs.shapes import LONGEST
from opwright.sources.operators.plans import plan

OPS = catalog.load()


def planned(name, depth="standard", compiles=False):
    return [recipe for recipes in plan(OPS[name], load_check("values"), depth, compiles) for recipe in recipes]


def running_sum(x):
    return torch.tensor(np.cumsum(x.numpy())[-1])


def test_a_sum_that_stalls_is_caught_above_2_to_the_24_and_a_sum_in_lanes_is_not():
    case = f"dtype=float32,x={LONGEST},edge=constant"
    assert case in [recipe.case.id for recipe in planned("sum")]
    assert not [recipe for recipe in planned("sum", "quick") if recipe.edge == "constant"]
    assert "above 2**24" in one_case("sum", case, impl=running_sum).message
    assert one_case("sum", case, impl=lambda x: running_sum(x[::2]) + running_sum(x[1::2])).status == "pass"


def test_accumulates_must_name_a_size():
    op = OpInfo(torch.sum, lambda draw: call(draw.tensor("x")), accumulates="rows")
    with pytest.raises(DeclarationError, match="names none of its shapes"):
        list(plan(op, load_check("values"), "standard"))


def test_an_operand_that_is_narrowed_to_the_others_dtype_is_caught():
    def narrowing(x, y):
        return (x * y.to(x.dtype)).to(torch.result_type(x, y))

    assert {"promoted"} <= {recipe.edge for recipe in planned("mul")}
    assert one_case("mul", "dtype=float32,x=67,y=same,edge=promoted:float64", impl=narrowing).status == "fail"


def test_an_integer_may_be_rounded_before_or_after_but_not_wrapped():
    case = "dtype=bfloat16,x=67,y=same,edge=promoted:int64"

    def by_numpy(convert):
        return lambda x, y: torch.tensor(x.double().numpy() % convert(y).double().numpy()).bfloat16()

    converts = (torch.Tensor.bfloat16, torch.Tensor.double, torch.Tensor.int)
    rounded_first, as_it_is, wrapped = (one_case("remainder", case, impl=by_numpy(each)) for each in converts)
    assert [each.status for each in (rounded_first, as_it_is, wrapped)] == ["pass", "pass", "fail"]


def test_a_rare_dtype_may_be_refused_but_not_answered_wrongly():
    def refusing(x, y):
        raise KeyError(x.dtype)

    case = "dtype=uint16,x=67,x.values=limits,y=same,y.values=limits"
    assert "uint16" in {recipe.case["dtype"] for recipe in planned("mul")}
    assert one_case("mul", case, impl=refusing).status == "skipped"
    assert one_case("mul", case, impl=lambda x, y: (x.long() * y.long()).to(x.dtype)).status == "pass"
    assert one_case("mul", case, impl=lambda x, y: (x.long() * y.long()).clamp(0, 65535).to(x.dtype)).status == "fail"


@pytest.mark.parametrize("name", ["amax", "addmm", "index_select", "layer_norm", "cat"])
def test_a_compiler_gets_the_empty_and_expanded_tensors_that_eager_does(name):
    def degenerate(recipes):
        specs = [spec for recipe in recipes for spec in recipe.tensors]
        expanded = {spec.name for spec in specs if spec.layout == "expanded" and spec.numel > 1}
        return {spec.name for spec in specs if not spec.numel}, expanded

    of_compiler = degenerate(planned(name, compiles=True))
    assert all(own >= eagers for own, eagers in zip(of_compiler, degenerate(planned(name)), strict=True))


def test_one_name_may_be_a_shape_in_some_cases_and_a_number_in_others():
    def inputs(draw):
        is_number = draw.choice("form", (True, False))
        return call(draw.tensor("x", (3,)), draw.choice("y", (0.5, 2.0)) if is_number else draw.tensor("y", rank=0))

    assert any(plan(OpInfo(torch.mul, inputs), load_check("dtypes"), "standard"))


def test_an_unsigned_tensor_can_repeat_another_within_a_domain_that_is_signed():
    case = "dtype=uint8,reduce=mean,x=3,dim=0,count=3,edge=equal:source"
    assert one_case("scatter_reduce", case).status == "pass"
