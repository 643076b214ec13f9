"""Encoders that are fitted before the circuit trains."""

import math

import numpy as np
lazy from sklearn.decomposition import PCA

from qloom.errors import InputError, ParameterRef
from qloom.models.encoders.paper import PAPER_LOSS, build_paper_autoencoder
from qloom.models.preprocessing.layers import DenseLayer
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Rescale, Select, Transform, flatten_samples
from qloom.models.training.trainer import Trainer


def fit_fixed_encoder(
    name: str,
    training_data: TrainingData,
    trainer: Trainer,
    n_angles: int,
    *,
    one_range: bool,
) -> tuple[list[Transform], list[Transform]]:
    """Return the transforms to `n_angles` angles in [0, pi], and those back if there is a decoder.

    Args:
        name: "triplet", the paper's autoencoder; "pca"; or "none", the features themselves.
        one_range: Scale all components by one minimum and maximum, as the paper does. Raw
            features have different units, so they are always scaled separately.
    """
    steps: list[Transform]
    decoder: list[Transform] = []
    if name == "triplet":
        spec = build_paper_autoencoder(training_data, n_angles, PAPER_LOSS, trainer)
        steps, decoder = spec.train(training_data, trainer, spec.training)
    elif name == "pca":
        steps = _fit_pca(training_data, n_angles, trainer.create_rng("pca"))
    elif (n_features := math.prod(training_data.shape)) <= n_angles:
        steps = [Select([index % n_features for index in range(n_angles)])]
    else:
        raise InputError(
            ParameterRef("encoder", "none"),
            f" needs a circuit input for each of the {n_features} features, but the circuit has "
            f"{n_angles}. Use more qubits, or choose another encoder.",
        )
    axis = None if one_range and name != "none" else 0
    to_angles = Rescale.from_range(training_data.transform(steps, np.float64), axis)
    return [*steps, to_angles], [to_angles.invert(), *decoder] if decoder else []


def _fit_pca(
    training_data: TrainingData, n_components: int, rng: np.random.Generator
) -> list[Transform]:
    """Return transforms to the leading components, which repeat if the rank is too low."""
    steps: list[Transform] = [] if training_data.is_images else [training_data.fit_standardizer()]
    X = flatten_samples(training_data.transform(steps, np.float64))
    # A constant table makes the explained variance ratio 0 / 0. The projection is still correct.
    with np.errstate(invalid="ignore"):
        pca = PCA(min(n_components, *X.shape), random_state=int(rng.integers(2**32))).fit(X)
    # A component of rounding error would be scaled up to [0, pi], so it is excluded.
    rank = max(int((pca.explained_variance_ > 1e-10 * pca.explained_variance_[0]).sum()), 1)
    axes = pca.components_[np.arange(n_components) % rank].T
    return [*steps, DenseLayer(np.ascontiguousarray(axes), -pca.mean_ @ axes)]
