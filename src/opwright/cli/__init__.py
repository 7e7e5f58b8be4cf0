"""The `opwright` command."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from opwright.core.errors import NOT_ON_WINDOWS, UsageError

__all__: list[str] = []

_INTERRUPTED_CODE = 128 + signal.SIGINT


class _Interrupted(KeyboardInterrupt):
    """Once a plain KeyboardInterrupt has passed through `exec`, Python ends by the signal even if it was caught."""


def _interrupt(*_: object) -> NoReturn:
    raise _Interrupted


def _exit_at_once(*_: object) -> NoReturn:
    os._exit(_INTERRUPTED_CODE)


def _on_interrupt(handler: Callable[..., NoReturn]) -> None:
    # A polite kill is treated as Ctrl-C is.
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, handler)


def main() -> None:
    if sys.platform == "win32":
        print(f"error: {NOT_ON_WINDOWS}", file=sys.stderr)
        sys.exit(2)
    try:
        _run_command()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_CODE)


def _run_command() -> None:
    # There is nothing to clean up yet, and an import may swallow an exception or turn it into another.
    _on_interrupt(_exit_at_once)
    # Imports leave little garbage, and looking for it would take a fifth of their time.
    gc.disable()
    from opwright.cli.app import app
    from opwright.cli.output import print_error
    from opwright.core.streams import make_streams_tolerant

    gc.freeze()
    gc.enable()
    make_streams_tolerant()
    _on_interrupt(_interrupt)
    try:
        app()
    except UsageError as error:
        print_error(str(error))
        sys.exit(2)
