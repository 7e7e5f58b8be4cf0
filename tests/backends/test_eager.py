"""The generic detector, on a real device that opwright has no adapter for."""

from pathlib import Path

from helpers import cli, run_script, verdict_of

PLUGIN = Path(__file__).with_name("lazy_device.py")


def test_the_cpu_is_native():
    assert verdict_of("exp", "dtype=float32,x=3") == ("pass", True)


def test_a_device_without_an_adapter_is_told_from_its_cpu_fallback(tmp_path):
    selection = [f"{op}[x.layout=contiguous,x=3|67|2x3]" for op in ("exp", "lgamma")]
    flags = ("--import", PLUGIN, "--backend", "lazy", "--check", "values", "--dtype", "float32")
    run = cli("run", *selection, *flags, cwd=tmp_path)
    seen = {(result["op"], result["status"], result["native"]) for result in run.results}
    assert run.code == 1 and seen == {("exp", "pass", True), ("lgamma", "fallback", False)}
    assert "fell back: aten::lgamma" in run.stdout
    assert run_script(next((run.folder / "repros").iterdir())).returncode == 1


def test_without_its_plugin_the_device_is_refused(tmp_path):
    run = cli("run", "exp", "--backend", "lazy", "--check", "values", cwd=tmp_path)
    assert run.code == 2 and "not available" in run.stderr
