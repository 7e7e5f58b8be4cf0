"""Small tasks as text, and the lines that one `verify --pairs` prints for them."""

import json
import re
import textwrap
from typing import NamedTuple

from helpers import cli

HEADER = "import collections, dataclasses, math, types, torch\nfrom torch import nn\nimport torch.nn.functional as F\n"


class Task(NamedTuple):
    verdict: str
    #: A pattern that its causes and limits must hold.
    says: str
    source: str
    inputs: str = "torch.randn(6, 20)"
    #: The candidate's own file, if it has one.
    answer: str = ""


def write(folder, name, task):
    source = f"{HEADER}{textwrap.dedent(task.source)}\ndef get_inputs(): return [{task.inputs}]\n"
    (folder / f"{name}.py").write_text(source)
    if task.answer:
        (folder / f"{name}_answer.py").write_text(HEADER + textwrap.dedent(task.answer))
    return f"{name}.py", f"{name}_answer.py" if task.answer else f"{name}.py"


def judged(folder, tasks, *flags):
    pairs = [dict(zip(("reference", "candidate"), write(folder, *each), strict=True)) for each in tasks.items()]
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    done = cli("verify", "--pairs", "pairs.jsonl", "--json", "--no-shrink", "--depth", "quick", *flags, cwd=folder)
    return dict(zip(tasks, done.pairs, strict=True))


def surprises(folder, tasks, *flags):
    """The tasks whose verdict or words are not those that are due."""
    found = []
    for name, line in judged(folder, tasks, *flags).items():
        words = "; ".join(line["causes"] + line["limits"])
        if line["verdict"] != tasks[name].verdict or not re.search(tasks[name].says, words):
            found.append(f"{name} is {line['verdict']}: {words}")
    return "\n".join(found)
