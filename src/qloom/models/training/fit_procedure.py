"""The stages of a gradient fit: train, calibrate on a validation set, and refit on all samples."""

import math
from dataclasses import replace

from qloom.data import sample_validation_mask
from qloom.models.losses import compute_cross_entropy
from qloom.models.training.batches import Batch
from qloom.models.training.calibration import fit_temperature
from qloom.models.training.config import TrainingConfig
from qloom.models.training.distillation import Teacher
from qloom.models.training.objectives import Objective
from qloom.models.training.trainer import Trainer

_MAX_REFIT_LR_SCALE = 0.5
# A shorter refit could not recover from the full learning rate, and gets proportionally less.
_MIN_FULL_RATE_REFIT = 0.2


def train_and_calibrate(
    trainer: Trainer, objective: Objective, samples: Batch, config: TrainingConfig
) -> float:
    """Train `objective` in place, and return the inverse temperature that calibrates it."""

    def fit_teacher() -> Teacher:
        return Teacher(samples, trainer.create_rng("teacher"), trainer.threads)

    def distill(stage: str, teacher: Teacher, config: TrainingConfig) -> float:
        config = replace(config, batch_size=config.distillation_batch_size, augment=None)
        # A network learns to ignore a column only approximately, so its weights are zeroed.
        is_used = teacher.find_used_columns(samples.inputs, trainer.create_rng("columns"))
        if objective.mask_inputs(is_used):
            teacher.input_mask = is_used
        trainer.run_gradient_descent(stage, objective, samples, config, teacher=teacher)
        # Teacher probabilities are calibrated out of fold, so use them as calibration targets.
        logits = objective.compute_logits(samples.inputs)
        return fit_temperature(logits, teacher.predict_proba(samples.inputs), config.beta)[0]

    validation_mask = sample_validation_mask(
        samples.labels, config.validation_fraction, trainer.create_rng("held out"), samples.groups
    )
    if not validation_mask.any():
        if config.n_synthetic_samples:
            return distill("circuit", fit_teacher(), config)
        trainer.run_gradient_descent("circuit", objective, samples, config)
        return config.beta

    refit_config = replace(config, epochs=int(config.epochs * config.refit))
    config = replace(config, epochs=config.epochs - refit_config.epochs)
    validation_set = samples.take(validation_mask)
    stopped_early = trainer.run_gradient_descent(
        "circuit", objective, samples.take(~validation_mask), config, validation_set
    )
    logits, labels = objective.compute_logits(validation_set.inputs), validation_set.labels
    scale, _ = fit_temperature(logits, labels, config.beta, validation_set.sample_weight)
    if trainer.stop_requested or not refit_config.epochs:
        return scale
    if config.n_synthetic_samples:
        teacher = fit_teacher()
        excess = teacher.losses[validation_mask] - compute_cross_entropy(scale * logits, labels)
        if excess.mean() < excess.std() / math.sqrt(len(excess)):
            return distill("refit", teacher, refit_config)
    # A refit would undo early stopping.
    if not stopped_early:
        lr_scale = _MAX_REFIT_LR_SCALE * min(config.refit / _MIN_FULL_RATE_REFIT, 1)
        refit_config = replace(refit_config, learning_rate=config.learning_rate * lr_scale)
        trainer.run_gradient_descent("refit", objective, samples, refit_config)
    return scale
