import importlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer.main
from helpers import ROOT, cli, run_script

from opwright.cli.app import app
from opwright.core.result import ErrorMap, Inventory, RunInfo
from opwright.core.row import Row
from opwright.expectations.matching import shipped
from opwright.expectations.reading import parse

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language) and page not in GUIDES], ids=lambda page: page.name
    )


def commands_of(page):
    return "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()


def run_python_of(page, folder):
    script = folder / "page.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = run_script(script)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_can_be_followed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    run_python_of(page, tmp_path)
    for line in commands_of(page):
        program, *words = shlex.split(line, comments=True)
        module = [] if program == "python" else ["-m", program]
        if program == "opwright":
            code = (done := cli(*words, cwd=tmp_path, alone=words[0] == "simulate")).code
        else:
            done = subprocess.run([sys.executable, *module, *words], capture_output=True, text=True, check=False)
            code = done.returncode
        assert code == line.endswith("# exits 1") and "Traceback" not in done.stderr, done


@pytest.mark.slow
@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python_of(page, tmp_path)


@pages_with("sh")
def test_commands_use_real_flags_and_files(page):
    commands = typer.main.get_command(app).commands
    for line in commands_of(page):
        words = shlex.split(line, comments=True)
        assert all(
            (ROOT / word.partition(":")[0]).exists() for word in words if word.startswith(("examples/", "benchmarks/"))
        )
        if words[:1] == ["opwright"]:
            commands[words[1]].make_context(words[1], words[2:])


def test_every_flag_is_in_the_reference():
    reference = (ROOT / "docs" / "command.md").read_text(encoding="utf-8")
    commands = typer.main.get_command(app).commands.values()
    flags = {parameter.opts[0] for command in commands for parameter in command.params if parameter.opts[0][0] == "-"}
    assert {flag for flag in flags if f"`{flag}" not in reference} == set()


@pytest.mark.parametrize(("guide", "first"), [("backend.md", "run"), ("kernel.md", "verify")])
def test_the_ci_recipes_use_real_flags(guide, first):
    (recipe,) = blocks(ROOT / "docs" / "guides" / guide, "yaml")
    commands = typer.main.get_command(app).commands
    lines = re.findall(r"opwright (run|verify|report) (.*)", recipe.replace("${{ matrix.shard }}", "1"))
    assert [commands[name].make_context(name, shlex.split(rest)).info_name for name, rest in lines] == [first, "report"]


@pytest.mark.parametrize("module", ["opwright", "opwright.masked", "opwright.quant", "opwright.xla"])
def test_every_public_name_is_in_the_reference(module):
    named = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert set(importlib.import_module(module).__all__) <= named


def test_every_stored_field_is_in_the_reference():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")))
    assert {field for kind in (Row, RunInfo, Inventory, ErrorMap) for field in kind.__struct_fields__} <= named


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)",
        re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL),
    )
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_shipped_bug_is_on_the_page():
    page = (ROOT / "docs" / "upstream-bugs.md").read_text(encoding="utf-8").replace("\\", "")
    assert [entry.reason for file in shipped() for entry in file.entries if entry.reason not in page] == []


def test_the_example_expectations_are_valid():
    (example,) = blocks(ROOT / "docs" / "expectations.md", "toml")
    assert len(parse(example, "expectations.md").entries) == 1
