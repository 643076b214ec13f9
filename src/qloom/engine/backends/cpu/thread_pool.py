"""The threads that run the serial kernels in parallel."""

import os
import struct
import threading
import time
from functools import cache
from typing import Any

import numba
import numpy as np

from qloom._utils.typing import Array
from qloom.engine.backends.cpu.jit import compile_cached, compile_callback
from qloom.engine.backends.cpu.kernels import Kernel
from qloom.engine.backends.cpu.task_queue import Slot, run_worker, submit_task

_POLL_SECONDS = 5e-5


class ThreadPool:
    """Worker threads that claim the shards of a task from a queue, and spin-wait between tasks.

    The shards are fixed in advance, so a result does not depend on which thread ran which. The
    caller claims shards too, and never waits for a worker to wake. benchmarks/thread_pool.py
    compares this with a `ThreadPoolExecutor`.
    """

    def __init__(self) -> None:
        queue, integer = numba.int64[::1], numba.int64
        self._submit = compile_cached(
            submit_task, numba.none(queue, integer, queue, integer), nogil=False
        )
        self._run_worker = compile_cached(run_worker, numba.boolean(queue, numba.boolean))
        self._queue = np.zeros(Slot.END, np.int64)
        self._empty_queue, self._lock = self._queue.copy(), threading.Lock()
        self._wake_locks: list[threading.Lock] = []
        self._pending_arrays: object = None

    def run(self, function: int, record: Array, n_shards: int, threads: int, owner: object) -> None:
        """Run a task to completion on up to `threads` threads.

        Args:
            function: The address of a function from `compile_callback`.
            record: The function's arguments, as an int64 array.
            n_shards: The number of calls.
            threads: The most threads to wake, counting the caller's.
            owner: Holds the memory that `record` points to.
        """
        threads = min(threads, n_shards)
        if threads == 1 or not self._lock.acquire(blocking=False):
            self._submit(queue := self._empty_queue.copy(), function, record, n_shards)
            self._run_worker(queue, True)
            return
        try:
            if self._pending_arrays is not None:
                self._finish_task()
            # After Ctrl-C the workers keep running, so their arrays must outlive this call.
            self._pending_arrays = (owner, record)
            self._submit(self._queue, function, record, n_shards)
            self._wake_workers(threads - 1)
            self._finish_task()
        finally:
            self._lock.release()

    def _finish_task(self) -> None:
        while not self._run_worker(self._queue, True):
            time.sleep(_POLL_SECONDS)
        self._pending_arrays = None

    def _wake_workers(self, count: int) -> None:
        while len(self._wake_locks) < count:
            self._wake_locks.append(lock := threading.Lock())
            threading.Thread(target=self._serve, args=[lock], name="qloom", daemon=True).start()
        for lock in self._wake_locks[:count]:
            if lock.locked():
                lock.release()

    def _serve(self, wake_lock: threading.Lock) -> None:
        while wake_lock.acquire():
            self._run_worker(self._queue, False)


get_thread_pool = cache(ThreadPool)


class BoundTask:
    """A kernel and its record, a `NamedTuple` of integers, floats and arrays, to run repeatedly."""

    def __init__(self, kernel: Kernel, record: tuple[Any, ...], n_shards: int) -> None:
        fields = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in record]
        layout = "".join("d" if isinstance(value, float) else "q" for value in fields)
        packed = np.frombuffer(bytearray(struct.pack(layout, *fields)), np.int64)
        self._task, self._record = (compile_callback(kernel).address, packed, n_shards), record

    def run(self, threads: int) -> None:
        get_thread_pool().run(*self._task, threads, self._record)


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=get_thread_pool.cache_clear)
