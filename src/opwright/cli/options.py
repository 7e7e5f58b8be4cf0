"""The options that several commands share, and their translation into settings."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from opwright.checks import CHECKS
from opwright.cli.output import log_to_stderr
from opwright.core.errors import UsageError
from opwright.core.limits import MOST_SEED_DIGITS, checked_seed
from opwright.core.query import Query
from opwright.core.settings import Limits, Policy, Setup, available_cores
from opwright.core.shards import Shard

Ops = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[OP]...",
        help="Names, globs or queries such as 'topk[dim=-1]'. The default is all.",
        show_default=False,
    ),
]
BackendName = Annotated[
    str,
    typer.Option(
        "--backend",
        metavar="B",
        help="cpu or any device, inductor, compile:NAME, export, torchscript, onnxruntime[:PROVIDER],"
        " executorch, xla, torchax, opwright_xla, FILE.py:CLASS, or an entry point.",
    ),
]
Impl = Annotated[
    str | None,
    typer.Option("--impl", metavar="FILE.py:FUNC", help="Test this function in place of OP. MODULE:FUNC works too."),
]
Catalogs = Annotated[
    list[str] | None,
    typer.Option(
        "--catalog",
        metavar="FILE.py|MODULE|op_db",
        help="Take the operators from your own OpInfos, or from PyTorch's. May be repeated.",
    ),
]
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import", metavar="MODULE", help="Import this first, such as a vendor's device plugin. May be repeated."
    ),
]
Checks = Annotated[
    list[str] | None, typer.Option("--check", metavar="C,...", help=f"The default is all: {', '.join(CHECKS)}.")
]
DTypes = Annotated[
    list[str] | None,
    typer.Option("--dtype", metavar="D,...", help="Keep the cases whose first tensor has one of these dtypes."),
]
DepthName = Annotated[str, typer.Option("--depth", metavar="quick|standard|deep", help="How many cases.")]
Jobs = Annotated[
    int | None,
    typer.Option(
        "-j",
        "--jobs",
        min=1,
        max=1024,
        metavar="N",
        help="Worker processes. The default is one for each core, or three for each GPU.",
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        "--timeout", metavar="SECONDS", help="For one case. The default is 60, or 600 on a backend that compiles."
    ),
]
Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose", "-v", callback=log_to_stderr, help="Log each case, compile and retry, with its time, to stderr."
    ),
]
CaseId = Annotated[
    str | None, typer.Option("--case", metavar="ID", help="Run exactly this case, and show what it prints.")
]
Devices = Annotated[
    str | None, typer.Option("--devices", metavar="I,...", help="Pin workers to these devices of the backend, in turn.")
]
Memory = Annotated[
    float | None,
    typer.Option("--memory", metavar="GIB", help="For one worker. The default is a fair share of the machine."),
]
Expect = Annotated[Path | None, typer.Option("--expect", metavar="FILE", help="A TOML file of known failures.")]
UpdateExpectations = Annotated[
    bool, typer.Option("--update-expectations", help="Add this run's failures to that file, and drop stale entries.")
]
AllowFallback = Annotated[
    bool, typer.Option("--allow-fallback", help="A right answer that did not run natively is not a failure.")
]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Also fail on unsupported and inconclusive results, and untriaged expectations."),
]
NoBatch = Annotated[bool, typer.Option("--no-batch", help="Compile each program alone.")]
NoShrink = Annotated[bool, typer.Option("--no-shrink", help="Do not rerun failures, shrink them or write scripts.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where results and repro scripts go.")]
DEFAULT_OUT = Path("opwright-results")
Resume = Annotated[bool, typer.Option("--resume", help="Keep the results in DIR, and run the rest.")]
ShardName = Annotated[
    str,
    typer.Option("--shard", metavar="I/N", help="Run only the Ith of N parts, counting from 1.", show_default=False),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which must be one that you trust."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def words(values: Sequence[str] | None, canonical: Callable[[str], str], flag: str) -> tuple[str, ...]:
    """An option that takes a list with commas, and may be repeated."""
    found = tuple(dict.fromkeys(canonical(word) for value in values or () for word in value.split(",") if word.strip()))
    if values and not found:
        raise UsageError(f"{flag} is empty")
    return found


def queries(ops: Sequence[str] | None) -> tuple[Query, ...]:
    return tuple(map(Query.parse, ops or ()))


def seed(text: str | int) -> int:
    try:
        # Python refuses to convert thousands of digits, and one more than the limit is enough to be refused.
        return checked_seed(int(str(text).strip()[: MOST_SEED_DIGITS + 2]))
    except ValueError:
        raise UsageError(f"--seed takes a whole number, not {str(text)[:40]!r}") from None


Seed = Annotated[
    int, typer.Option("--seed", metavar="N", parser=seed, help="With a case's id, it fixes the case's data.")
]


def policy(expect: Path | None, update: bool, allow_fallback: bool, strict: bool, shard: Shard) -> Policy:
    if update and expect is None:
        raise UsageError("--update-expectations needs the file to write: add --expect FILE")
    if update and shard.count > 1:
        raise UsageError("--update-expectations has to see every case of an operator, so it cannot go with --shard")
    return Policy(expect, update, allow_fallback, strict)


def device_indices(text: str | None) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(","))) if text is not None else ()
    except ValueError:
        raise UsageError(f"--devices takes indices such as 0,1, not {text!r}") from None


def limits(jobs: int | None, timeout: float | None, memory: float | None = None, devices: Sequence[int] = ()) -> Limits:
    for flag, value in (("--timeout", timeout), ("--memory", memory)):
        if value is not None and not 0 < value < float("inf"):
            raise UsageError(f"{flag} must be a positive number, not {value:g}")
    return Limits(
        jobs or len(devices) or available_cores(),
        timeout,
        int(memory * 2**30) if memory else None,
        bool(jobs or devices),
    )


def command_line() -> list[str]:
    return ["opwright", *sys.argv[1:]]


def rerun_flags(setup: Setup) -> list[str]:
    pairs = [("--catalog", source) for source in setup.catalogs] + [("--import", module) for module in setup.imports]
    pairs += [("--backend", setup.backend)] * (setup.backend != "cpu") + [("--seed", str(setup.seed))] * bool(
        setup.seed
    )
    pairs += [("--impl", setup.impl)] if setup.impl else []
    return [word for pair in pairs for word in pair]
