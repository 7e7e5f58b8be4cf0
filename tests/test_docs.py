import re
import shlex

import pytest
import typer.main
from helpers import ROOT, run_script

from opwright.cli.app import app
from opwright.runner.expectations.ledger import shipped
from opwright.runner.expectations.reading import parse

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = run_script(script)
    assert done.returncode == 0, done.stdout + done.stderr


@pages_with("sh")
def test_commands_use_real_flags_and_files(page):
    commands = typer.main.get_command(app).commands
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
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
