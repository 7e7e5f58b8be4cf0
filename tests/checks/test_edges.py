"""Each kind of further case catches a kernel that the planned cases pass."""

import pytest
import torch
import torch.nn.functional as F
from helpers import cli, each_result, failures, first_failure, one_case, results_of

from opwright import catalog
from opwright.checks._check import load_check
from opwright.core.errors import UsageError
from opwright.core.query import Query
from opwright.core.settings import Selection
from opwright.core.setup import Setup
from opwright.sources.operators.source import Operators
from opwright.worker.context import load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import Describe, Plan


def floors_the_rounded_quotient(x, y):
    exact = torch.floor_divide(x, y)
    if not (torch.is_tensor(y) and x.dtype == y.dtype == torch.float64):
        return exact
    return torch.where((x / y).abs().sub(13).abs() < 12, (x / y).floor(), exact)


def promotes_the_weight(x, target, weight=None, **options):
    loss = F.binary_cross_entropy(x, target, weight, **options)
    return loss if weight is None else loss.to(torch.promote_types(x.dtype, weight.dtype))


def fills_through_a_float(x, mask, value):
    is_long = type(value) is int and abs(value) < 2**62
    return x.masked_fill(mask, int(float(value)) if is_long else value)


def counts_each_row_once(index, table, scale_grad_by_freq=False, **options):
    return F.embedding(index, table, **options)


@pytest.mark.parametrize(
    ("op", "check", "impl", "where"),
    [
        ("floor_divide", "values", floors_the_rounded_quotient, "edge=multiples"),
        ("binary_cross_entropy", "values", promotes_the_weight, "edge=mixed:*"),
        ("masked_fill", "values", fills_through_a_float, "dtype=int64"),
        ("lerp", "values", lambda *given: torch.lerp(*given).nan_to_num(0), "edge=nan:*"),
        ("atan2", "values", lambda x, y: torch.atan2(x, y).masked_fill(x.isinf() & y.isinf(), 0), "edge=specials"),
        ("ge", "values", lambda x, y: torch.gt(x, y), "edge=equal:y"),
        ("embedding", "grad", counts_each_row_once, "scale_grad_by_freq=True"),
        ("linear", "autocast", lambda *given: F.linear(*given).to(given[0].dtype), "via=plain"),
    ],
)
def test_a_further_case_catches_its_kind_of_fault(op, check, impl, where):
    assert any(each.status == "fail" for each in each_result(op, check, impl=impl, depth="standard", where=where))
    assert not first_failure(op, check, depth="standard", where=where)


def test_a_gradient_that_is_scaled_by_design_is_judged_by_its_definition():
    scaled = results_of("embedding", "grad", depth="standard", where="scale_grad_by_freq=True,dtype=float*")
    assert scaled and {each.status for each in scaled} == {"pass"}


def test_a_kernel_that_ignores_autocast_is_told_so():
    def in_float32(*tensors):
        with torch.autocast("cpu", enabled=False):
            return torch.mm(*tensors)

    results = results_of("mm", "autocast", impl=in_float32, where="via=plain,dtype=float32")
    assert {(each.status, each.code) for each in results} == {("unsupported", "ignores_autocast")}


def test_an_overload_is_checked_with_its_out_overload():
    assert {each.status for each in results_of("aten.add.Tensor", "out")} == {"pass"}
    assert "with out=" in first_failure("aten._softmax", "out", depth="standard").cause


def test_a_further_case_reruns_by_its_id_and_a_wrong_edge_is_named():
    varied = [each for each in each_result("addcmul") if "edge=" in each.case]
    assert {each.case.partition("edge=")[2].partition(":")[0] for each in varied} >= {"mixed", "specials"}
    assert all(one_case("addcmul", each.case) == each for each in varied)
    with pytest.raises(UsageError, match="edge"):
        load_check("values").recipe(catalog.load()["neg"], "dtype=float32,x=3,edge=equal:y")


def planned(op, check, seed=0, spare=0.0, **fields):
    request = Plan(op, check, Selection(**fields), spare)
    return [case for chunk in handle(load_context(Setup(Operators(), seed=seed)), request) for case in chunk.cases]


def test_a_narrow_selection_keeps_its_cases_and_gains_many():
    narrow = {"op": "logcumsumexp", "check": "forward_grad", "dtypes": ("float64",)}
    few, many = planned(**narrow), planned(**narrow, spare=Selection(widens=True).spare(1))
    assert many[: len(few)] == few and len(set(many)) == len(many) > 10 * len(few)
    assert Selection(widens=True).spare(700 * 14) == Selection().spare(1) == 0


def test_the_command_widens_a_narrow_selection_with_ids_that_rerun(tmp_path):
    narrow = ("run", "neg", "--check", "values", "--depth", "quick", "--dtype", "float64", "-j", "1")
    few, many = ({each["case"] for each in cli(*narrow, cwd=tmp_path, widens=on).results} for on in (False, True))
    assert few < many
    assert one_case("neg", min(many - few)).status == "pass"


def test_only_explored_cases_depend_on_the_seed():
    default = planned("sum", "values", depth="quick")
    first, again, second = (planned("sum", "values", seed, depth="quick", explore=30) for seed in (1, 1, 2))
    assert planned("sum", "values", 1, depth="quick") == default == first[: len(default)] == second[: len(default)]
    assert first == again and len(set(first) - set(second)) >= 20


def test_an_alias_is_a_name_that_no_glob_selects():
    context = load_context(Setup(Operators()))
    named, globbed = (
        next(iter(handle(context, Describe(Selection((Query.parse(each),)))))).ops
        for each in ("special.gammainc", "special.*")
    )
    assert named == ("special.gammainc",) and "special.gammainc" not in globbed
    assert context.source.ops["special.gammainc"].fn is torch.special.gammainc
    assert not failures(results_of("arccos", dtypes=["float32"]))


def test_an_entry_from_a_narrow_run_is_not_stale_in_a_wide_one(tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch\ndef neg(x):\n    return 0 - x.flip(0) if x.shape == (2049,) else -1 * x\n"
    )
    flags = [
        "--impl",
        "k.py:neg",
        "--check",
        "values",
        "--depth",
        "quick",
        "--dtype",
        "float64",
        "--expect",
        "e.toml",
        "--no-shrink",
    ]
    first = cli("run", "neg", *flags, "--explore", "200", "--update-expectations", cwd=tmp_path)
    assert "found: neg, values" in first.stderr and "example = {" in (tmp_path / "e.toml").read_text()
    later = cli("run", "neg", *flags, cwd=tmp_path)
    assert later.code == 0 and all(each["status"] == "pass" for each in later.results), later.stdout
    (tmp_path / "k.py").write_text("def neg(x):\n    return -1 * x\n")
    assert "STALE" in cli("run", "neg", *flags, "--explore", "200", cwd=tmp_path).stdout


def test_equal_operands_are_confined_in_a_narrow_integer_dtype():
    assert one_case("aten.fmod.Tensor", "dtype=int16,x=67,y=0d,edge=equal:y").status == "pass"
