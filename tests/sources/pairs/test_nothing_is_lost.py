"""What `verify` keeps, prints and builds when something around a pair goes wrong."""

import json
import os
import subprocess
import sys

import pytest
from helpers import cli, run_script
from sources.pairs.tasks import Task, judged, write

from opwright.cli import running
from opwright.core.errors import UsageError
from opwright.core.store import read_run
from opwright.runner.results_writer import RunFolder

RIGHT = Task("right", "", "def Model(x): return x * 2\ndef ModelNew(x): return x + x")
QUICK = ("--depth", "quick", "--vary", "none")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_command_that_cannot_start_leaves_the_folder_as_it_was(tmp_path):
    task, _ = write(tmp_path, "task", RIGHT)
    assert cli("verify", task, f"{task}:ModelNwe", cwd=tmp_path).code == 2
    assert not (tmp_path / "opwright-results").exists()
    before = files_in(cli("verify", task, task, *QUICK, cwd=tmp_path).folder)
    done = cli("verify", task, f"{task}:ModelNwe", "--json", cwd=tmp_path)
    assert (done.code, [line["verdict"] for line in done.pairs]) == (2, ["error"])
    assert cli("run", "neg", "--impl", f"{task}:missing", cwd=tmp_path).code == 2
    assert before and files_in(done.folder) == before


def test_a_bad_pair_is_one_error(tmp_path):
    task, _ = write(tmp_path, "task", RIGHT)
    (tmp_path / "loop.py").symlink_to("loop.py")
    (tmp_path / "interrupts.py").write_text("raise KeyboardInterrupt")
    (tmp_path / "binary.py").write_bytes(b"\xff\xfe\0\0")
    bad = ["~answer.py", "nul\0.py", "x" * 5000 + ".py", "loop.py", "interrupts.py", "binary.py", "/", ":", "", None]
    lines = [json.dumps({"reference": task, "candidate": each}) for each in (*bad, task)]
    (tmp_path / "pairs.jsonl").write_text("\n".join(lines))
    done = cli("verify", "--pairs", "pairs.jsonl", "--json", *QUICK, cwd=tmp_path)
    assert (done.code, [line["verdict"] for line in done.pairs]) == (1, ["error"] * len(bad) + ["right"])


@pytest.mark.parametrize(
    ("example", "kind"),
    [("torch.eye(3).to_sparse()", "sparse"), ("torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])", "nested")],
)
def test_an_example_that_is_not_dense_is_refused_in_a_line(tmp_path, example, kind):
    task, _ = write(tmp_path, "task", RIGHT._replace(inputs=example))
    done = cli("verify", task, task, cwd=tmp_path)
    assert done.code == 2 and len(done.stderr.splitlines()) == 1 and f"is {kind}" in done.stderr


def test_each_line_is_printed_as_its_pair_finishes(tmp_path):
    waits = "import os, time\nwhile not os.path.exists('seen'): time.sleep(0.05)\n" + RIGHT.source
    pairs = [write(tmp_path, "first", RIGHT), write(tmp_path, "second", RIGHT._replace(source=waits))]
    (tmp_path / "pairs.jsonl").write_text("\n".join(json.dumps({"reference": a, "candidate": b}) for a, b in pairs))
    command = [sys.executable, "-m", "opwright", "verify", "--pairs", "pairs.jsonl", "--json", "--timeout", "60"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, *QUICK], cwd=tmp_path, **pipes) as process:
        first = json.loads(process.stdout.readline())
        (tmp_path / "seen").touch()
        second = json.loads(process.stdout.readline())
    assert [(line["index"], line["verdict"]) for line in (first, second)] == [(0, "right"), (1, "right")]


def test_the_verdicts_are_read_while_the_folder_is_locked(tmp_path, monkeypatch):
    def read(folder):
        with pytest.raises(UsageError, match="another run is writing"):
            RunFolder(folder, read_run(folder))
        reads.append(folder)
        return summarise(folder)

    summarise, reads = running.summarise, []
    monkeypatch.setattr(running, "summarise", read)
    assert cli("verify", *write(tmp_path, "task", RIGHT), *QUICK, cwd=tmp_path).code == 0 and len(reads) == 1


def test_every_planned_case_is_stored_and_a_dropped_one_says_why(tmp_path):
    source = "def Model(x): return x.sum(0).log()\ndef ModelNew(x): return x.sum(0).clamp(max=20).log()"
    task, _ = write(tmp_path, "task", Task("", "", source, "torch.rand(6, 20)"))
    right = cli("verify", task, f"{task}:Model", "--depth", "quick", cwd=tmp_path).results
    wrong = cli("verify", task, task, "--depth", "quick", "--no-shrink", cwd=tmp_path).results
    assert {each["case"] for each in wrong} == {each["case"] for each in right if each["check"] == "outputs"}
    assert "it was not run, because the pair had failed already" in {each["cause"] for each in wrong}
    results = cli("run", "rand_like", "--check", "vmap", "--depth", "quick", cwd=tmp_path).results
    assert results and all(each["status"] == "skipped" and "random" in each["cause"] for each in results)


def test_each_file_gets_the_helper_beside_it_and_so_does_the_script(tmp_path):
    for folder, name, body in (("a", "Model", "x + x"), ("b", "ModelNew", "x + 1")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "helper.py").write_text(f"def f(x): return {body}")
        write(tmp_path / folder, folder, Task("", "", f"from helper import f\ndef {name}(x): return f(x)"))
    done = cli("verify", "a/a.py", "b/b.py", *QUICK, cwd=tmp_path)
    (script,) = (done.folder / "repros").iterdir()
    assert (done.code, run_script(script).returncode) == (1, 1)


def test_a_wrong_structure_has_a_script(tmp_path):
    task = Task("", "", "def Model(x): return {'a': x * 2}\ndef ModelNew(x): return {'b': x * 2}")
    done = cli("verify", *write(tmp_path, "task", task), *QUICK, cwd=tmp_path)
    shown = run_script(next((done.folder / "repros").iterdir()))
    assert shown.returncode == 1 and """actual   {"['b']": 'a tensor'}""" in shown.stdout


SOURCE = """
#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
double factor(int width) { TORCH_CHECK(width != 17, "not this width"); return FACTOR; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("factor", &factor); }
"""
EXTENSION = """
from torch.utils.cpp_extension import load_inline
module = load_inline("same", {source!r}, no_implicit_headers=True)
def ModelNew(x): return x * module.factor(x.shape[1])
"""


@pytest.mark.slow
def test_extensions_of_one_name_are_built_apart_and_survive_a_stale_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    tasks = {f"by_{n}": RIGHT._replace(answer=EXTENSION.format(source=SOURCE.replace("FACTOR", n))) for n in "23"}
    first = judged(tmp_path, tasks, "-j", "2")
    assert [line["verdict"] for line in first.values()] == ["right", "wrong"]
    assert "refuses x0.dim1=17" in first["by_2"]["limits"]
    built = {path: path.stat().st_mtime_ns for path in (tmp_path / "builds").rglob("*.so")}
    for path in built:
        path.with_name("lock").touch()
    again = judged(tmp_path, tasks, "--timeout", "60")
    assert [line["verdict"] for line in again.values()] == ["right", "wrong"]
    assert len(built) == 2 and built == {path: path.stat().st_mtime_ns for path in built}
