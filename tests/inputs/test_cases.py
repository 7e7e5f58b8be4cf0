import itertools
import os
import subprocess
import sys

import pytest
import torch

from opwright import OpInfo, UsageError, call, catalog
from opwright.checks._check import load_check
from opwright.core.case import Case
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover
from opwright.inputs.recipe import replay
from opwright.inputs.sample import make_sample
from opwright.judge.arrays import identical
from opwright.sources.operators.plans import plan


def recipes(name, depth="quick"):
    return [recipe for group in plan(catalog.load()[name], load_check("values"), depth) for recipe in group]


def test_every_pair_of_options_is_covered_although_draws_depend_on_each_other():
    def inputs(draw):
        a, b = draw.choice("a", range(4)), draw.choice("b", range(3))
        return call(a, b, draw.choice("c", range(2 + 3 * (a == 3))), draw.choice("d", range(5)))

    calls = [recipe.call.args for recipe in cover(OpInfo(max, inputs), Scope())]
    valid = [args for args in itertools.product(range(4), range(3), range(5), range(5)) if args[2] < 2 or args[0] == 3]
    for i, j in itertools.combinations(range(4), 2):
        assert {(args[i], args[j]) for args in calls} == {(args[i], args[j]) for args in valid}
    assert len(calls) < len(valid) / 3


def test_special_values_meet_every_length():
    met = {
        (r.case["x.values"], r.tensors[0].extent(-1)) for r in recipes("tanh", "standard") if r.dtype == torch.float32
    }
    assert set(itertools.product(["nan", "inf", "zeros", "extreme"], [1, 7, 8, 16, 17, 67, 1025, 70001])) <= met


def test_deeper_means_more_cases():
    quick, standard, deep = (len(recipes("tanh", depth)) for depth in ("quick", "standard", "deep"))
    assert 2 * quick < standard and 2 * standard < deep


def test_data_depends_on_the_id_and_the_seed_alone():
    for recipe in recipes("topk")[::10]:
        torch.manual_seed(len(recipe.case.id))
        again = replay(recipe.op, Case.parse(recipe.case.id))
        assert identical(make_sample(recipe, 5).values["x"], make_sample(again, 5).values["x"])
    recipe = recipes("topk")[0]
    assert not identical(make_sample(recipe, 5).values["x"], make_sample(recipe, 6).values["x"])


@pytest.mark.slow
def test_ids_and_data_are_the_same_in_every_process():
    program = """
import hashlib
from opwright import catalog
from opwright.checks._check import load_check
from opwright.inputs.sample import make_sample
from opwright.sources.operators.plans import plan
planned = plan(catalog.load()["topk"], load_check("values"), "quick")
cases = [(r.case.id, make_sample(r, 0).values["x"].flatten()[:9].tolist()) for (r,) in planned]
print(len(cases), hashlib.sha1(repr(cases).encode()).hexdigest())
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": salt})
        for salt in "12"
    }
    assert len(printed) == 1 and int(printed.pop().split()[0]) > 50


def test_unique_indices_are_unique_and_in_range():
    def inputs(draw):
        size = draw.extent("size", 1, 40)
        return call(draw.index("index", (2, draw.integer("count", 0, size)), below=size, unique_along=1, negative=True))

    for recipe in cover(OpInfo(torch.clone, inputs), Scope()):
        index, size = make_sample(recipe, 0).values["index"], recipe.choices["size"].value
        assert ((-size <= index) & (index < size)).all()
        assert all(len(set(row)) == len(row) for row in (index % size).tolist())


def test_a_wrong_case_id_names_the_nearest_valid_word():
    op = catalog.load()["topk"]
    with pytest.raises(UsageError, match="Did you mean 'stepped'"):
        replay(op, Case.parse("dtype=float32,x=3,x.layout=steped,dim=0,k=1"))
    with pytest.raises(UsageError, match="Did you mean 'largest'"):
        replay(op, Case.parse("dtype=float32,x=3,dim=0,k=1,larges=True"))


def test_a_declaration_that_raises_is_named():
    with pytest.raises(UsageError, match="abs: 'x' is drawn twice"):
        next(cover(OpInfo(torch.abs, lambda draw: call(draw.tensor("x"), draw.tensor("x"))), Scope()))


def test_an_argument_that_empties_the_input_does_not_take_over_the_plan():
    def inputs(draw):
        return call(draw.tensor("x", (*draw.choice("batch", [(), (3,), (0,)]), draw.extent("n", 1))))

    recipes = list(itertools.islice(cover(OpInfo(torch.neg, inputs), Scope()), 100))
    assert 0 < sum(recipe.empty for recipe in recipes) < 20
