import subprocess
import sys

import numpy as np
import pytest

from qloom.models.encoders.autoencoder import Architecture, Autoencoder, TripletLoss
from qloom.models.training.batches import Batch
from qloom.nn.networks.layers import LayerSpec


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_encoder(rng, activation="silu", **options):
    specs = [
        LayerSpec(4, activation, batch_norm=True, kernel_size=5, stride=2),
        LayerSpec(4, activation, kernel_size=3),
        LayerSpec(3, "angle", batch_norm=True),
    ]
    architecture = Architecture((7, 6, 2), specs, [LayerSpec(84)], **options)
    batch = Batch(rng.standard_normal((16, 7, 6, 2), np.float32), np.arange(16) % 2)
    return Autoencoder(architecture, TripletLoss(1, 0.1, 0.5), rng), batch


@pytest.mark.parametrize("activation", ["relu", "silu", "sigmoid", "none"])
def test_frozen_layers_match_network_on_running_statistics(activation, rng):
    encoder, batch = make_encoder(rng, activation)
    for _ in range(3):
        encoder.loss_and_grad(batch, rng)
    # A batch of one sample is normalized by the running statistics.
    expected = [encoder.forward(batch.take([index]), rng)[0][0].copy() for index in range(16)]
    np.testing.assert_allclose(encoder.encode(batch.inputs), expected, atol=1e-5)


def test_gradient_matches_finite_differences(rng):
    encoder, batch = make_encoder(rng)
    cotangent, values = rng.standard_normal((16, 3), np.float32), encoder.parameters["network"][0]

    def loss_and_grad():
        latent, backward = encoder.forward(batch, rng)
        auxiliary_loss, gradient = backward(cotangent)
        return auxiliary_loss + np.sum(latent * cotangent), gradient.copy()

    _, gradient = loss_and_grad()
    length = np.linalg.norm(gradient)
    values += 1e-3 * gradient / length
    above, _ = loss_and_grad()
    values -= 2e-3 * gradient / length
    assert (above - loss_and_grad()[0]) / 2e-3 == pytest.approx(length, rel=0.01)


def test_gradient_limit_clips_outlier(rng):
    (encoder, batch), gradients = make_encoder(rng, gradient_limit=0.5), []
    for outlier in (0.0, 0.5, 1e9):
        cotangent = np.zeros((16, 3), np.float32)
        cotangent[4, 1] = outlier
        gradients.append(encoder.forward(batch, rng)[1](cotangent)[1].copy())
    assert not np.allclose(gradients[0], gradients[1])
    np.testing.assert_array_equal(gradients[1], gradients[2])


def test_cpu_fit_does_not_import_pytorch():
    script = (
        "import sys, numpy, qloom\n"
        "qloom.TensorNetworkClassifier(2, recipe='paper', epochs=20).fit([[0], [1]], [0, 1])\n"
        "qloom.TensorNetworkClassifier(epochs=1).fit(numpy.eye(8).reshape(2, 4, 8), [0, 1])\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
