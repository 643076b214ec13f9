"""Batch sizes, memory, threads and forks."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import reference

import qloom
from qloom.circuits import Circuit, Operation, Weight, pixel_tree, ring_tree
from qloom.engine.backends.cpu.thread_pool import ThreadPool

CIRCUIT = ring_tree(8, 4)
RNG = np.random.default_rng(0)
INPUTS, WEIGHTS = RNG.uniform(0, np.pi, (7, 8)), RNG.normal(size=60)
LABELS = RNG.integers(4, size=7)


def compute_gradient(n_samples=2_000, threads=2):
    indices = np.arange(n_samples) % 7
    program = qloom.compile(CIRCUIT, threads=threads)
    return program.loss_and_grad(INPUTS[indices], LABELS[indices], WEIGHTS)[1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_samples", [1, 7, 15, 17, 100_000])
def test_backend_handles_any_batch_size(n_samples, dtype):
    indices, tolerance = np.arange(n_samples) % 7, {"float32": 1e-5, "float64": 1e-10}[dtype]
    program, exact = qloom.compile(CIRCUIT, dtype, threads=2), qloom.compile(CIRCUIT, "float64")
    expected = reference.probabilities(CIRCUIT, INPUTS, WEIGHTS)
    actual = program.probabilities(INPUTS[indices], WEIGHTS)
    np.testing.assert_allclose(actual, expected[indices], atol=tolerance)
    singles = [exact.loss_and_grad(INPUTS[[i]], LABELS[[i]], WEIGHTS)[1] for i in range(7)]
    loss, gradient = program.loss_and_grad(INPUTS[indices], LABELS[indices], WEIGHTS)
    assert loss == pytest.approx(-np.log(expected[indices, LABELS[indices]]).mean(), abs=tolerance)
    mean = np.bincount(indices, minlength=7) @ singles / n_samples
    np.testing.assert_allclose(gradient, mean, atol=tolerance)


def test_backend_memory_is_independent_of_batch_size():
    program = qloom.compile(CIRCUIT, threads=2)

    def measure_peak_bytes(n_samples):
        X, y = np.ones((n_samples, 8)), np.zeros(n_samples, int)
        tracemalloc.start()
        program.loss_and_grad(X, y, WEIGHTS)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(20_000)
    assert measure_peak_bytes(400_000) < 1.1 * measure_peak_bytes(20_000)


@pytest.mark.parametrize("circuit", [CIRCUIT, pixel_tree(4, 4)], ids=["gates", "dense"])
def test_backend_is_thread_safe(circuit):
    program = qloom.compile(circuit, threads=2)
    X, y = RNG.random((900, circuit.n_inputs)), RNG.integers(4, size=900)
    weights = RNG.normal(size=(40, circuit.n_weights))
    expected = [program.loss_and_grad(X, y, w)[1] for w in weights]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda w: program.loss_and_grad(X, y, w)[1], weights))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_thread_pool_works_after_fork():
    expected = compute_gradient()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(compute_gradient).get(timeout=300), expected)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_keyboard_interrupt_cancels_long_task(monkeypatch):
    gates = [Operation("crx", (q % 16, (q + 1) % 16), Weight(0)) for q in range(320)]
    program, X = qloom.compile(Circuit(16, gates, [0]), threads=2), np.zeros((8192, 0))
    expected = program.loss_and_grad(X[:1], [0], [0.3])
    run, has_stopped = ThreadPool.run, threading.Event()

    def interrupt_and_run(*arguments):
        main_thread = threading.main_thread().ident
        threading.Timer(0.05, signal.pthread_kill, [main_thread, signal.SIGINT]).start()
        run(*arguments)
        has_stopped.set()

    with monkeypatch.context() as patch:
        patch.setattr(ThreadPool, "run", interrupt_and_run)
        with pytest.raises(KeyboardInterrupt):
            program.loss_and_grad(X, np.zeros(len(X), int), [0.3])
    # The whole task would take about a minute.
    assert has_stopped.wait(timeout=10)
    np.testing.assert_equal(program.loss_and_grad(X[:1], [0], [0.3]), expected)


def test_program_survives_pickling():
    program = qloom.compile(CIRCUIT, "float64", method="contraction")
    copy = pickle.loads(pickle.dumps(program))
    assert (copy.method, copy.dtype) == ("contraction", "float64")
    actual, expected = (program.probabilities(INPUTS, WEIGHTS) for program in (copy, program))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.accuracy
def test_kernels_match_reference_without_vector_extensions(tmp_path):
    """Compiles them all again, for a processor with no vector extension beyond its baseline."""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    names = ("engine/test_program.py", "engine/test_loss.py", "nn/networks")
    tests = [Path(__file__).parents[3] / name for name in names]
    subprocess.run([sys.executable, "-m", "pytest", *tests], env=os.environ | settings, check=True)
