"""The `opwright` command."""

import signal
import sys

__all__: list[str] = []


def main() -> None:
    from opwright.cli.app import app
    from opwright.cli.output import print_error
    from opwright.core.errors import UsageError

    # A polite kill gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except UsageError as error:
        print_error(str(error))
        sys.exit(2)
