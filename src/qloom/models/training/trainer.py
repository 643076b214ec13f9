"""The training loop: gradient descent, multi-start and resuming."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qloom._utils.blas import limit_blas_threads
from qloom._utils.typing import Array
from qloom.errors import InputError, ParameterRef
from qloom.models.io.checkpoint import Checkpoint, TrainingState
from qloom.models.training.batches import Batch, SampleGenerator, iter_batches
from qloom.models.training.config import TrainingConfig
from qloom.models.training.early_stopping import EarlyStopping
from qloom.models.training.objectives import EpochRecord, Objective
from qloom.models.training.optimizers import OPTIMIZERS, SCHEDULES

type Callback = Callable[[EpochRecord], object]
# The trained arrays of each stage that precedes the circuit's, by stage name.
type EncoderState = dict[str, dict[str, Array]]


class Trainer:
    """Runs the stages of one fit.

    A resumed fit runs the same code again: each stage restores its stored state, and runs only
    the epochs that are missing from the history.

    Attributes:
        state: The seed, thread count, history and checkpointed arrays.
        threads: The thread count, which is part of the state because it affects rounding.
        completed_stages: The final arrays of each gradient descent stage. A stage that is
            already present is restored instead of trained.
        stop_requested: If True, no stage runs another epoch.
    """

    def __init__(
        self,
        state: TrainingState,
        callback: Callback | None = None,
        checkpoint: Checkpoint | None = None,
        *,
        completed_stages: EncoderState | None = None,
    ) -> None:
        self.state, self.threads = state, state.threads
        self.completed_stages = dict(completed_stages or {})
        self.stop_requested = False
        self._callback, self._checkpoint = callback, checkpoint

    def create_rng(self, purpose: str, index: int = 0) -> np.random.Generator:
        """Return a generator that depends only on the fit's seed and the arguments."""
        return np.random.default_rng([self.state.seed, zlib.crc32(purpose.encode()), index])

    # Idle BLAS threads spin on the cores that the engine needs, and all wait for a preempted one.
    @limit_blas_threads(1)
    def run_gradient_descent(
        self,
        stage: str,
        objective: Objective,
        samples: Batch,
        config: TrainingConfig,
        validation_set: Batch | None = None,
        teacher: SampleGenerator | None = None,
    ) -> bool:
        """Train `objective` in place, and return whether training stopped early.

        Args:
            stage: The name in the history and the checkpoint. It also seeds each epoch.
            objective: The loss and its parameters.
            samples: The training set.
            config: The hyperparameters.
            validation_set: The samples that each epoch is evaluated on.
            teacher: Replaces each batch with synthetic samples, for knowledge distillation.
        """
        arrays = objective.get_arrays()
        if stage in self.completed_stages:
            copy_arrays(self.completed_stages[stage], arrays)
            return False
        moments = {
            f"{name} moments": np.zeros((2, len(group.values)), group.values.dtype)
            for name, group in objective.parameters.items()
        }
        monitor = validation_set and EarlyStopping(objective, validation_set, config)
        state = moments | arrays | (monitor.state if monitor else {})
        copy_arrays(self.state.stages.get(stage, state), state)

        for epoch in range(len(self.get_records(stage)), config.epochs):
            if self.stop_requested or (monitor and monitor.should_stop):
                break
            rng = self.create_rng(stage, epoch)
            loss = _run_epoch(epoch, objective, [*moments.values()], samples, config, teacher, rng)
            metrics = {"loss": loss} | (monitor.evaluate_epoch() if monitor else {})
            metrics |= objective.get_epoch_metrics()
            self.finish_epoch(stage, epoch, config.epochs, metrics, state)
        self.completed_stages[stage] = arrays
        if monitor and monitor.should_stop:
            monitor.restore_best()
            return True
        return False

    def select_start(
        self, objective: Objective, starts: Array, train: Callable[[Trainer, Objective], object]
    ) -> Array:
        """Call `train` from each row of circuit weights in `starts`, and return the best row.

        The runs are ranked by final validation accuracy, or else by training loss. They are not
        recorded, and `objective` is restored, so the caller can repeat the best run exactly.
        """
        arrays = objective.get_arrays()
        initial = {name: array.copy() for name, array in arrays.items()}

        def score_start(start: Array) -> float:
            trainer = self.fork()
            arrays["circuit"][:] = start
            train(trainer, objective)
            copy_arrays(initial, arrays)
            history = trainer.state.history
            scores = [r["validation_accuracy"] for r in history if "validation_accuracy" in r]
            return float(scores[-1] if scores else -history[-1]["loss"])

        return np.asarray(max(starts, key=score_start))

    def fork(self) -> Trainer:
        """Return a trainer with the same seed for a trial run, which is not recorded here."""
        return Trainer(replace(self.state, history=[], stages={}))

    def get_records(self, stage: str) -> list[EpochRecord]:
        """Return the history of one stage."""
        return [record for record in self.state.history if record["stage"] == stage]

    def finish_epoch(
        self, stage: str, epoch: int, epochs: int, metrics: EpochRecord, arrays: dict[str, Array]
    ) -> None:
        """Record an epoch, checkpoint `arrays`, and call the callback."""
        record = {"stage": stage, "epoch": epoch + 1, "epochs": int(epochs)} | metrics
        self.state.history.append(record)
        if self._checkpoint:
            snapshot = {name: array.copy() for name, array in arrays.items()}
            self.state = replace(self.state, stages=self.state.stages | {stage: snapshot})
            self._checkpoint.update(self.state)
        try:
            result = self._callback and self._callback(record)
        except StopIteration:
            result = True
        # Only a boolean: a callback such as `file.write` returns other truthy values.
        self.stop_requested |= result is True or result is np.True_


def get_shapes(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def copy_arrays(source: dict[str, Array], destination: dict[str, Array]) -> None:
    """Overwrite each array of `destination` in place with the one of the same name."""
    if get_shapes(source) != get_shapes(destination):
        raise InputError(
            "Cannot resume: the stored model has another size, which another version of qloom "
            "may have built. Start again without resuming."
        )
    for name, array in destination.items():
        array[...] = source[name]


def _run_epoch(
    epoch: int,
    objective: Objective,
    moments: list[Array],
    samples: Batch,
    config: TrainingConfig,
    teacher: SampleGenerator | None,
    rng: np.random.Generator,
) -> float:
    update, schedule = OPTIMIZERS[config.optimizer], SCHEDULES[config.schedule]
    n_samples = len(samples.labels)
    n_draws = config.n_synthetic_samples if teacher else config.rows_per_epoch
    order = rng.integers(n_samples, size=n_draws) if n_draws else rng.permutation(n_samples)
    n_batches = math.ceil(len(order) / config.batch_size)
    n_augmented = max(config.epochs - math.ceil(config.unaugmented_fraction * config.epochs), 1)
    augment = config.augment if epoch < n_augmented else None
    batches = iter_batches(samples, order, n_batches, augment, teacher, rng)
    total_loss = 0.0
    for step, batch in enumerate(batches, start=epoch * n_batches + 1):
        loss, gradients = objective.loss_and_grad(batch, rng)
        total_loss += loss
        learning_rate = config.learning_rate * schedule((step - 0.5) / (config.epochs * n_batches))
        for (values, lr_scale, decay, optimizer), state, gradient in zip(
            objective.parameters.values(), moments, gradients, strict=True
        ):
            if decay:
                values *= max(1 - learning_rate * lr_scale * decay, 0)
            (optimizer or update)(values, gradient, state, learning_rate * lr_scale, step)
    if not math.isfinite(total_loss):
        raise InputError(
            f"The loss is not finite in epoch {epoch + 1}. Scale the data, or reduce ",
            ParameterRef("learning_rate"),
            ".",
        )
    return total_loss / n_batches
