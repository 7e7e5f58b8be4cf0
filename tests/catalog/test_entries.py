import pytest
import torch
from helpers import results_of

from opwright import OpInfo, call, catalog
from opwright.checks._check import load_check
from opwright.core.query import Query
from opwright.core.settings import Selection
from opwright.core.setup import Setup
from opwright.expectations.matching import shipped
from opwright.inputs.sample import make_sample
from opwright.sources.operators.plans import plan
from opwright.sources.operators.source import Operators
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import Describe, ListOps

OPS = catalog.load()
KNOWN = [entry for file in shipped() for entry in file.entries]


def is_known(result):
    return any(e.selects(result.op, result.check, result.dtype, result.case) and e.covers(result) for e in KNOWN)


def rejected(results):
    return [result for result in results if result.status in ("error", "unsupported") and not is_known(result)]


@pytest.mark.parametrize("name", OPS)
def test_eager_takes_the_cases_and_agrees_with_the_reference(name):
    results = results_of(name, every=3)
    assert not rejected(results)
    assert not [result for result in results if result.status == "fail" and not is_known(result)]
    assert sum(result.status == "pass" and not result.inputs.empty for result in results) >= len(results) / 4 > 0


def test_a_case_that_eager_rejects_is_found():
    careless = OpInfo(torch.argmax, lambda draw: call(draw.tensor("x")))
    assert {result.inputs.empty for result in rejected(results_of(careless))} == {True}


def test_the_catalog_is_broad_and_has_references():
    assert sum(not name.startswith(("aten.", "opwright.")) for name in OPS) >= 620
    assert {f"masked.{name}" for name in torch.masked._ops.__all__} <= set(OPS)
    without = {name for name, op in OPS.items() if not (op.numpy or (op.judge and op.judge.self_sufficient))}
    assert without == {"aten.convolution_backward", "multinomial"}


def test_every_known_bug_names_operators_that_exist():
    assert [str(entry) for entry in KNOWN for query in entry.queries if not any(map(query.matches_op, OPS))] == []


def test_matmul_meets_every_pair_of_ranks():
    ranks = {
        tuple(spec.ndim for spec in recipe.tensors) for (recipe,) in plan(OPS["matmul"], load_check("values"), "quick")
    }
    assert ranks >= {(a, b) for a in range(1, 5) for b in range(1, 5)}


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_of_cov_never_sum_to_zero(seed):
    samples = [make_sample(recipe, seed) for (recipe,) in plan(OPS["cov"], load_check("values"), "quick")]
    weights = [values for sample in samples for name, values in sample.values.items() if "weights" in name]
    assert weights and all(values.double().sum() > 0 for values in weights if values.numel())


def test_installed_operators_are_listed_but_run_only_when_selected():
    context = load_context(Setup(Operators()))
    everything, ours = (
        next(iter(handle(context, Describe(Selection(each))))).ops for each in ((), (Query.parse("opwright.*"),))
    )
    assert "opwright.masked.mean" in ours and "masked.mean" in everything and not set(ours) & set(everything)
    assert {each.name for each in handle(context, ListOps(Selection()))} == {
        *ours,
        *everything,
        *context.source.aliases,
    }
