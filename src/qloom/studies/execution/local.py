"""Execution of jobs on this machine."""

import os
import shutil
import signal
import tempfile
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import joblib
import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

from qloom.data import Dataset
from qloom.errors import ParameterRef, QloomError
from qloom.studies.execution.jobs import Job, JobOutput, run_job
from qloom.studies.execution.trial_result import TrialResult

WORKER_DIED = QloomError(
    "The worker process died on each attempt. If memory ran out, use less data or reduce ",
    ParameterRef("jobs"),
    ".",
)
_MAX_ATTEMPTS = 2
# By default each library in each worker would start a thread for every core.
_WORKER_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Importing PyTorch alone exceeds loky's default of 300 MB, and a restart repeats every import.
_WORKER_ENV["LOKY_MAX_MEMORY_LEAK_SIZE"] = "2e9"


def run_locally(
    queue: deque[Job], datasets: Mapping[str, Dataset], n_workers: int | None
) -> Generator[tuple[Job, JobOutput]]:
    """Yield each job with its output until `queue` is empty. The caller may add jobs meanwhile."""
    if (n_workers := n_workers or cpu_count()) > 1:
        yield from run_in_processes(queue, datasets, n_workers)
    while queue:
        job = queue.popleft()
        yield job, run_job(job, datasets[job.trial.split.data])


def run_in_processes(
    queue: deque[Job], datasets: Mapping[str, Dataset], n_workers: int
) -> Generator[tuple[Job, JobOutput]]:
    with tempfile.TemporaryDirectory(prefix="qloom-") as directory, ExitStack() as stack:
        # loky restarts a worker whose memory has grown, between jobs. No trial is lost.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "A worker was restarted")
        for checksum in {job.trial.split.data for job in queue}:
            joblib.dump(datasets[checksum], Path(directory, checksum))
        workers = [stack.enter_context(closing(_Worker(directory))) for _ in range(n_workers)]
        crash_counts: Counter[tuple[str, bool]] = Counter()
        while True:
            # A prefetched job hides the round trip. The last jobs go to whichever worker is idle.
            for n_pending in (0, 1):
                for worker in workers:
                    if len(worker.pending) == n_pending and len(queue) > n_pending * n_workers:
                        worker.submit(queue.popleft())
            if not (running := {w.pending[0][1]: w for w in workers if w.pending}):
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, _ = running[future].pending.popleft()
                if not isinstance(error := future.exception(), BrokenProcessPool):
                    yield job, TrialResult.from_exception(error) if error else future.result()
                    continue
                queue.extendleft(prefetched for prefetched, _ in running[future].pending)
                running[future].close()
                crash_counts[job_id := (job.trial.key, job.is_encoder_only)] += 1
                if crash_counts[job_id] < _MAX_ATTEMPTS:
                    queue.appendleft(job)
                else:
                    result = TrialResult.from_exception(WORKER_DIED)
                    yield job, replace(result, traceback=str(error))


class _Worker:
    """One process, started on demand, in its own pool.

    A pool breaks as a whole when any of its processes dies. With one process in each pool, a crash
    affects only the running trial, and identifies it.
    """

    def __init__(self, directory: str) -> None:
        self.pending: deque[tuple[Job, Future[JobOutput]]] = deque()
        self._directory = directory
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, job: Job) -> None:
        self._pool = self._pool or ProcessPoolExecutor(
            1, initializer=_init_worker, initargs=(os.getpid(), self._directory), env=_WORKER_ENV
        )
        try:
            future = self._pool.submit(_run_in_worker, job, self._directory)
        except BrokenProcessPool as error:
            (future := Future()).set_exception(error)
        self.pending.append((job, future))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self.pending.clear()
        self._pool = None


def _init_worker(parent_pid: int, directory: str) -> None:
    """Leave SIGINT to the parent process, and exit if that process is killed."""

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()


def _run_in_worker(job: Job, directory: str) -> JobOutput:
    return run_job(job, _load_dataset(Path(directory, job.trial.split.data), mmap_mode="r"))


# All workers map one copy of the arrays.
_load_dataset = lru_cache(maxsize=4)(joblib.load)
