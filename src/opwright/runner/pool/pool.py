"""A set of workers, each driven by a thread of the parent."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from opwright.core.settings import Limits
from opwright.core.setup import Setup
from opwright.runner.pool.process import LocalWorker
from opwright.runner.pool.worker import Worker, WorkerFactory

#: A job may return more jobs. They are done before any new one is taken, which keeps the queue short.
Job = Callable[[Worker], "Iterable[Job] | None"]


class WorkerPool:
    def __init__(self, setup: Setup, limits: Limits, make_worker: WorkerFactory = LocalWorker) -> None:
        self.workers = [make_worker(setup, limits.bytes(), slot) for slot in range(limits.jobs)]

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.close()

    def reduce_to(self, limits: Limits) -> None:
        """Keep only as many workers as these limits have, each with its larger share of the memory."""
        if limits.jobs < len(self.workers):
            for worker in self.workers[limits.jobs :]:
                worker.close()
            self.workers = self.workers[: limits.jobs]
            for worker in self.workers:
                worker.memory = limits.bytes()

    def work(self, jobs: Iterable[Job]) -> None:
        """Do all jobs. The first error, or Ctrl-C, stops every worker and is raised here."""
        fresh, follow_ups = iter(jobs), deque[Job]()
        changed = threading.Condition()
        errors: list[BaseException] = []
        busy = 0

        def take() -> Job | None:
            nonlocal busy
            with changed:
                while not errors:
                    job = follow_ups.popleft() if follow_ups else next(fresh, None)
                    if job is not None or not busy:
                        busy += job is not None
                        return job
                    changed.wait()
                return None

        def stop(error: BaseException) -> None:
            with changed:
                errors.append(error)
                changed.notify_all()
            for worker in self.workers:
                worker.interrupt()

        def drive(worker: Worker) -> None:
            nonlocal busy
            try:
                while (job := take()) is not None:
                    more = list(job(worker) or ())
                    with changed:
                        follow_ups.extend(more)
                        busy -= 1
                        changed.notify_all()
            except BaseException as error:
                stop(error)

        threads = [threading.Thread(target=drive, args=(worker,), daemon=True) for worker in self.workers]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException as error:
            stop(error)
            for thread in threads:
                if thread.is_alive():
                    thread.join(10)
        if errors:
            raise errors[0]
