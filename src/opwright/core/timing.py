"""Logging how long a step took."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal


@contextmanager
def timed(log: logging.Logger, message: str, *arguments: object) -> Iterator[None]:
    """Log `message` with the step's duration once it ends, also if it ends with an error."""
    started, outcome = time.perf_counter(), "raised after"
    try:
        yield
        outcome = "took"
    finally:
        log.info(f"{message} {outcome} %.3f s", *arguments, time.perf_counter() - started)


#: What a worker is doing with a whole model. The command shows its records as progress.
STEPS = logging.getLogger("opwright.steps")


#: The first failure of each group, as soon as it is found. The command prints its records.
FOUND = logging.getLogger("opwright.found")


def step(name: Literal["recording", "compiling", "judging"]) -> None:
    STEPS.info(name)
