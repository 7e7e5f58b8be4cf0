from helpers import ROOT
from sources.fourth import Lengths

from opwright.core.settings import Selection
from opwright.core.store import load_results
from opwright.runner.run import run
from opwright.runner.settings import Settings
from opwright.sources.operators.source import Operators
from opwright.sources.pairs.lists import named_pairs
from opwright.sources.pairs.source import Pairs


def test_a_new_source_is_run_and_triaged_with_no_edit_to_the_runner_or_the_worker(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests")
    config = Settings(jobs=1).config(Lengths(lengths=(3, 64, 200)), Selection(checks=("values",)))
    results = run(config, tmp_path, lambda folder: list(load_results(folder)))
    assert [each.status for each in results] == ["pass", "pass", "fail"]
    assert results[-1].explanation.repro and "float32[65]" in "".join(results[-1].explanation.smallest)


def test_the_flags_of_a_rerun_are_spelt_from_the_settings():
    def flags(source, **settings):
        return " ".join(Settings(**settings).config(source, Selection(), ["opwright"]).rerun_flags)

    assert flags(Operators(), jobs=3, strict=True) == ""
    own = Operators(catalogs=("a.py", "b.py"), impl="k.py:f")
    assert flags(own, seed=4, imports=["p"]) == "--catalog a.py --catalog b.py --impl k.py:f --import p --seed 4"
    pairs = Pairs(pairs=named_pairs([("t.py", None)], None), backward=True, casts=("float16", "float32"))
    assert flags(pairs, backend="inductor") == "--backward --dtype float16,float32 --backend inductor"
