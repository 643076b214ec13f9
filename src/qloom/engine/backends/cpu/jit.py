"""Compiles numba functions, and caches the machine code on disk."""

import hashlib
import logging
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from threading import Thread
from types import FunctionType
from typing import Any, cast

import numba
from numba.core import event

from qloom.engine import loss
from qloom.engine.backends.cpu import tile_loop
from qloom.engine.backends.cpu.kernels import Kernel
from qloom.engine.codegen import opcodes

_logger = logging.getLogger(__name__)
_background_jobs: dict[str, Thread] = {}


def list_kernel_sources(function: Kernel) -> list[Path]:
    """Return the files that the machine code of `function` may depend on."""
    directory, own_file = Path(__file__).parent, Path(function.__code__.co_filename)
    files = {*directory.rglob("*.py"), *own_file.parent.glob("*.py")}
    files -= {directory / "backend.py", directory / "thread_pool.py"}
    return sorted({*files, Path(opcodes.__file__), Path(loss.__file__)})


def _rename_by_sources(function: Kernel, signature: Any) -> Kernel:
    """Return a copy of `function` whose name, and so whose cache entry, includes a checksum."""
    # numba checks only the function's own file, so the cache entry's name covers the others.
    # It covers the signature too, or processes that compile two would race for one index file.
    sources = b"".join(path.read_bytes() for path in list_kernel_sources(function))
    digest = hashlib.sha256(sources + str(signature).encode()).hexdigest()
    function = FunctionType(function.__code__, function.__globals__)
    function.__qualname__ += f"_{digest[:12]}"
    return function


def compile_cached(function: Kernel, signature: Any, *, nogil: bool = True) -> Kernel:
    """Compile `function` for `signature`, or load it from numba's cache."""
    function = _rename_by_sources(function, signature)
    options = {"nogil": nogil, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    try:
        dispatcher.enable_caching()
        dispatcher.compile(signature)
    except (OSError, RuntimeError) as error:
        _logger.info("The compiled kernels cannot be cached: %s", error)
        # numba keeps the machine code if it fails only in saving it, as on a full disk.
        if not dispatcher.signatures:
            dispatcher = numba.njit(signature, **options)(function)
    dispatcher.disable_compile()
    return cast(Kernel, dispatcher)


@cache
def compile_callback(function: Kernel) -> Any:
    """Compile `function(record_address, shard_index)` to a C function for the thread pool."""
    signature = numba.none(numba.intp, numba.intp)
    function = _rename_by_sources(function, signature)
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "_nrt": False}
    try:
        return numba.cfunc(signature, cache=True, **options)(function)
    except (OSError, RuntimeError) as error:
        _logger.info("The compiled kernels cannot be cached: %s", error)
        return numba.cfunc(signature, **options)(function)


class _CacheMissListener(event.Listener):  # type: ignore[misc]
    def __init__(self, dtype: str, use_second_core: bool) -> None:
        self._dtype, self._use_second_core = dtype, use_second_core

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__code__ is tile_loop.write_task.__code__:
            _logger.info("Compiling the %s kernels, once for this machine.", self._dtype)
            if self._use_second_core and not _background_jobs and not hasattr(sys, "frozen"):
                _compile_in_background("float64" if self._dtype == "float32" else "float32")

    def on_end(self, _: Any) -> None:
        pass


def _compile_in_background(dtype: str) -> None:
    """Fill the cache from a second process: training uses one dtype, and prediction the other."""
    script = f"import {__name__} as jit; jit.compile_machine({dtype!r}, False)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-c", script]
    run = partial(subprocess.run, command, env=environment, capture_output=True)
    _background_jobs[dtype] = Thread(target=run, daemon=True)
    _background_jobs[dtype].start()


@cache
def compile_machine(dtype: str, use_second_core: bool) -> tuple[Kernel, int]:
    """Return `write_task`, and the address of the function that runs a shard of that task."""
    if dtype in _background_jobs:
        _background_jobs[dtype].join()
    with event.install_listener("numba:compile", _CacheMissListener(dtype, use_second_core)):
        write_task = compile_cached(
            tile_loop.write_task, tile_loop.get_write_signature(dtype), nogil=False
        )
    return write_task, compile_callback(getattr(tile_loop, f"run_{dtype}_shard")).address
