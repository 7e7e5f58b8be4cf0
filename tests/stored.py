"""Runs written straight to folders, for tests of what reads them."""

from opwright.core.result import RunInfo
from opwright.core.row import Row
from opwright.report.runs import load_runs
from opwright.report.tally import tally
from opwright.runner.results_writer import RunFolder

MARKUP = '</script><img src=x onerror="document.title=1">]]> &amp; ``` | **b** [l](http://x) @all \x1b[31m\x00\n# é'


def result(status="pass", op="add", case="x=3", check="values", dtype="float32", **fields):
    fields = {"cause": "" if status == "pass" else f"it is {status}", "native": True, **fields}
    return Row(op=op, case=case, check=check, backend="cpu", dtype=dtype, status=status, **fields).result()


def store(folder, results, inventory=None, scripts=(), **fields):
    fields = {"backend": "cpu", "versions": {"torch": "2.13.0"}, "finished": True, **fields}
    info = RunInfo(command=["opwright"], seed=0, depth="quick", machine={}, started="2026-01-02T03:04:05", **fields)
    with RunFolder(folder, info) as writing:
        writing.begin()
        for each in results:
            writing.append(each)
        for script in scripts:
            writing.add_script(result(), script)
        if inventory:
            writing.write_inventory(inventory)
    return folder


def tallies(*folders):
    return list(map(tally, load_runs(folders)))
