"""How many public bugs a run at standard depth finds, and whether each gets a script that reproduces it.

python benchmarks/known_bugs.py [BACKEND or OP ...] [--no-batch] [--no-shrink]

Each run selects among the ordinary planned cases. None is written for a bug.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit

from opwright.core.result import Result
from opwright.core.store import load_results


def find(bug: dict[str, str], flags: list[str], folder: Path) -> Result | None:
    command = [sys.executable, "-m", "opwright", "run", bug["op"], "--check", bug["check"], "--backend", bug["backend"]]
    command += ["--dtype", bug["dtype"]] if "dtype" in bug else []
    done = subprocess.run([*command, *flags, "--out", str(folder)], capture_output=True, text=True)
    if done.returncode == 2:
        print(done.stderr.strip() or done.stdout.strip().splitlines()[-1])
        return None
    failures = (result for result in load_results(folder) if result.status in ("fail", "error"))
    return next((result for result in failures if re.search(bug["message"], result.message)), None)


def main() -> None:
    flags = [word for word in sys.argv[1:] if word.startswith("--")]
    wanted = {word for word in sys.argv[1:] if word not in flags}
    table = tomlkit.parse(Path(__file__).with_suffix(".toml").read_text()).unwrap()
    bugs = [{"backend": "cpu", **bug} for bug in table["bugs"]]
    bugs = [bug for bug in bugs if not wanted or wanted & {bug["backend"], bug["op"].partition("[")[0]}]
    found, script_lengths = 0, []
    for bug in bugs:
        with tempfile.TemporaryDirectory() as folder:
            result = find(bug, flags, Path(folder))
            # opwright keeps a script only after seeing it exit 1.
            lines = (
                len(Path(folder, result.explanation.repro).read_text().splitlines())
                if result and result.explanation.repro
                else 0
            )
        found += result is not None
        if lines:
            script_lengths.append(lines)
        script = f"{lines:>2} lines" if lines else "no script"
        outcome = f"found, {script}" if result else "MISSED"
        print(f"{outcome:<17} {bug['backend']:<12} {bug['op'].partition('[')[0]}: {bug['what']}", flush=True)
        if result:
            print(f"{'':<17} {result.message[:150]}")
    print(f"{found} of {len(bugs)} found, {len(script_lengths)} with a script", end="")
    print(f" of {statistics.median(script_lengths):g} lines at the median" if script_lengths else "")


if __name__ == "__main__":
    main()
