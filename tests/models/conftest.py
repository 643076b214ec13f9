import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris

from qloom import TensorNetworkClassifier


@pytest.fixture(scope="session")
def iris():
    return load_iris(return_X_y=True)


@pytest.fixture(scope="session")
def images():
    """Three classes of 8 x 8 digits, as bytes."""
    digits = load_digits(n_class=3)
    return (digits.images[:120] * 15).astype(np.uint8), digits.target[:120]


@pytest.fixture(scope="session")
def iris_model(iris):
    return TensorNetworkClassifier(epochs=8, random_state=0).fit(*iris)


@pytest.fixture(scope="session")
def image_model(images):
    return TensorNetworkClassifier(epochs=30, random_state=0).fit(*images)
