"""Programs of one fault come down to one family, and those of another fault do not."""

import pytest
import torch

from opwright.core.reducer import reductions
from opwright.graph.nodes import Origin
from opwright.graph.patterns import may_contain_any
from opwright.graph.recording import record
from opwright.graph.swaps import unfolded
from opwright.repro.generalising import GENERALISING, family_of
from opwright.repro.graph_passes import Reduced


def graph_of(function):
    torch.manual_seed(0)
    return record(lambda x, y: [function(x, y)], [torch.randn(4, 4), torch.randn(4, 4)], Origin)[0]


def feeds(*steps):
    """A fault in a chain of calls, as a compiler sees them. Each step has the names that will do there."""

    def is_hit(graph):
        nodes = unfolded(graph).nodes
        made = {ref for node in nodes for ref in node.inputs}
        for names in steps:
            chain = [node for node in nodes if (names is None or node.name in names) and made & set(node.inputs)]
            made = {ref for node in chain for ref in node.outputs}
        return bool(made)

    return is_hit


def family(function, is_hit):
    start, tried = Reduced(graph_of(function)), set()
    assert is_hit(start.graph)

    def still_fails(part):
        is_new = part.digest not in tried
        tried.add(part.digest)
        return is_new and is_hit(part.graph)

    return family_of([start, *reductions(start, GENERALISING, still_fails)][-1].graph)


SIGN = feeds({"relu", "abs"}, {"add", "sub", "mul", "add_"}, {"relu"})
FAULTS = {
    "abs, relu": (
        SIGN,
        [lambda x, y: (x.relu() + y).relu(), lambda x, y: (x.abs() - y).relu(), lambda x, y: x.relu().add_(y).relu()],
    ),
    "mm, tanh": (feeds({"mm"}, {"tanh"}), [lambda x, y: (x @ y).tanh(), lambda x, y: x.mm(y).tanh()]),
    "mul, flip": (feeds(None, {"flip"}), [lambda x, y: x.mm(y).flip(0), lambda x, y: x.sum(0).flip(0)]),
    "flip, mul": (feeds({"flip"}, None), [lambda x, y: x.flip(0).sum(), lambda x, y: x.flip(0).sin()]),
    "exp, sum": (
        feeds({"exp"}, {"sum", "mean", "amax", "prod"}),
        [lambda x, y: x.exp().mean(1), lambda x, y: x.exp().prod(0), lambda x, y: x.exp().amax(1)],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_programs_of_one_fault_have_one_family(name):
    is_hit, programs = FAULTS[name]
    assert {family(each, is_hit) for each in programs} == {name}


def test_an_operator_that_the_fault_needs_is_kept():
    assert family(lambda x, y: x.mm(y).sin(), feeds({"mm"}, {"sin"})) == "mm, sin"


def test_a_run_steers_away_from_a_family_inside_a_composite():
    assert may_contain_any(graph_of(lambda x, y: torch.trapezoid(x)), ["slice, slice"])
    assert not may_contain_any(graph_of(lambda x, y: x[1:].sin()), ["slice, slice"])
