"""Trajectory estimates, compared with the exact density matrix."""

import logging

import numpy as np
import pytest
import reference
from noise_reference import sample_noise

import qloom
from qloom import Circuit, Input, Noise, Operation, Weight
from qloom.circuits import ring_tree
from qloom.circuits.noise import GateError
from qloom.engine import sample_trajectories
from qloom.engine.backends import trajectories
from qloom.errors import QloomWarning


@pytest.mark.parametrize(("seed", "n_loaded"), [(0, 0), (1, 3)])
def test_estimate_is_within_its_standard_error(seed, n_loaded):
    rng = np.random.default_rng(seed)
    circuit = reference.random_circuit(rng, 4, 10, amplitudes=n_loaded)
    noise = sample_noise(circuit, rng, 0.02, 0.01)
    X, w = rng.normal(size=(60, circuit.n_inputs)), rng.normal(size=circuit.n_weights)
    exact = qloom.compile(circuit, "float64", noise=noise).probabilities(X, w)
    estimate, errors = sample_trajectories(circuit, X, w, noise)
    scores = (estimate - exact) / errors
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 1.2
    assert np.abs(scores.mean(axis=0)).max() < 4 / np.sqrt(len(X))
    assert np.array_equal(sample_trajectories(circuit, X[7:9], w, noise)[0], estimate[7:9])


def test_relaxation_becomes_depolarizing_noise_of_equal_fidelity():
    noise = Noise(gate_errors=[GateError("x", (0,), 0.1, 1.0, (4.0,), (4.0,))])
    circuit = Circuit(1, [Operation("x", 0)])
    estimate, errors = sample_trajectories(circuit, [[]], [], noise, n_trajectories=10_000)
    assert estimate[0, 1] == pytest.approx((1 + 0.9 * np.exp(-0.25)) / 2, abs=4 * errors[0, 1])


def test_loss_and_gradients_approximate_exact_ones():
    rng, circuit, noise = np.random.default_rng(0), ring_tree(4, 4), Noise(0.01, 0.05, 0.02)
    X, y, w = rng.normal(size=(40, 4)), rng.integers(4, size=40), rng.normal(size=circuit.n_weights)
    sampled, exact, ideal = (
        qloom.compile(circuit, method=m, noise=n).loss_and_grad(X, y, w, 4, input_grad=True)
        for m, n in [("trajectories", noise), ("auto", noise), ("auto", None)]
    )
    for actual, expected, noiseless in zip(sampled, exact, ideal, strict=True):
        assert np.linalg.norm(actual - expected) < np.linalg.norm(noiseless - expected) / 8


def test_auto_samples_wide_circuit_with_warning_and_progress(monkeypatch, caplog):
    gates = []
    for layer in range(24):
        gates += [Operation("ry", q, Input(q) + Weight(layer)) for q in range(12)]
        gates += [Operation("cz", (q, q + 1)) for q in range(layer % 2, 11, 2)]
    with pytest.warns(QloomWarning, match="standard error of each probability is at most 0.022"):
        program = qloom.compile(Circuit(12, gates, measure=[5, 6]), noise=Noise(0, 0.01))
    monkeypatch.setattr(trajectories, "_PROGRESS_SECONDS", -1)
    with caplog.at_level(logging.INFO):
        outcomes = program.probabilities(np.ones((1, 12)), np.ones(24))
    assert (program.method, outcomes.sum()) == ("trajectories", pytest.approx(1, abs=1e-4))
    assert "of 1 samples" in caplog.text
