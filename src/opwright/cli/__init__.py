"""The `opwright` command."""

import gc
import signal
import sys

from opwright.core.errors import NOT_ON_WINDOWS, UsageError

__all__: list[str] = []


def main() -> None:
    if sys.platform == "win32":
        print(f"error: {NOT_ON_WINDOWS}", file=sys.stderr)
        sys.exit(2)
    # A polite kill gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_command()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run_command() -> None:
    """The imports are here, so that Ctrl-C during them is handled like any other."""
    # Imports leave little garbage, and looking for it would take a fifth of their time.
    gc.disable()
    from opwright.cli.app import app
    from opwright.cli.output import print_error
    from opwright.core.streams import make_streams_tolerant

    gc.freeze()
    gc.enable()
    make_streams_tolerant()
    try:
        app()
    except UsageError as error:
        print_error(str(error))
        sys.exit(2)
