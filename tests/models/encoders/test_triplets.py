from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qloom.models.encoders.triplets import compute_batch_hard_loss, sample_triplets


def compute_squared_distance(a, b):
    return (a - b).square().sum(dim=-1)


def test_batch_hard_loss_and_gradient_match_pytorch():
    rng = np.random.default_rng(0)
    embeddings, labels = rng.normal(size=(25, 3)), np.array([0, 1, 2] * 8 + [3])
    points = torch.tensor(embeddings, requires_grad=True)
    hardest = [
        compute_squared_distance(point, points[labels == label]).max()
        - compute_squared_distance(point, points[labels != label]).min()
        for point, label in zip(points, labels, strict=True)
    ]
    expected = (torch.stack(hardest) + 0.5).relu().mean()
    expected.backward()
    loss, gradient = compute_batch_hard_loss(embeddings, labels, 0.5, rng)
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, points.grad, atol=1e-12)


def test_batch_hard_loss_of_one_class_is_zero():
    rng = np.random.default_rng(0)
    loss, gradient = compute_batch_hard_loss(rng.normal(size=(5, 3)), np.zeros(5), 0.5, rng)
    assert loss == 0
    assert not gradient.any()


@settings(derandomize=True, max_examples=40)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=12).map(np.array))
def test_sample_triplets_covers_each_same_class_pair(labels):
    anchors, positives, negatives = sample_triplets(labels, np.random.default_rng(0))
    pairs = [(i, j) for i, j in combinations(range(len(labels)), 2) if labels[i] == labels[j]]
    assert [*zip(anchors, positives, strict=True)] == (pairs if np.ptp(labels) else [])
    assert (labels[negatives] != labels[anchors]).all()
