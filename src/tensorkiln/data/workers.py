"""Worker processes that run one job over a series of tasks, and return the results in order.

Tasks and results both travel in shared memory. The pipes carry single bytes, so a write to one never
blocks and a dying process never leaves half a message.
"""

import contextlib
import gc
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

import numpy as np

from tensorkiln.data.slots import Slot

# Old scripts rely on closures and lack `__main__` guards, so they need fork; it is safe only on Linux.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_TASKS_AHEAD = 2  # For each worker.
_MAX_LOANS = 2  # For each worker. A consumer that keeps more batches than this gets copies.
SLOTS_PER_WORKER = _TASKS_AHEAD + _MAX_LOANS
_POLL_SECONDS = 0.25
_GRACE_SECONDS = 2.0
_STOP, _RESULT, _FAILURE, _EXHAUSTED = b"\xff", b"r", b"f", b"e"


class WorkerError(RuntimeError):
    """A worker raised an exception, died or ran out of time."""


class ExhaustedError(Exception):
    """Raised by a job to say that its worker has no more results."""


class Job(Protocol):
    """What each worker does. Unless workers are forked, it must be picklable."""

    def start(self, index: int, seed: int) -> None:
        """Prepare worker number `index`, whose `random` and `numpy.random` were given `seed`."""

    def __call__(self, task: Any) -> object:
        """Return the result of one task."""


class WorkerPool(Iterator[Any]):
    """Iterates over `job(task)` for each of `tasks`, computed ahead in `count` processes.

    Workers take tasks in turn and worker `i` is seeded with `seed + i`, so a run can be repeated.
    They end when the results do, at the first error, and when the pool is closed or dropped.
    """

    def __init__(self, job: Job, tasks: Iterable[object], count: int, seed: int, timeout: float = 0) -> None:
        if os.name != "posix":
            raise NotImplementedError("loader workers need Linux or macOS; use num_workers=0")
        self._tasks = iter(tasks)
        self._timeout = timeout
        self._workers: list[_Worker] = []
        self._turns: deque[_Worker] = deque()
        self._task_error: Exception | None = None
        self._failed = False
        self._stop = weakref.finalize(self, _stop_all, self._workers, os.getpid())
        try:
            for index in range(count):
                with _interrupts_deferred():
                    self._workers.append(_Worker(job, index, (seed + index) % 2**32))
            for worker in self._workers * _TASKS_AHEAD:
                self._submit_next(worker)
        except BaseException:
            self.close()
            raise

    def __next__(self) -> Any:
        if self._failed:
            raise WorkerError("the loader's workers were stopped by an earlier error; iterate over it anew")
        try:
            while self._turns:
                worker = self._turns.popleft()
                self._wait_for(worker)
                with contextlib.suppress(ExhaustedError):
                    result = worker.receive()
                    self._submit_next(worker)
                    return result
            if self._task_error is not None:
                raise self._task_error
        except BaseException:
            self._failed = True
            self.close()
            raise
        self.close()
        raise StopIteration

    def close(self) -> None:
        """End the workers and free their memory. Results already returned stay valid."""
        self._turns.clear()
        self._stop()

    def _submit_next(self, worker: "_Worker") -> None:
        try:
            task = next(self._tasks)
        except StopIteration:
            self._tasks = iter(())
        except Exception as error:
            # The results of earlier tasks come first, as they would without workers.
            self._tasks, self._task_error = iter(()), error
        else:
            worker.submit(task)
            self._turns.append(worker)

    def _wait_for(self, worker: "_Worker") -> None:
        deadline = time.monotonic() + (self._timeout or float("inf"))
        # Other processes can inherit a worker's pipe, so its death need not close that: ask as well.
        while not wait([worker.pipe], min(_POLL_SECONDS, max(deadline - time.monotonic(), 0))):
            for other in self._workers:
                if not other.process.is_alive():
                    raise other.death()
            if time.monotonic() >= deadline:
                raise WorkerError(f"timeout: loader worker {worker.index} gave no batch in {self._timeout} s")


class _Worker:
    """The parent's handle on one process."""

    def __init__(self, job: Job, index: int, seed: int) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.index = index
        self.slots = [Slot() for _ in range(SLOTS_PER_WORKER)]
        self.busy: deque[Slot] = deque()
        self.pipe, far_end = context.Pipe()
        with far_end:
            arguments = (job, index, seed, far_end, self.slots, os.getpid())
            self.process = context.Process(target=_serve, args=arguments, daemon=True)
            self.process.start()

    def submit(self, task: object) -> None:
        slot = next(slot for slot in self.slots if slot not in self.busy and not slot.on_loan)
        slot.put(task)
        self.busy.append(slot)
        self.send(bytes([self.slots.index(slot)]))

    def send(self, message: bytes) -> None:
        # A death is reported when a result is due, which keeps the results sent before it.
        with contextlib.suppress(OSError):
            self.pipe.send_bytes(message)

    def receive(self) -> Any:
        try:
            status = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise self.death() from None
        slot = self.busy.popleft()
        if status == _EXHAUSTED:
            raise ExhaustedError
        if status == _FAILURE:
            name, trace = slot.copy()
            raise WorkerError(f"Caught {name} in loader worker {self.index}:\n{trace}")
        return slot.borrow() if sum(other.on_loan for other in self.slots) < _MAX_LOANS else slot.copy()

    def death(self) -> WorkerError:
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode
        if code is None or code >= 0:
            cause = f"exit code {code}"
        else:
            hint = "; the machine may be out of memory" if -code == signal.SIGKILL else ""
            cause = f"signal {-code}, {signal.strsignal(-code)}{hint}"
        return WorkerError(
            f"loader worker {self.index} (pid {self.process.pid}) exited unexpectedly: {cause}"
        )


def _stop_all(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # A forked copy of the pool was dropped.
        return
    with _interrupts_deferred():
        for worker in workers:
            if worker.busy:
                worker.process.kill()
            else:
                worker.send(_STOP)  # Leaving by itself, it flushes what it printed.
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
            worker.process.kill()
            worker.process.join()
            worker.pipe.close()
            for slot in worker.slots:
                slot.close()
        workers.clear()


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


# What follows runs in the workers.


def _serve(job: Job, index: int, seed: int, pipe: Connection, slots: list[Slot], parent: int) -> None:
    _detach_from(parent)
    started = False
    with contextlib.suppress(EOFError, OSError):  # The parent has gone.
        while (message := pipe.recv_bytes()) != _STOP:
            slot = slots[message[0]]
            try:
                if not started:
                    _use_one_thread()
                    random.seed(seed)
                    np.random.seed(seed)
                    job.start(index, seed)
                    started = True
                slot.put(job(slot.copy()))
                status = _RESULT
            except ExhaustedError:
                status = _EXHAUSTED
            except BaseException as error:
                # As text, since many exceptions do not survive pickling.
                slot.put((type(error).__name__, traceback.format_exc().rstrip()))
                status = _FAILURE
            pipe.send_bytes(status)


def _detach_from(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and the parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    # Collecting inherited objects would copy their pages and run the parent's finalizers.
    gc.freeze()
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _use_one_thread() -> None:
    from tensorkiln.runtime.threads import set_num_threads

    set_num_threads(1)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    if (cv2 := sys.modules.get("cv2")) is not None:
        # Zero bypasses OpenCV's pool, whose threads did not survive the fork.
        cv2.setNumThreads(0)
