import numpy as np
from scipy.optimize import minimize

from qloom.engine.finite_shots import sample
from qloom.models.training.cobyla import FixedSeedGenerator, minimize_cobyla


def follows_scipy(n, seed, budget=80):
    rng = np.random.default_rng(seed)
    matrix, offset, points = rng.normal(size=(2 * n, n)) / n**0.5, rng.normal(size=2 * n), []

    def compute_loss(point):
        points.append(point.copy())
        return np.cos(matrix @ point + offset).sum()

    minimize(compute_loss, np.full(n, 0.5), method="COBYLA", options={"maxiter": budget})
    expected, points = points, []
    minimize_cobyla(compute_loss, np.full(n, 0.5), budget)
    return len(points) == len(expected) and np.allclose(points, expected, atol=1e-5)


def test_cobyla_evaluates_same_points_as_scipy():
    # When two points are equally far from the best, rounding decides which is replaced.
    assert sum(follows_scipy(12, seed, budget=120) for seed in range(6)) >= 4


def test_cobyla_stops_on_constant_loss():
    calls = []
    best = minimize_cobyla(lambda point: calls.append(point) or 1.0, np.ones(3), 10_000)
    assert best.tolist() == [1, 1, 1]
    assert len(calls) < 100


def test_fixed_seed_counts_are_continuous_and_multinomial():
    probabilities, shots = np.array([[0.1, 0.6, 0.3], [0.1001, 0.5999, 0.3]]), 400
    generators = [FixedSeedGenerator(np.random.PCG64(seed)) for seed in range(200)]
    first, again = np.array(
        [[sample(probabilities, shots, rng) for rng in generators] for _ in range(2)]
    )
    np.testing.assert_array_equal(first, again)
    assert np.abs(first[:, 0] - first[:, 1]).max() <= 2.5 / shots
    std = np.sqrt(probabilities[0] * (1 - probabilities[0]) / shots)
    assert (np.abs(first[:, 0].mean(axis=0) - probabilities[0]) < 4 * std / 200**0.5).all()
    np.testing.assert_allclose(first[:, 0].std(axis=0), std, rtol=4 / 400**0.5)
