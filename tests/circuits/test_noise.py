"""Validation of `Noise`, and readout error correction."""

import json

import noise_reference
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import qloom
from qloom.circuits.noise import GateError, Noise


@pytest.mark.parametrize(
    "options",
    [
        {"one_qubit": -0.1},
        {"one_qubit": "0.1"},
        {"two_qubit": 1.5},
        {"two_qubit": float("nan")},
        {"readout": [0.1, 0.2, 0.3]},
        {"readout": [(0.1, 0.2), (0.1,)]},
        {"readout": []},
        {"readout": (0.1, None)},
    ],
)
def test_noise_rejects_invalid_rate(options):
    with pytest.raises(qloom.InputError, match=next(iter(options))):
        Noise(**options)


def test_parse_reads_three_rates():
    assert Noise.parse("1e-3, 0.01,.02") == Noise(0.001, 0.01, (0.02, 0.02))
    with pytest.raises(qloom.InputError, match="three error rates"):
        Noise.parse("0.01")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.floats(0, 0.4)] * 2), min_size=1, max_size=5))
def test_correct_readout_inverts_readout_error(pairs):
    noise = Noise(readout=pairs)
    true = np.random.default_rng(0).dirichlet(np.ones(2 ** len(pairs)), 3)
    counts = 1000 * noise_reference.apply_readout_error(true, noise)
    np.testing.assert_allclose(noise.correct_readout(counts), true, atol=1e-9)


def test_correct_readout_projects_onto_simplex():
    noise, measured = Noise(readout=[(0.1, 0.3), (0.2, 0.05)]), np.array([[0.7, 0.0, 0.05, 0.25]])
    inverse = (measured @ np.linalg.inv(noise_reference.apply_readout_error(np.eye(4), noise)))[0]
    assert inverse.min() < 0
    constraints = {
        "bounds": [(0, 1)] * 4,
        "constraints": {"type": "eq", "fun": lambda p: p.sum() - 1},
    }
    nearest = minimize(
        lambda p: np.square(p - inverse).sum(), measured[0], tol=1e-12, **constraints
    ).x
    np.testing.assert_allclose(noise.correct_readout(measured)[0], nearest, atol=1e-6)


@pytest.mark.parametrize(
    ("readout", "outcomes", "message"),
    [(0.5, [[1, 0]], "singular"), (0.1, [[1, 0, 0]], "shape"), (0.1, [[0, 0]], "count")],
)
def test_correct_readout_rejects_invalid_input(readout, outcomes, message):
    with pytest.raises(qloom.InputError, match=message):
        Noise(readout=readout).correct_readout(outcomes)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (GateError("x", (0,), 1.5), "depolarizing"),
        (GateError("x", 0), "sequences"),
        (GateError("x", (0,), duration=1), "t1 and a t2"),
        (GateError("x", (0,), 0, 1, (1,), (3,)), "t1 and a t2"),
        (GateError("x", (0,), 0, -1, (1,), (1,)), "duration"),
        (GateError("h", (1,)), "twice"),
    ],
)
def test_noise_rejects_invalid_gate_error(error, message):
    with pytest.raises(qloom.InputError, match=message):
        Noise(gate_errors=[GateError("h", (1,), 0.1), error])


def test_noise_round_trips_through_json():
    noise = Noise(0.1, gate_errors=[GateError("cz", (0, 1), 0.01, 1, (50, 60), (70, 40))])
    restored = Noise(**json.loads(json.dumps(vars(noise))))
    assert restored == noise != Noise(0.1)
    assert hash(restored) == hash(noise)
    assert list(vars(Noise(0.1))) == ["one_qubit", "two_qubit", "readout"]
