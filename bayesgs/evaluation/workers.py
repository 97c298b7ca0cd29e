"""Run a study's tasks here, on more cores or on an executor. A worker gets the study once."""

import multiprocessing
import queue
import sys
import tempfile
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle
import loky

from bayesgs.evaluation.folds import Outcome, Study, Task

_FORKS = sys.platform == "linux"  # as PyMC does; a fresh process spends seconds on imports
_WORTH_PROCESSES = 1.0 if _FORKS else 8.0  # seconds of work left
_ATTEMPTS = 3
_QUEUED_PER_WORKER = 3
_USUAL_WORKERS = 16
_studies: dict[str, Study] = {}


def _work(token: str, source: Any, task: Task) -> Outcome | None:
    """Run a task in a worker, or return None if it lacks the study and cannot read the file."""
    study = _studies.get(token)
    if study is None:
        if isinstance(source, Path) and not source.exists():
            return None
        study = cloudpickle.loads(source.read_bytes() if isinstance(source, Path) else source)
        _studies.clear()
        _studies[token] = study
    return study.run(task)


class _Processes:
    """This machine's other cores. A pool that has lost a worker is replaced."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("fork") if _FORKS else None
        self._pool = loky.ProcessPoolExecutor(self._count, context=context)

    def submit(self, *call: Any) -> Any:
        try:
            return self._pool.submit(*call)
        except BrokenExecutor:
            self._start()
            return self._pool.submit(*call)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)


class _Remote:
    """The tasks that an executor has. One whose worker is lost is given out again."""

    def __init__(self, executor: Any, study: Study, waiting: deque[Task], stack: ExitStack) -> None:
        self._executor, self._waiting, self._token = executor, waiting, uuid.uuid4().hex
        self._bytes, self._finished = cloudpickle.dumps(study), queue.Queue[Any]()
        self._attempts, self._lacking = Counter[Task](), set[Task]()
        self.running: dict[Any, Task] = {}
        self._source: Any = None
        if not hasattr(executor, "scatter"):
            self._source = Path(stack.enter_context(tempfile.TemporaryDirectory()), "study")
            self._source.write_bytes(self._bytes)
        stack.callback(_studies.pop, self._token, None)
        stack.callback(lambda: [future.cancel() for future in self.running])

    def fill(self, most: int) -> Iterator[tuple[Task, Outcome]]:
        """Give out tasks, and yield those that the executor refuses."""
        while self._waiting and len(self.running) < most:
            task = self._waiting.popleft()
            try:
                future = self._submit(self._executor, task)
            except Exception as error:
                yield task, Outcome(None, 0.0, f"The executor refused it: {error!r}")
            else:
                self.running[future] = task
                future.add_done_callback(self._finished.put)

    def _submit(self, executor: Any, task: Task) -> Any:
        if not hasattr(executor, "scatter"):
            source = self._bytes if task in self._lacking else self._source
            return executor.submit(_work, self._token, source, task)
        if self._source is None or self._source.status != "finished":  # all its holders were lost
            self._source = executor.scatter([self._bytes], broadcast=True, hash=False)[0]
        return executor.submit(_work, self._token, self._source, task, pure=False)

    def collect(self, wait: bool) -> Iterator[tuple[Task, Outcome]]:
        while self.running and (wait or not self._finished.empty()):
            future, wait = self._finished.get(), False
            task = self.running.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                self._attempts[task] += 1
                lost = Outcome(None, 0.0, f"Its worker was lost: {error!r}")
                outcome = lost if self._attempts[task] >= _ATTEMPTS else None
            else:
                self._lacking.add(task)
            if outcome is None:
                self._waiting.appendleft(task)
            else:
                yield task, outcome


def run_tasks(
    study: Study, tasks: Sequence[Task], executor: Any, cores: int
) -> Iterator[tuple[Task, Outcome]]:
    """Yield each task's outcome as it finishes."""
    waiting = deque(tasks)
    with ExitStack() as stack:
        if executor is None:
            yield from _run_here(study, waiting, cores, stack)
        elif waiting:
            remote = _Remote(executor, study, waiting, stack)
            is_dask = hasattr(executor, "scatter")
            workers = (
                sum(executor.nthreads().values())
                if is_dask
                else getattr(executor, "_max_workers", 0)
            )
            while waiting or remote.running:
                yield from remote.fill(_QUEUED_PER_WORKER * (workers or _USUAL_WORKERS))
                yield from remote.collect(wait=True)


def _run_here(
    study: Study, waiting: deque[Task], cores: int, stack: ExitStack
) -> Iterator[tuple[Task, Outcome]]:
    """Work in this process, and take on others once the study proves long enough for them."""
    remote, start, done = None, time.perf_counter(), 0
    while waiting or (remote and remote.running):
        if remote is not None:
            depth = _QUEUED_PER_WORKER if len(waiting) > 2 * _QUEUED_PER_WORKER * cores else 1
            yield from remote.fill(depth * (cores - 1))
        if waiting:
            task = waiting.popleft()
            yield task, study.run(task)
            done += 1
            if done == 1:  # the first fold also prepares what the others share, so it is no guide
                start = time.perf_counter()
        left = len(waiting) * (time.perf_counter() - start) / max(done - 1, 1)
        if remote is not None:
            yield from remote.collect(wait=not waiting)
        elif cores > 1 and len(waiting) > 1 and left > _WORTH_PROCESSES:
            processes = _Processes(cores - 1)
            remote = _Remote(processes, study, waiting, stack)
            stack.callback(processes.close)
