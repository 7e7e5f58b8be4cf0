"""Standard streams on which printing cannot change the outcome of a run."""

import io
import os
import sys
from typing import Any

from opwright.core.errors import UsageError


class _Output(io.FileIO):
    """Drops what is written once the reader has gone, as when the output is piped into `head`."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise UsageError(f"cannot write the output: {error.strerror}") from error


def make_streams_tolerant() -> None:
    """Text that a stream's encoding lacks is escaped, and a closed pipe is ignored."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        # Python has None for a stream that was closed before it started.
        original = getattr(sys, f"__{name}__")
        raw = _Output(descriptor, "w", closefd=False) if original else _Output(os.devnull, "w")
        encoding = original.encoding if original else "utf-8"
        setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True))
