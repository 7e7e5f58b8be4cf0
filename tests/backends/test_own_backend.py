import json
import os

import pytest
from helpers import ROOT, cli, one_case, verdict_of

EXAMPLE = f"{ROOT}/examples/my_backend.py:NumpyBackend"


def test_the_example_tells_native_from_fallback_from_unsupported():
    assert verdict_of("exp", "dtype=float32,x=3", backend=EXAMPLE) == ("pass", True)
    assert one_case("sigmoid", "dtype=float32,x=3", backend=EXAMPLE).message == "fell back: aten.sigmoid.default"
    assert verdict_of("exp", "dtype=bfloat16,x=3", backend=EXAMPLE) == ("unsupported", None)


def test_a_backend_that_gives_no_evidence_is_not_called_native():
    assert verdict_of("exp", "dtype=float32,x=3", backend="opwright:Backend") == ("pass", None)


def test_an_entry_point_gets_its_to_do_list(tmp_path):
    metadata = tmp_path / "vendor-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: vendor\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[opwright.backends]\nvendor = my_backend:NumpyBackend\n")
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "examples")])}
    flags = ("--backend", "vendor", "--dtype", "float32,int32", "--json")
    todo = json.loads(cli("coverage", "exp", "gelu", "gcd", *flags, cwd=tmp_path, env=env).stdout)["operators"]
    assert {name: ops for name, ops in todo.items() if ops} == {
        "partial": ["exp"],
        "fallback": ["gelu"],
        "missing": ["gcd"],
    }


@pytest.mark.slow
def test_allow_fallback_turns_a_run_green(tmp_path):
    arguments = ("run", "sigmoid", "--backend", EXAMPLE, "--case", "dtype=float32,x=3")
    assert (cli(*arguments, cwd=tmp_path).code, cli(*arguments, "--allow-fallback", cwd=tmp_path).code) == (1, 0)


PINNED = """
import pathlib
import opwright

class Pinned(opwright.Backend):
    compiles = False

    def __init__(self, index):
        pathlib.Path(f"device{index}").touch()
"""


def test_workers_are_pinned_to_devices_in_turn(tmp_path):
    (tmp_path / "pinned.py").write_text(PINNED)
    flags = ("--backend", "pinned.py:Pinned", "--devices", "2,5", "--check", "values", "--depth", "quick")
    assert cli("run", "exp", "tanh", "sin", *flags, cwd=tmp_path).code == 0
    assert sorted(path.name for path in tmp_path.glob("device*")) == ["device2", "device5"]
