"""The flag of each shared setting, and giving those flags to a command."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from opwright.cli.output import log_to_stderr
from opwright.core.errors import UsageError
from opwright.core.limits import MOST_SEED_DIGITS, checked_seed
from opwright.gpu.models import GPUS
from opwright.runner.settings import Settings

Command = Callable[..., None]
GpuName = Annotated[str, typer.Option("--gpu", metavar="|".join(GPUS), help="Which GPU is simulated.")]


def _seed(text: str | int) -> int:
    try:
        # Python refuses to convert thousands of digits, and one more than the limit is enough to be refused.
        return checked_seed(int(str(text).strip()[: MOST_SEED_DIGITS + 2]))
    except ValueError:
        raise UsageError(f"--seed takes a whole number, not {str(text)[:40]!r}") from None


_FLAGS: dict[str, Any] = {
    "backend": Annotated[
        str,
        typer.Option(
            "--backend",
            metavar="B",
            help="cpu or any device, inductor, compile:NAME, export, torchscript, onnxruntime[:PROVIDER],"
            " executorch, xla, torchax, opwright_xla, FILE.py:CLASS, or an entry point.",
        ),
    ],
    "simulate": Annotated[bool, typer.Option("--simulate", help="Have a simulated GPU stand in for CUDA.")],
    "gpu": GpuName,
    "imports": Annotated[
        list[str] | None,
        typer.Option(
            "--import", metavar="MODULE", help="Import this first, such as a vendor's device plugin. May be repeated."
        ),
    ],
    "case": Annotated[
        str | None, typer.Option("--case", metavar="ID", help="Run exactly this case, and show what it prints.")
    ],
    "depth": Annotated[str, typer.Option("--depth", metavar="quick|standard|deep", help="How many cases.")],
    "seed": Annotated[
        int, typer.Option("--seed", metavar="N", parser=_seed, help="With a case's id, it fixes the case's data.")
    ],
    "jobs": Annotated[
        int | None,
        typer.Option(
            "-j",
            "--jobs",
            min=1,
            max=1024,
            metavar="N",
            help="Worker processes. The default is one for each core, or three for each GPU.",
        ),
    ],
    "devices": Annotated[
        str | None,
        typer.Option("--devices", metavar="I,...", help="Pin workers to these devices of the backend, in turn."),
    ],
    "timeout": Annotated[
        float | None,
        typer.Option(
            "--timeout", metavar="SECONDS", help="For one case. The default is 60, or 600 on a backend that compiles."
        ),
    ],
    "memory": Annotated[
        float | None,
        typer.Option("--memory", metavar="GIB", help="For one worker. The default is a fair share of the machine."),
    ],
    "expect": Annotated[Path | None, typer.Option("--expect", metavar="FILE", help="A TOML file of known failures.")],
    "update_expectations": Annotated[
        bool,
        typer.Option("--update-expectations", help="Add this run's failures to that file, and drop stale entries."),
    ],
    "allow_fallback": Annotated[
        bool, typer.Option("--allow-fallback", help="A right answer that did not run natively is not a failure.")
    ],
    "strict": Annotated[
        bool,
        typer.Option("--strict", help="Also fail on unsupported and inconclusive results, and untriaged expectations."),
    ],
    "no_batch": Annotated[bool, typer.Option("--no-batch", help="Compile each program alone.")],
    "no_shrink": Annotated[
        bool, typer.Option("--no-shrink", help="Do not rerun failures, shrink them or write scripts.")
    ],
    "out": Annotated[Path, typer.Option("--out", metavar="DIR", help="Where results and repro scripts go.")],
    "resume": Annotated[bool, typer.Option("--resume", help="Keep the results in DIR, and run the rest.")],
    "shard": Annotated[
        str,
        typer.Option(
            "--shard", metavar="I/N", help="Run only the Ith of N parts, counting from 1.", show_default=False
        ),
    ],
    "scheduler": Annotated[
        str | None,
        typer.Option(
            "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which must be one that you trust."
        ),
    ],
    "verbose": Annotated[
        bool,
        typer.Option(
            "--verbose",
            "-v",
            callback=log_to_stderr,
            help="Log each case, compile and retry, with its time, to stderr.",
        ),
    ],
}


def with_settings(*, only: Collection[str] = _FLAGS, less: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the shared flags, gathered into its parameter `settings`.

    It may declare one of them itself, with other words or another default, and then passes that on itself.
    """

    def decorate(command: Command) -> Command:
        own = {name: each for name, each in inspect.signature(command).parameters.items() if name != "settings"}
        shared = [name for name in _FLAGS if name in only and name not in less and name not in own]

        @wraps(command)
        def gathering(**given: Any) -> None:
            command(Settings(**{name: given.pop(name) for name in shared}), **given)

        added = (
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=getattr(Settings, name), annotation=_FLAGS[name]
            )
            for name in shared
        )
        # Typer reads a command's flags from its signature.
        vars(gathering)["__signature__"] = inspect.Signature([*own.values(), *added])
        return gathering

    return decorate
