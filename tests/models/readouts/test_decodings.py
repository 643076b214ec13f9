import numpy as np
import pytest
import reference

from qloom.models import OutcomeMap
from qloom.models.readouts.decodings import AmplitudeDecoding, QubitDecoding, SeparateChannels


@pytest.mark.parametrize(
    "readout",
    [
        AmplitudeDecoding(np.arange(8) % 3),
        OutcomeMap(np.array([0, 1, 2, -1, 0, 1, 2, -1])),
        QubitDecoding(3, 3),
        SeparateChannels(np.array([[0, 1, 2, 3], [7, 6, 5, 4]]), 3, 0.01),
    ],
    ids=lambda readout: readout.kind,
)
def test_readout_cotangent_matches_finite_difference(readout):
    rng, labels = np.random.default_rng(0), np.array([2, 0, 1, 1])
    probabilities, direction = rng.dirichlet(np.ones(8), 4), rng.normal(size=(4, 8)) / 100
    options = {"beta": 2.0, "sample_weight": rng.random(4)}
    _, cotangent = readout.compute_loss_and_cotangent(probabilities, labels, **options)
    derivative = reference.derivative(
        lambda t: readout.compute_loss_and_cotangent(
            probabilities + t * direction, labels, **options
        )[0]
    )
    assert np.vdot(cotangent, direction) == pytest.approx(derivative, abs=1e-10)


def test_qubit_decoding_uses_sign_of_each_qubit():
    # Outcome 0 is the likeliest in each row, but a qubit alone may be likelier to read 1.
    probabilities = np.array(
        [[0.36, 0.17, 0.17, 0.30], [0.31, 0.22, 0.17, 0.30], [0.31, 0.17, 0.22, 0.30]]
    )
    assert QubitDecoding(2, 4).compute_logits(probabilities).argmax(axis=1).tolist() == [0, 1, 2]
