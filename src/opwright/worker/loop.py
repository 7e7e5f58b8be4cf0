"""The main function of a worker process: load the set-up, and answer requests until the parent closes the pipe."""

import contextlib
import faulthandler
import logging
import logging.handlers
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import MutableSequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import SimpleNamespace

from opwright.core.errors import DeviceSpoilt, UsageError
from opwright.core.heartbeat import own_heartbeat
from opwright.core.setup import Setup
from opwright.core.streams import make_streams_tolerant
from opwright.core.timing import STEPS
from opwright.worker.messages import Done, UnloadableObjects, WorkerError

#: It is set for the fork server alone.
SAFE_PATH = "PYTHONSAFEPATH"


@dataclass(frozen=True)
class Launch:
    """What a worker is started with."""

    #: None for a worker that only runs a repro script.
    setup: Setup | None
    slot: int
    #: The file that takes what the worker prints. The parent has it open already.
    output_file: str
    #: The parent's environment, which may have changed since the fork server started.
    environment: dict[str, str]


def serve(connection: Connection, cells: MutableSequence[int], launch: Launch) -> None:
    setup = launch.setup
    _die_with_parent()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    _redirect_output(launch)
    # A child that the code under test forks must not keep the pipe open, or answer on it.
    os.register_at_fork(after_in_child=connection.close)
    _forward_log(connection, setup.log_level if setup else logging.WARNING)
    STEPS.setLevel(logging.INFO if setup and setup.source.announces_steps else logging.WARNING)
    os.environ.pop(SAFE_PATH, None)
    os.environ.update(launch.environment)
    if sys.platform == "linux":
        # Otherwise a lock that a library creates gets a name, and is reported as leaked when this worker is killed.
        multiprocessing.set_start_method("fork", force=True)
    try:
        # The parent imports this module, and must not import torch with it.
        from opwright.worker.context import load_context
        from opwright.worker.handlers import handle
        from opwright.worker.startup import prepare_process

        prepare_process()
        own_heartbeat.cells = cells
        context = load_context(setup, launch.slot, own_heartbeat, connection.send) if setup else None
    except Exception as error:
        connection.send(_portable(error))
        return
    connection.send(Done(has_device=bool(context and context.backend.accelerators)))
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        try:
            for reply in handle(context, request):
                connection.send(reply)
        except Exception as error:
            connection.send(_portable(error))
        else:
            connection.send(Done(is_spoilt=bool(context and context.is_spoilt)))


def _die_with_parent() -> None:
    """End this worker's whole group when the parent ends, however that happens and whatever the worker is doing."""
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":
        import fcntl

        # The operating system sends the signal when the pipe closes, so code that holds the GIL cannot block it.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
        # If the machine runs out of memory, a worker should be killed before the parent is.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as adjustment:
            adjustment.write("1000")
    else:
        threading.Thread(target=lambda: (parent.join(), os.killpg(0, signal.SIGKILL)), daemon=True).start()


def _redirect_output(launch: Launch) -> None:
    output = os.open(launch.output_file, os.O_WRONLY | os.O_APPEND)
    os.unlink(launch.output_file)
    if not (launch.setup and launch.setup.show_output):
        os.dup2(output, 1)
        os.dup2(output, 2)
    make_streams_tolerant()
    # The worker is in a background process group, which a terminal may otherwise stop for printing.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    faulthandler.enable(2)
    # The parent learns from this file that a child has crashed.
    os.register_at_fork(after_in_child=lambda: faulthandler.enable(output))


def _forward_log(connection: Connection, level: int) -> None:
    """Log records travel to the parent on the same pipe as replies."""
    log = logging.getLogger("opwright")
    log.handlers = [logging.handlers.QueueHandler(SimpleNamespace(put_nowait=connection.send))]
    log.propagate = False
    log.setLevel(level)


def _portable(error: Exception) -> Exception:
    """An error that the parent can unpickle without importing torch."""
    if isinstance(error, DeviceSpoilt):
        return DeviceSpoilt()
    if isinstance(error, UsageError):
        return (UnloadableObjects if isinstance(error, UnloadableObjects) else UsageError)(str(error))
    return WorkerError(f"in a worker:\n{''.join(traceback.format_exception(error))}")
