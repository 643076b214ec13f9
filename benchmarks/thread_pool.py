"""python -m benchmarks.thread_pool: the engine's spin-wait pool against a `ThreadPoolExecutor`.

Both run the same kernels on the same shards of a batch, and the caller runs one shard itself.
"""

from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_ssize_t, c_void_p
from functools import partial
from unittest.mock import patch

import numpy as np

import qloom
from benchmarks.timing import measure_median_seconds
from qloom.engine.backends.cpu.thread_pool import ThreadPool

# The qubit count of a ring-tree, and the batch size.
WORKLOADS = [(8, 64), (8, 256), (8, 1200), (16, 256), (64, 256)]
CALLBACK = CFUNCTYPE(c_void_p, c_ssize_t, c_ssize_t)


def run_on_executor(executor, function, record, n_shards, threads, owner):
    # ctypes releases the GIL during the call.
    run_shard = partial(CALLBACK(function), record.ctypes.data)
    futures = [executor.submit(run_shard, index) for index in range(1, n_shards)]
    run_shard(0)
    for future in futures:
        future.result()


def main():
    rng, executor = np.random.default_rng(0), ThreadPoolExecutor()

    def run(pool, *arguments):
        run_on_executor(executor, *arguments)

    print(f"{'Microseconds per step':32}{'1 thread':>10}{'executor':>10}{'spin-wait':>10}")
    for n_qubits, batch_size in WORKLOADS:
        circuit = qloom.circuits.ring_tree(n_qubits, 4)
        X, y = rng.random((batch_size, n_qubits), np.float32), rng.integers(4, size=batch_size)
        arguments = (X, y, rng.normal(size=circuit.n_weights))
        serial, parallel = (
            partial(qloom.compile(circuit, threads=threads).loss_and_grad, *arguments)
            for threads in (1, None)
        )
        parallel()
        seconds = [measure_median_seconds(serial), None, measure_median_seconds(parallel)]
        with patch.object(ThreadPool, "run", run):
            seconds[1] = measure_median_seconds(parallel)
        label = f"{n_qubits} qubits, batch {batch_size}"
        print(f"{label:32}" + "".join(f"{1e6 * value:10.0f}" for value in seconds))


if __name__ == "__main__":
    main()
