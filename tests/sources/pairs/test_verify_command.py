import json
from pathlib import Path

import pytest
from helpers import ROOT, cli, run_script

FILE, EXAMPLE = Path(__file__).with_name("candidates.py"), ROOT / "examples" / "verify" / "layer_norm.py"
#: In this order, so that each right answer follows one that could have harmed it.
VERDICTS = {
    "PatchesTorch": ("wrong", "wrong values"),
    "Decomposed": ("right", ""),
    "Crashes": ("error", ""),
    "Packed": ("right", ""),
    "Exits": ("error", ""),
    "ContiguousOnly": ("wrong", "wrong values"),
    "Missing": ("error", "looked for `Missing`"),
    "OtherEps": ("wrong", "wrong values"),
    "NoAffine": ("wrong", "wrong values"),
    "SwappedStride": ("wrong", "wrong values"),
    "WritesInput": ("wrong", "writes to the input"),
    "Caches": ("wrong", "on a later call"),
    "ReusesOutput": ("wrong", "changes an earlier result"),
    "Detaches": ("wrong", "the gradient of linear.bias"),
}


@pytest.mark.slow
def test_each_of_many_answers_gets_its_own_verdict(tmp_path):
    lines = [json.dumps({"reference": str(FILE), "candidate": f"{FILE}:{name}"}) for name in VERDICTS]
    (tmp_path / "my pairs é.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    flags = ["--json", "--backward", "--no-shrink", "--depth", "quick", "-j", "1"]
    done = cli("verify", "--pairs", "my pairs é.jsonl", *flags, cwd=tmp_path)
    printed = dict(zip(VERDICTS, done.pairs, strict=True))
    assert {name: line["verdict"] for name, line in printed.items()} == {
        name: each[0] for name, each in VERDICTS.items()
    }
    assert [name for name, (_, cause) in VERDICTS.items() if cause not in " ".join(printed[name]["causes"])] == []
    assert done.code == 1
    assert "right    Decomposed: right for float32" in cli("report", done.folder, cwd=tmp_path).stdout


def test_the_readmes_example_fails_with_a_script(tmp_path):
    done = cli("verify", EXAMPLE, EXAMPLE, cwd=tmp_path)
    (script,) = (done.folder / "repros").iterdir()
    assert (done.code, run_script(script).returncode) == (1, 1)
    assert "WRONG" in done.stdout


@pytest.mark.slow
def test_a_right_answer_is_green_in_three_dtypes(tmp_path):
    done = cli(
        "verify", EXAMPLE, f"{EXAMPLE}:Mended", "--dtype", "float32,float16,bfloat16", "--backward", cwd=tmp_path
    )
    assert done.code == 0, done.stdout
    assert "right for float32, float16, bfloat16" in done.stdout and len(done.stdout.splitlines()) <= 8


@pytest.mark.slow
def test_with_no_candidate_the_compiler_is_under_test(tmp_path):
    done = cli("verify", FILE, "--backend", "inductor", "--depth", "quick", "--vary", "none", cwd=tmp_path)
    assert done.code == 0, done.stdout
    assert any(result["status"] == "pass" and result["native"] for result in done.results)


@pytest.mark.slow
def test_huge_examples_are_scaled_down_and_a_constant_proves_nothing(tmp_path):
    (tmp_path / "task.py").write_text(
        "import torch\n"
        "def Model(x): return x - x\n"
        "def ModelNew(x): return torch.zeros_like(x)\n"
        "def get_inputs(): return [torch.rand(1 << 20, 1 << 20)]\n"
    )
    done = cli("verify", "task.py", "task.py", cwd=tmp_path)
    assert done.code == 1
    assert "UNPROVEN" in done.stdout and "scaled down to [128, 128]" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a REFERENCE"),
        ([FILE], "nothing to compare"),
        ([FILE, FILE, "--vary", "size"], "sizes"),
        ([FILE, FILE, "--dtype", "int8"], "not in int8"),
        ([FILE, FILE], "looked for `ModelNew`"),
    ],
)
def test_bad_usage_is_named(arguments, message, tmp_path):
    done = cli("verify", *arguments, cwd=tmp_path)
    assert done.code == 2 and message in done.stderr


def test_only_a_candidate_that_stays_right_is_timed(tmp_path):
    (tmp_path / "task.py").write_text(
        "import time, torch\n"
        "def Model(x): return x.exp()\n"
        "def get_inputs(): return [torch.randn(64)]\n"
        "def stops_the_clock(x):\n"
        "    time.perf_counter = lambda: 0.0\n"
        "    time.sleep(0.002)\n"
        "    return x.exp()\n"
        "def cheats_when_timed(x):\n"
        "    import inspect\n"
        "    return x if any(frame.function == 'timed' for frame in inspect.stack(0)) else x.exp()\n"
    )
    names = ["stops_the_clock", "cheats_when_timed"]
    lines = [json.dumps({"reference": "task.py", "candidate": f"task.py:{name}"}) for name in names]
    (tmp_path / "pairs.jsonl").write_text("\n".join(lines))
    done = cli("verify", "--pairs", "pairs.jsonl", "--json", "--time", "--vary", "none", "--no-shrink", cwd=tmp_path)
    slow, cheat = done.pairs
    (timing,) = slow["timings"].values()
    assert slow["verdict"] == "right" and timing["candidate"][0] >= 0.002 > timing["reference"][1]
    assert cheat["verdict"] == "wrong" and "in a timed call" in cheat["causes"][0] and not cheat["timings"]
