"""Validation metrics and early stopping."""

import math

import numpy as np

from qloom._utils.typing import Array
from qloom.models.losses import compute_cross_entropy
from qloom.models.training.batches import Batch
from qloom.models.training.calibration import fit_temperature
from qloom.models.training.config import TrainingConfig
from qloom.models.training.objectives import EpochRecord, Objective

_LOSS_TOLERANCE = 0.005


class EarlyStopping:
    """Evaluates each epoch on a validation set, and keeps the arrays of the best epoch.

    Attributes:
        state: The arrays that a checkpoint stores, by their keys in the file.
    """

    def __init__(self, objective: Objective, validation_set: Batch, config: TrainingConfig) -> None:
        self._objective, self._validation_set, self._config = objective, validation_set, config
        self._arrays = objective.get_arrays()
        self._best_losses = np.full(len(validation_set.labels), float(np.finfo(np.float32).max))
        self._n_bad_epochs = np.zeros(1, np.int64)
        self.state = {f"best {name}": array.copy() for name, array in self._arrays.items()}
        self.state |= {"best losses": self._best_losses, "bad epochs": self._n_bad_epochs}

    @property
    def should_stop(self) -> bool:
        return bool(self._n_bad_epochs[0] == self._config.patience)

    def evaluate_epoch(self) -> EpochRecord:
        """Update the best epoch, and return the validation metrics."""
        labels, sample_weight = self._validation_set.labels, self._validation_set.sample_weight
        logits = self._objective.compute_logits(self._validation_set.inputs)
        # Temperature scaling corrects overconfidence later, so that must not stop training.
        calibration = fit_temperature(logits, labels, self._config.beta, sample_weight)
        losses = compute_cross_entropy(calibration.inverse_temperature * logits, labels)
        if sample_weight is not None:
            losses *= sample_weight / sample_weight.mean()
        self._update_best(losses)
        is_correct = logits.argmax(axis=1) == labels
        totals = np.bincount(labels, minlength=logits.shape[1]).tolist()
        correct_counts = np.bincount(labels[is_correct], minlength=logits.shape[1]).tolist()
        recall = [k / n if n else None for k, n in zip(correct_counts, totals, strict=True)]
        return {
            "validation_loss": float(losses.mean()),
            "validation_accuracy": float(is_correct.mean()),
            "validation_recall": recall,
        }

    def restore_best(self) -> None:
        for name, array in self._arrays.items():
            array[...] = self.state[f"best {name}"]

    def _update_best(self, losses: Array) -> None:
        excess = losses - self._best_losses
        if excess.mean() < 0:
            self._best_losses[:] = losses
            for name, array in self._arrays.items():
                self.state[f"best {name}"][...] = array
        # A small validation set is noisy, so an epoch is bad only beyond two standard errors.
        is_bad = excess.mean() > _LOSS_TOLERANCE + 2 * excess.std() / math.sqrt(len(excess))
        self._n_bad_epochs[0] = self._n_bad_epochs[0] + 1 if is_bad else 0
