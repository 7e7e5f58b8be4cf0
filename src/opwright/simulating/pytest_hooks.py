"""Each simulated test has a session of its own. A fault fails it, and what cannot be judged skips it."""

import gc
import signal
import sys
import threading
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from opwright.gpu.device.limits import beyond_simulation
from opwright.gpu.faults import KernelFault, Stopped, TooMuchWork
from opwright.simulating.process import coverage, new_session, request

if TYPE_CHECKING:
    from opwright.gpu.session import Session

_SESSION = pytest.StashKey["Session"]()
_WAS_STOPPED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    if "torch" not in sys.modules:
        return (yield)
    # Tests take different configurations of an autotuned kernel, and each always takes the same.
    session = item.stash[_SESSION] = new_session(zlib.crc32(item.nodeid.encode(errors="replace")), request().seconds)
    session.stay_open()
    try:
        return (yield)
    finally:
        session.close()
        del item.stash[_SESSION]
        if item.stash.get(_WAS_STOPPED, False):
            _release_frames()


def _release_frames() -> None:
    """Those of a test that was stopped may hold gigabytes, which the next test needs."""
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    gc.collect()


@contextmanager
def _timer_paused() -> Iterator[None]:
    left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, left)


@contextmanager
def _limited(session: "Session | None") -> Iterator[None]:
    """The timer counts CPU time, so a busy machine skips no more tests, and pytest-timeout keeps its own."""
    if session is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        session.stopped = session.stopped or TooMuchWork(request().seconds)
        raise session.stopped

    before = signal.signal(signal.SIGPROF, stop)
    session.untimed = _timer_paused
    signal.setitimer(signal.ITIMER_PROF, request().seconds)
    try:
        yield
    except TooMuchWork:
        # A signal may come between two lines, and pytest cannot show such a traceback.
        raise TooMuchWork(request().seconds) from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    with _limited(item.stash.get(_SESSION, None)):
        return (yield)


def _stop_of(session: "Session | None", error: BaseException | None) -> Stopped | None:
    """The session's own counts even if the test has caught it."""
    stopped = None
    if session:
        stopped, session.stopped = session.stopped, None
        try:
            session.heap.check(())
        except KernelFault as fault:
            return fault
    if isinstance(error, KernelFault) or (isinstance(error, Stopped) and not stopped):
        return error
    return stopped or (beyond_simulation(error) if isinstance(error, Exception) else None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    error = call.excinfo.value if call.excinfo else None
    if (stopped := _stop_of(item.stash.get(_SESSION, None), error)) is None:
        return report
    item.stash[_WAS_STOPPED] = True
    # An xfail is about what a GPU shows.
    vars(report).pop("wasxfail", None)
    if isinstance(stopped, KernelFault):
        if _SESSION in item.stash:
            coverage().fault(str(stopped))
        report.outcome, report.longrepr = "failed", _failure(item, stopped)
        return report
    reason = stopped.detail if isinstance(stopped, TooMuchWork) else str(stopped)
    coverage().skip(reason)
    report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {reason}")
    return report


def _failure(item: pytest.Item, fault: KernelFault) -> Any:
    """As pytest shows any error, without the simulator's own frames."""
    if fault.__traceback__ is None:
        return str(fault)
    info = pytest.ExceptionInfo.from_exception(fault)
    own = info.traceback.cut(path=item.path).filter(lambda entry: not _is_plumbing(entry.frame.f_globals))
    if not own:
        return str(fault)
    info.traceback = own
    return info.getrepr(style="short", tbfilter=False, chain=False)


def _is_plumbing(names: dict[str, Any]) -> bool:
    package = str(names.get("__name__")).partition(".")[0]
    return package in ("opwright", "triton", "torch", "contextlib", "_pytest", "pluggy")
