"""How the ring-tree's step grows with its width, and how long a new circuit waits for its first."""

import resource
import time
from functools import partial
from statistics import median

import numpy as np

import qloom
from benchmarks.competitor import run_in_fresh_process
from benchmarks.timing import measure_median_seconds

BATCH, WIDTHS, ROUNDS = 256, (8, 64, 256, 1024), 15


def prepare(n_qubits):
    rng, circuit = np.random.default_rng(0), qloom.circuits.ring_tree(n_qubits, 4)
    X, y = rng.uniform(0, np.pi, (BATCH, n_qubits)), rng.integers(4, size=BATCH)
    w = rng.uniform(-np.pi, np.pi, circuit.n_weights)
    return partial(qloom.compile(circuit).loss_and_grad, X, y, w)


def time_first_step(n_qubits):
    start = time.perf_counter()
    step = prepare(n_qubits)
    planned = time.perf_counter()
    step()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return planned - start, time.perf_counter() - start, peak


def time_steps():
    """Interleaved, so that a change in machine load affects every measurement equally."""
    calls = {n_qubits: prepare(n_qubits) for n_qubits in WIDTHS}
    rounds = [
        {n: measure_median_seconds(call, 0.2) for n, call in calls.items()} for _ in range(ROUNDS)
    ]
    return {n_qubits: median(each[n_qubits] for each in rounds) for n_qubits in WIDTHS}


def main():
    print(f"\nwidth: the ring-tree at batch {BATCH}")
    print("  qubits  us a sample  s to plan  s to first gradient  peak MB")
    seconds = run_in_fresh_process(time_steps)
    for n_qubits in WIDTHS:
        row = (
            n_qubits,
            seconds[n_qubits] / BATCH * 1e6,
            *run_in_fresh_process(time_first_step, n_qubits),
        )
        print("  {:6}{:13.2f}{:11.2f}{:21.2f}{:9.0f}".format(*row))
    print(f"  1,024 qubits cost {seconds[1024] / seconds[64]:.1f} times as much as 64 (goal 20)")
