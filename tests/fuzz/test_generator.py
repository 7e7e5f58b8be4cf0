import itertools
from random import Random

import pytest
import torch
from helpers import one_case
from hypothesis import given, settings
from hypothesis import strategies as st

from opwright import catalog
from opwright.core.case import Case
from opwright.core.errors import UsageError
from opwright.fuzz import variations
from opwright.fuzz.builder import Builder
from opwright.fuzz.generator import MOST_NODES
from opwright.fuzz.idioms import IDIOMS
from opwright.fuzz.operators import PairWalk
from opwright.fuzz.programs import program_series
from opwright.graph.edits import Keep
from opwright.graph.nodes import Origin
from opwright.graph.patterns import has_overlapping_write, may_contain
from opwright.graph.recording import record
from opwright.inputs.choices import Rejected
from opwright.inputs.recipe import replay
from opwright.inputs.sample import make_sample
from opwright.judge import answer
from opwright.repro.graph_passes import CUTTING, POLISHING, Reduced, plainer_operators
from opwright.subjects.graphs import graph_subject

pytestmark = pytest.mark.filterwarnings("ignore")
PROGRAMS = program_series((), 3, has_constants=True)


def program(index, series=PROGRAMS):
    return series.member(Case({"program": str(index)}))


def outputs_of(graph):
    """What its source gives, and then its inputs."""
    subject = graph_subject("part", graph, 0, has_constants=True, is_generated=True)
    inputs = make_sample(replay(subject, Case({})), 0).fresh()
    return [*subject.fn(*inputs), *inputs]


@settings(max_examples=200)
@given(st.integers(0, 10**9))
def test_a_program_runs_as_source_and_is_finite_and_well_defined(index):
    graph = program(index).graph
    assert 2 <= len(graph.nodes) <= MOST_NODES and not has_overlapping_write(graph)
    outputs = outputs_of(graph)
    assert [(each.shape, each.dtype) for each in outputs[: len(graph.outputs)]] == [
        (ref.shape, ref.dtype) for ref in graph.outputs
    ]
    assert all(each.isfinite().all() for each in outputs)


def test_a_seed_and_an_index_fix_a_program_whatever_came_before():
    again, other = (program_series((), seed, has_constants=True) for seed in (3, 4))
    firsts = [program(index) for index in range(12)]
    for index in reversed(range(12)):
        torch.manual_seed(index)
        assert program(index, again).program.body == firsts[index].program.body
        assert all(map(torch.equal, program(index, again).graph.leaves.values(), firsts[index].graph.leaves.values()))
    assert program(0, other).program.body != firsts[0].program.body


def test_programs_have_what_compilers_get_wrong():
    subjects = [program(index) for index in range(200)]
    features = {each.partition("@")[2] for subject in subjects for each in subject.reached}
    assert features >= {"strided", "expanded", "constant", "ragged", "used twice", "written to", "int64", "bfloat16"}
    assert any(subject.program.written for subject in subjects)
    assert len({node.name for subject in subjects for node in subject.graph.nodes}) > 200


def test_constants_can_be_saved_for_a_backward_pass():
    constants = [
        each for index in range(200) for each in program(index).program.names.values() if torch.is_tensor(each)
    ]
    assert constants and not any(each.is_inference() for each in constants)


def test_the_walk_takes_every_pair_before_it_repeats_one():
    ops = list(catalog.load().values())[:13]
    walk = [op.name for op in itertools.islice(PairWalk(ops, 0).stretch(0), 13 * 12 + 1)]
    assert len(set(itertools.pairwise(walk))) == 13 * 12


@pytest.mark.parametrize("idiom", IDIOMS, ids=lambda idiom: idiom.function.__name__)
def test_each_idiom_can_be_added_and_is_varied(idiom, monkeypatch):
    monkeypatch.setattr(variations, "IDIOMS", [idiom])
    shapes = set()
    for seed in itertools.takewhile(lambda _: len(shapes) < 2, range(40)):
        builder = Builder(Random(seed))
        with builder.attempt():
            variations.add_idiom(builder)
            shapes.add(
                repr(
                    [
                        (step.function, step.call.map(lambda x: None if torch.is_tensor(x) else x))
                        for step in builder.steps
                    ]
                )
            )
    assert len(shapes) > 1


@pytest.mark.parametrize("call", [torch.rand_like, torch.nonzero, lambda x: x / 0, lambda x: x[:0], lambda x: x.sum(9)])
def test_a_call_that_could_not_be_judged_is_rejected(call):
    builder = Builder(Random(0))
    with pytest.raises(Rejected):
        builder.call(call, builder.input((3, 4), torch.float32))


def test_generation_steers_away_from_known_culprits():
    cases = [PROGRAMS.case_for(index, ["view, clone, copy_"]) for index in range(60)]
    assert any("variant" in case.params for case in cases)
    assert not any(may_contain(PROGRAMS.member(case).graph, "view, clone, copy_") for case in cases)


@settings(max_examples=30)
@given(st.integers(0, 10**9))
def test_keeping_every_node_changes_no_answer(index):
    graph = program(index).graph
    before, after = outputs_of(graph), outputs_of(Keep(tuple(range(len(graph.nodes)))).apply(graph))
    made = [each for each, ref in zip(before, graph.outputs, strict=False) if ref not in graph.leaves]
    assert all(any(each.shape == other.shape and torch.equal(each, other) for other in after) for each in made)


@settings(max_examples=15)
@given(st.integers(0, 10**9))
def test_every_proposal_of_the_reducer_runs_and_is_no_larger(index):
    graph = program(index).graph
    for propose in (*CUTTING, plainer_operators, *POLISHING):
        for part in itertools.islice(propose(Reduced(graph)), 3):
            assert len(part.graph.nodes) <= len(graph.nodes) and not has_overlapping_write(part.graph)
            assert len(outputs_of(part.graph)) == len(part.graph.outputs) + len(part.graph.inputs)


@pytest.mark.parametrize("case", ["", "program=-1", "program=x", "program=1,variant=²"])
def test_a_bad_case_is_named(case):
    with pytest.raises(UsageError, match="program=12"):
        PROGRAMS.member(Case.parse(case))


def status_of(function, check, *inputs):
    """On a compiler that only runs the graph that it captured."""
    subject = graph_subject(
        "part", record(lambda *each: [function(*each)], inputs, Origin)[0], 0, has_constants=True, is_generated=True
    )
    return one_case(subject, "", check, backend="compile:eager").status


def test_a_dtype_that_only_recording_gives_is_no_failure():
    x, weight, bias = torch.randn(2, 3, 4).transpose(0, 1), torch.randn(5, 4), torch.randn(5).double()
    assert status_of(torch.ops.aten.linear.default, "outputs", x, weight, bias) == "pass"


def test_the_operands_of_a_backward_kernel_keep_their_sizes():
    def gradient(grad, x, mean, rstd):
        wanted = [True, False, False]
        return torch.ops.aten.native_layer_norm_backward.default(grad, x, [2], mean, rstd, None, None, wanted)[0] * 0.5

    assert status_of(gradient, "recompile", *torch.randn(2, 5, 6, 2), *torch.rand(2, 5, 6, 1)) == "pass"


def test_the_statistics_of_an_internal_norm_keep_their_size():
    def norm(x, mean, var):
        return torch.ops.aten._native_batch_norm_legit(x.expand(4, 2, 5), None, None, mean, var, True, 0.5, 0.5)[0]

    assert status_of(norm, "recompile", torch.randn(4, 1, 5), *torch.rand(2, 2)) == "pass"


def test_the_reducer_keeps_an_unchecked_index_in_range():
    inputs = torch.randn(4, 3), torch.ones(2, 3, dtype=torch.bool), torch.tensor([1, 3])
    graph, _ = record(lambda x, mask, i: [torch.ops.aten._unsafe_masked_index(x, mask, [i], 0.5)], inputs, Origin)
    proposals = [each.graph for simplify in POLISHING for each in simplify(Reduced(graph))]
    assert proposals
    for x, _, index in (map(each.leaves.get, each.inputs) for each in proposals):
        assert index.max() < len(x)


def test_judging_leaves_pivots_in_order(monkeypatch):
    """Out of order, they make the solver corrupt the worker's memory, and the backend would be blamed."""
    factors, pivots = torch.eye(3) + torch.rand(3, 3).tril(), torch.tensor([-2, -2, 3], dtype=torch.int32)
    replayed, run = [], answer.replay
    monkeypatch.setattr(answer, "replay", lambda graph, leaves: replayed.extend(leaves) or run(graph, leaves=leaves))
    assert status_of(torch.linalg.ldl_solve, "outputs", factors, pivots, torch.randn(3, 2)) == "pass"
    assert {ref.dtype for ref in replayed} == {torch.float32}


def test_a_result_that_depends_on_integers_alone_is_proven():
    assert status_of(lambda x, i: x * 0 + i, "outputs", torch.randn(9), torch.arange(9)) == "pass"
