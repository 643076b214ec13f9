"""What the peers share."""

import multiprocessing
import os
from itertools import compress, product

import numpy as np


def get_projector_terms(measure, outcome):
    """(coefficient, "Z0 Z3") terms that sum to the projector on one outcome."""
    signs = [1 - 2 * (outcome >> bit & 1) for bit in range(len(measure))]
    return [
        (
            float(np.prod([*compress(signs, mask)])) / 2 ** len(measure),
            " ".join(f"Z{qubit}" for qubit in compress(measure, mask)),
        )
        for mask in product((0, 1), repeat=len(measure))
    ]


def load_states(sources, X, numpy=np):
    """The normalized amplitudes of the lowest qubits, for each row."""
    padded = numpy.pad(X, [(0, 0), (0, 1)])[:, np.array(sources)]
    return padded / numpy.linalg.norm(padded, axis=1, keepdims=True)


def load_full_states(circuit, X):
    states = np.zeros((len(X), 2**circuit.n_qubits), complex)
    states[:, : len(circuit.amplitudes)] = load_states(circuit.amplitudes, X)
    return states


def build_parallel_step(start, run, circuit):
    """A step that shares the rows among processes, each of which returns its sums from `run`."""
    n_workers = os.cpu_count()
    pool = multiprocessing.get_context("fork").Pool(n_workers, start, (circuit,))

    def step(X, y, w):
        shards = [(X[i::n_workers], y[i::n_workers], w) for i in range(n_workers)]
        return tuple(sum(parts) / len(X) for parts in zip(*pool.starmap(run, shards), strict=True))

    return step
