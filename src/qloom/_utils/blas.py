"""The thread count of NumPy's and SciPy's BLAS, which is global to the process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# Scanning the loaded libraries takes milliseconds, so it is done once.
get_thread_pools = cache(ThreadpoolController)

_lock, _active_limits, _original = threading.Lock(), list[int](), ExitStack()


@contextmanager
def limit_blas_threads(threads: int) -> Iterator[None]:
    """Limit the thread count. Of overlapping blocks, in any thread, the lowest limit applies."""
    with _lock:
        _active_limits.append(threads)
        limiter = get_thread_pools().limit(limits=min(_active_limits), user_api="blas")
        if len(_active_limits) == 1:
            _original.enter_context(limiter)
    try:
        yield
    finally:
        with _lock:
            _active_limits.remove(threads)
            if _active_limits:
                get_thread_pools().limit(limits=min(_active_limits), user_api="blas")
            else:
                _original.close()
