"""What every process of a simulated program is told, through the environment."""

import json
import os
from typing import NamedTuple

VARIABLE = "OPWRIGHT_SIMULATION"


class Request(NamedTuple):
    gpu: str
    #: The CPU time for one test.
    seconds: float
    #: Where each process notes what ran.
    folder: str


def current_request() -> Request:
    return Request(*json.loads(os.environ[VARIABLE]))
