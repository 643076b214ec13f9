"""The triplet autoencoder as a scikit-learn transformer."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from qloom._utils.constraints import integer_range, one_of, real_range
from qloom._utils.typing import Array
from qloom.errors import InputError, ParameterRef
from qloom.models.base import IterativeEstimator
from qloom.models.encoders.autoencoder import TripletLoss
from qloom.models.encoders.best import build_best_autoencoder
from qloom.models.encoders.paper import build_paper_autoencoder
from qloom.models.preprocessing.augmentation import AUGMENT_CONSTRAINT, Augmentation
from qloom.models.preprocessing.inputs import ArrayInput
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import map_chunks
from qloom.models.training.trainer import Trainer
from qloom.nn.networks.layers import LayerSpec


@dataclass(kw_only=True, repr=False, eq=False)
class TripletAutoencoder(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    IterativeEstimator,
    kind="triplet autoencoder",
):
    """Learns an embedding that separates the classes and from which samples can be decoded.

    Args:
        n_components: The dimension of the embedding.
        recipe: "paper" has one hidden layer and random negatives. "best" is convolutional for
            images, and mines the hardest triplets of each batch.
        margin: The margin of the triplet loss.
        reconstruction_weight: The weight of the mean squared reconstruction error in the loss.
        augment: Data augmentation under `recipe="best"`: True, False or an `Augmentation`.
        image_size: The maximum image side under `recipe="best"`. Larger images are downscaled.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> TripletAutoencoder(2).fit_transform(*load_iris(return_X_y=True)).shape
        (150, 2)
    """

    n_components: Annotated[int, integer_range(1, 4096)] = field(default=8, kw_only=False)
    recipe: Annotated[str, one_of("best", "paper")] = "best"
    margin: Annotated[float, real_range(0)] = 0.2
    reconstruction_weight: Annotated[float, real_range(0)] = 1.0
    augment: Annotated[bool | Augmentation, AUGMENT_CONSTRAINT] = True
    image_size: Annotated[int, integer_range(1, 512)] = 32

    def check_options(self) -> None:
        super().check_options()
        if self.recipe == "paper" and isinstance(self.augment, Augmentation):
            raise InputError(ParameterRef("augment"), " requires ", ParameterRef("recipe", "best"))

    def transform(self, X: Any) -> Array:
        """Encode samples.

        Args:
            X: Samples in the form that `fit` received.

        Returns:
            Embeddings of shape (n_samples, n_components).
        """
        return self.encode(X)

    def inverse_transform(self, X: Any) -> Array:
        """Decode embeddings.

        Args:
            X: Embeddings of shape (n_samples, n_components).

        Returns:
            Reconstructed samples, in the form that `reconstruct` returns.
        """
        check_is_fitted(self)
        reader = ArrayInput(self._n_features_out)
        return map_chunks(
            lambda chunk: self._decode(reader(chunk)),
            reader.check(X, "The decoder"),
            math.prod(self.reader_.output_shape),
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.steps_[-1].bias)  # type: ignore[attr-defined]

    def _fit(self, training_data: TrainingData, trainer: Trainer) -> dict[str, Any]:
        loss = TripletLoss(self.margin, 1.0, self.reconstruction_weight)
        if self.recipe == "paper":
            spec = build_paper_autoencoder(training_data, self.n_components, loss, trainer)
        else:
            latent = LayerSpec(self.n_components, batch_norm=True)
            # An explicit Augmentation disables distillation: triplets cannot use soft targets.
            augment = Augmentation() if self.augment is True else self.augment
            spec = build_best_autoencoder(
                training_data, latent, loss, trainer, self.device, augment, self.image_size
            )
        if fitted := self._restore_encoder(spec.encoder):
            spec = spec._replace(preprocessing=fitted[0], postprocessing=fitted[1])
        config = self._configure_training(spec.training)
        steps, decoder = spec.train(training_data, trainer, config)
        fitted_state = {
            "encoder_arrays": spec.encoder.get_arrays(),
            "settings": config.get_settings(),
        }
        return {"steps": steps, "decoder": decoder} | fitted_state
