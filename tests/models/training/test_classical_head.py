import numpy as np
import pytest
from scipy.optimize import approx_fprime

from qloom.models.losses import compute_cross_entropy
from qloom.models.training.batches import Batch
from qloom.models.training.classical_head import HeadObjective


class IdentityEncoder:
    """Reports the gradient at its output as the gradient of its parameters."""

    def __init__(self):
        self.parameters, self.statistics = {}, {}

    def forward(self, batch, rng):
        return batch.inputs, lambda gradient: (0.0, gradient)


@pytest.mark.parametrize("widths", [(5, 3), (5, 4, 3)])
def test_head_gradient_matches_frozen_layers(widths):
    rng = np.random.default_rng(1)
    batch = Batch(rng.random((9, 5)), rng.integers(3, size=9), rng.random(9))
    head = HeadObjective(widths, rng.random(5), 0.7, rng)
    weights = head.get_arrays()["head"]
    initial, (loss, [gradient]) = weights.copy(), head.loss_and_grad(batch, rng)

    def compute_loss(values):
        weights[:] = values
        losses = compute_cross_entropy(head.compute_logits(batch.inputs), batch.labels)
        return np.average(losses, weights=batch.sample_weight)

    assert loss == pytest.approx(compute_loss(initial))
    assert gradient == pytest.approx(approx_fprime(initial, compute_loss), abs=1e-6)


def test_head_backpropagates_soft_targets_into_encoder():
    rng = np.random.default_rng(2)
    head, inputs = HeadObjective((3, 4, 2), 1.5, 0.5, rng, IdentityEncoder()), rng.random(6)
    targets = np.array([[0.25, 0.75], [0.5, 0.5]], np.float32)

    def differentiate(values):
        return head.loss_and_grad(Batch(values.reshape(2, 3), np.arange(2), targets=targets), rng)

    expected = approx_fprime(inputs, lambda values: differentiate(values)[0])
    assert differentiate(inputs)[1][1].ravel() == pytest.approx(expected, abs=1e-6)
