"""The hyperparameters of training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qloom._utils.typing import Array

type Augmenter = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of one fit.

    Attributes:
        epochs: Passes over the training set, including the refit; for COBYLA, loss evaluations.
        batch_size: The maximum number of samples in a gradient step.
        learning_rate: The peak of the learning rate schedule.
        optimizer: "adam", "nesterov" or "cobyla".
        schedule: "constant", "cosine" or "one-cycle".
        beta: The loss is the cross-entropy of softmax(beta * logits).
        shots: The shots for each circuit evaluation. None uses exact probabilities.
        augment: The data augmentation, applied to samples after the design's steps.
        unaugmented_fraction: The final fraction of each stage's epochs, rounded up, that has no
            augmentation. Batch normalization then adapts to the samples as they are.
        rows_per_epoch: If set, an epoch draws this many samples with replacement.
        n_synthetic_samples: The samples per epoch that a teacher generates for knowledge
            distillation on a table. With a validation set, distillation replaces the refit,
            unless the model's validation loss is significantly below the teacher's.
        distillation_batch_size: The batch size of the synthetic samples.
        validation_fraction: The fraction of each class held out for early stopping and
            calibration.
        patience: Stop after this many consecutive epochs whose validation loss is significantly
            above the best, and restore the best epoch.
        refit: The final fraction of the epochs, which also trains on the validation set.
    """

    epochs: int
    batch_size: int = 64
    learning_rate: float = 0.01
    optimizer: str = "adam"
    schedule: str = "constant"
    beta: float = 1.0
    shots: int | None = None
    augment: Augmenter | None = None
    unaugmented_fraction: float = 0.0
    rows_per_epoch: int | None = None
    n_synthetic_samples: int = 0
    distillation_batch_size: int = 256
    validation_fraction: float = 0.0
    patience: int | None = None
    refit: float = 0.0

    def get_settings(self) -> dict[str, Any]:
        """Return the values that a report states. A value that has no effect is None."""
        names = ["epochs", "optimizer", "shots", "validation_fraction"]
        names += [] if self.optimizer == "cobyla" else ["learning_rate", "batch_size", "schedule"]
        settings = {name: getattr(self, name) for name in names}
        settings["patience"] = self.patience if self.validation_fraction else None
        return settings | ({} if self.augment or self.n_synthetic_samples else {"augment": None})

    def override(self, **values: Any) -> Self:
        """Return a copy with each of `values` that is not None."""
        return replace(self, **{name: values[name] for name in values if values[name] is not None})
