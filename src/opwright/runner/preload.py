"""What the fork server imports, so that a new worker is ready in milliseconds.

Nothing here may run an operator: a fork hangs once its parent has started torch's or JAX's threads.
"""

import contextlib
import gc
import io
import runpy
from collections.abc import Iterator

import numpy as np
import torch

from opwright.runner.session import Session
from opwright.runner.settings import Setup
from opwright.runner.worker import Signals

# Keeps the collector from touching, and so copying, every page that workers share.
gc.freeze()


class _ScriptRunner:
    """A worker that has loaded nothing, like the interpreter that a repro script will meet."""

    def run_script(self, path: str) -> Iterator[tuple[object, str]]:
        printed = io.StringIO()
        try:
            with contextlib.redirect_stdout(printed):
                runpy.run_path(path, run_name="__main__")
        except SystemExit as ended:
            yield ended.code, printed.getvalue()
        except Exception as error:
            yield None, repr(error)


def start_session(setup: Setup | None, signals: Signals, slot: int) -> Session | _ScriptRunner:
    gc.freeze()
    # There is a worker on every core already.
    torch.set_num_threads(1)
    # Forks share random state, which would make a kernel that is flaky look steady.
    torch.default_generator.seed()
    np.random.seed()
    return _ScriptRunner() if setup is None else Session(setup, signals, slot)
