import numpy as np
import pytest
import torch
from torch.nn import functional

from qloom.models.encoders.autoencoder import Architecture, Autoencoder, TripletLoss
from qloom.models.encoders.triplets import compute_all_pairs_loss, sample_triplets
from qloom.models.training.batches import Batch
from qloom.nn.networks.layers import LayerSpec


@pytest.mark.parametrize("output", ["none", "sigmoid"])
def test_loss_and_gradient_match_pytorch(output):
    rng = np.random.default_rng(0)
    batch = Batch(rng.random((30, 7), np.float32), np.arange(30) % 3)
    specs = [LayerSpec(256, "relu"), LayerSpec(3)], [LayerSpec(256, "relu"), LayerSpec(7, output)]
    architecture = Architecture((7,), *specs, compute_all_pairs_loss)
    network = Autoencoder(architecture, TripletLoss(0.05, 0.7, 0.5), rng)
    loss, (gradient,) = network.loss_and_grad(batch, np.random.default_rng(1))

    widths = [(7, 256), (256, 3), (3, 256), (256, 7)]
    layers = torch.nn.ModuleList(torch.nn.Linear(*pair) for pair in widths)
    values = torch.tensor(network.parameters["network"].values)
    torch.nn.utils.vector_to_parameters(values, layers.parameters())
    inputs = torch.tensor(batch.inputs)
    latent = layers[1](layers[0](inputs).relu())
    decoded = layers[3](layers[2](latent).relu())
    triplets = [latent[index] for index in sample_triplets(batch.labels, np.random.default_rng(1))]
    expected = 0.7 * functional.triplet_margin_loss(*triplets, margin=0.05, eps=0)
    expected += 0.5 * functional.mse_loss(
        decoded if output == "none" else decoded.sigmoid(), inputs
    )
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    expected_gradient = torch.cat([tensor.grad.flatten() for tensor in layers.parameters()])
    np.testing.assert_allclose(gradient, expected_gradient, atol=2e-5)
