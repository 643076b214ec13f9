"""Estimators with `device="cuda"`."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import qloom
from qloom.models import MODELS, make_classifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in MODELS),
        ("ring-tree", {"recipe": "paper"}),
        ("ring-tree", {"noise": qloom.Noise(0.001, 0.01, 0.02)}),
        ("qcnn", {"recipe": "paper", "kernel_size": 2, "channels": 2}),
    ],
)
def test_cuda_fit_is_reproducible_and_matches_cpu_prediction(name, options, tmp_path):
    digits = load_digits(n_class=2)
    X, y, X_test = digits.images[:300], digits.target[:300], digits.images[300:]
    first, second = (
        make_classifier(name, device="cuda", random_state=0, **options).fit(X, y) for _ in range(2)
    )
    assert first.score(X_test, digits.target[300:]) > 0.85
    np.testing.assert_array_equal(first.weights_, second.weights_)
    first.save(tmp_path / "model.safetensors")
    on_cpu = qloom.load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(on_cpu.predict_proba(X_test), first.predict_proba(X_test), atol=1e-8)
