"""The readout that gives every class equally many outcomes."""

import numpy as np
import pytest

import qloom
from qloom.models.readouts.base import BalancedOutcomeMap


@pytest.mark.parametrize("n_classes", range(2, 17))
def test_balanced_readout_keeps_labels_under_depolarizing_noise(n_classes):
    readout = BalancedOutcomeMap.modulo(16, n_classes)
    ideal = np.random.default_rng(0).dirichlet(np.ones(16), 200)
    expected, actual = (readout.compute_logits(p).argmax(1) for p in (ideal, 0.2 * ideal + 0.05))
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("are_targets_soft", [False, True])
def test_balanced_readout_penalizes_discarded_outcomes(are_targets_soft):
    rng, readout = np.random.default_rng(0), BalancedOutcomeMap.modulo(4, 3)
    program = qloom.compile(qloom.circuits.ring_tree(4, 3), "float64")
    X, y, w = rng.random((6, 4)), np.arange(6) % 3, rng.normal(size=program.circuit.n_weights)
    targets = np.eye(3)[y] if are_targets_soft else y
    loss, *_ = readout.loss_and_grad(program, X, targets, w, 1.0, None, False)
    assert loss == pytest.approx(-np.log(program.probabilities(X, w)[range(6), y]).mean())
