"""Each folder here holds what one release wrote, unchanged, and a record of its public surface."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest
import safetensors.torch
import torch
from helpers import cli
from released.surface import surface

from opwright import quant
from opwright.core.store import read_results, read_run

RELEASES = [folder.parent for folder in Path(__file__).parent.glob("*/surface.json")]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
RUNS = [info.parent for info in Path(__file__).parent.glob("*/*/run.json")]


def stored_lines(folder):
    return list(map(json.loads, (folder / "results.jsonl").read_text().splitlines()))


@each_release
def test_every_released_name_flag_and_call_still_works(release):
    pytest.importorskip("jax")
    now = surface()
    for name, before in json.loads((release / "surface.json").read_text()).items():
        assert name in now
        positional = [each[:2] for each in before if each[1] in _POSITIONAL]
        assert [each[:2] for each in now[name][: len(positional)]] == positional, name
        assert {each[0] for each in before} <= {each[0] for each in now[name]}, name
        required = [{each[0] for each in side if not each[2] and "VAR" not in each[1]} for side in (now[name], before)]
        assert required[0] <= required[1], name


@each_release
def test_a_released_run_is_reported_whole(release, tmp_path):
    done = cli("report", release / "run", "--html", "a", "--junit", "b", "--markdown", "c", cwd=tmp_path)
    assert done.code == 0 and f"{len(stored_lines(release / 'run'))} results" in done.stdout
    assert all("the result may be negative" in (tmp_path / name).read_text() for name in "abc")


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_every_stored_field_is_read_as_it_was_written(folder):
    for line, result in zip(stored_lines(folder), read_results(folder), strict=True):
        read = json.loads(msgspec.json.encode(result))
        if read["culprit"]:
            assert line.pop("culprit").items() <= read["culprit"].items()
        assert line.items() <= read.items()
    info = json.loads((folder / "run.json").read_text())
    assert info.items() <= json.loads(msgspec.json.encode(read_run(folder))).items()


def test_a_released_verify_keeps_its_verdicts(tmp_path):
    folder = Path(__file__).parent / "0180058" / "verify"
    done = cli("report", folder, "--html", "a", "--junit", "b", "--markdown", "c", cwd=tmp_path)
    assert done.code == 0 and "51 results" in done.stdout
    assert all("looked for `missing`" in (tmp_path / name).read_text() for name in "abc")
    verdicts = re.findall(r"^(\w+) +(\w+):", cli("report", folder, cwd=tmp_path).stdout, re.MULTILINE)
    assert [pair for pair in verdicts if pair[0].islower()] == [
        ("right", "right"),
        ("right", "contiguous_only"),
        ("wrong", "wrong"),
        ("error", "missing"),
    ]


def test_a_released_fuzz_is_reported_with_its_culprit_and_script(tmp_path):
    folder = Path(__file__).parent / "0180058" / "fuzz"
    done = cli("report", folder, "--html", "a", "--junit", "b", cwd=tmp_path)
    assert done.code == 0 and "12 results" in done.stdout
    assert all("add alone" in (text := (tmp_path / name).read_text()) and "doubles_sums" in text for name in "ab")


@each_release
def test_a_released_run_is_compared_and_resumed(release, tmp_path):
    command = read_run(release / "run").command[1:]
    assert cli(*command, cwd=tmp_path, widens=True).code == 0
    compared = cli("diff", release / "run", "run", cwd=tmp_path)
    count = len(stored_lines(release / "run"))
    assert compared.code == 0 and f"No regression. {count} cases compared" in compared.stdout

    # A run is resumed only where it began, so the stored one is given this machine's facts, and is cut short.
    here, today = read_run(tmp_path / "run"), {(each.check, each.case) for each in read_results(tmp_path / "run")}
    folder = shutil.copytree(release / "run", tmp_path / "elsewhere" / "run")
    info = json.loads((folder / "run.json").read_text())
    info |= {"versions": here.versions, "machine": here.machine, "finished": False}
    (folder / "run.json").write_text(json.dumps(info))
    kept = (folder / "results.jsonl").read_text().splitlines(keepends=True)[:9]
    (folder / "results.jsonl").write_text("".join(kept).replace('"backend":"cpu"', '"backend":"kept"'))
    assert cli(*command, "--resume", cwd=folder.parent, widens=True).code == 0
    resumed = list(read_results(folder))
    assert [each.backend for each in resumed] == ["kept"] * 9 + ["cpu"] * (len(today) - 9)
    assert {(each.check, each.case) for each in resumed} == today and read_run(folder).started == info["started"]


@each_release
def test_released_expectations_still_cover_their_failures(release, tmp_path):
    known = Path(shutil.copy(release / "known.toml", tmp_path))
    flags = ["--check", "values", "--dtype", "int32,int64,float32", "--expect", known, "--no-shrink"]
    done = cli("run", "neg", "--impl", f"{release / 'kernel.py'}:neg", *flags, "--update-expectations", cwd=tmp_path)
    assert done.code == 0 and len({each["reason"] for each in done.results if each["expected"]}) == 3
    assert known.read_bytes() == (release / "known.toml").read_bytes()


@each_release
def test_a_released_int8_model_gives_its_answers(release):
    example = safetensors.torch.load_file(release / "model_example.safetensors")
    # Another CPU may round a near tie the other way.
    torch.testing.assert_close(
        quant.load(release / "model.int8")(example["input"]), example["output"], rtol=0, atol=0.02
    )
