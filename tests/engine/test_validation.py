"""Invalid input raises an error that names its cause."""

import numpy as np
import pytest
import torch

import qloom
from qloom import Circuit, Input, InputError, Operation, Weight
from qloom.circuits import Function, ring_tree

X, Y, W = np.ones((3, 4)), np.array([0, 1, 2]), np.ones(28)


def replace_entry(array, value):
    changed = array.astype(float)
    changed.flat[1] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"X": replace_entry(X, np.nan)}, "X.*NaN"),
        ({"X": replace_entry(X, -np.inf)}, "X.*infinit"),
        ({"w": replace_entry(W, np.nan)}, "w.*NaN"),
        ({"X": X[:, :3]}, r"X.*shape.*4.*\(3, 3\)"),
        ({"X": X[0]}, "X.*shape"),
        ({"w": W[:5]}, "w.*28"),
        ({"y": Y[:2]}, "y.*shape"),
        ({"y": [0, 1, 4]}, "y"),
        ({"y": [0, -1, 2]}, "y"),
        ({"y": [0, 0.5, 2]}, "y"),
        ({"y": [0, 0, 0], "n_classes": 1}, "at least 2"),
        ({"n_classes": 5}, "n_classes.*got 5"),
        ({"beta": 0}, "beta"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight"),
        ({"outcome_classes": [0, 1, 2]}, "outcome_classes"),
    ],
)
def test_loss_and_grad_rejects_invalid_arguments(changes, cause):
    with pytest.raises(InputError, match=cause):
        qloom.compile(ring_tree(4, 4)).loss_and_grad(**{"X": X, "y": Y, "w": W} | changes)


def test_program_rejects_undefined_angle():
    circuit = Circuit(1, [Operation("ry", 0, Function("acos", (Input(0),)))])
    with pytest.raises(InputError, match="undefined"):
        qloom.compile(circuit).probabilities([[2.0]], [])


@pytest.mark.parametrize("n_qubits", [36, 200])
def test_compile_rejects_oversized_circuit_with_estimate(n_qubits):
    rng = np.random.default_rng(0)
    layers = [rng.permutation(n_qubits).reshape(-1, 2) for _ in range(24)]
    gates = [Operation("rxx", pair, Weight(0)) for layer in layers for pair in layer]
    with pytest.raises(qloom.TooCostlyError, match=r"needs about [\d.e+E]+ GB"):
        qloom.compile(Circuit(n_qubits, gates, measure=[0]))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_compile_rejects_unavailable_gpu():
    with pytest.raises(InputError, match="GPU"):
        qloom.compile(ring_tree(), device="cuda")
