"""The classifier for a circuit of the user's own."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from qloom import engine
from qloom._utils.constraints import BOOLEAN, NONE, instance_of, one_of, real_range
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Input, Noise
from qloom.circuits.expressions import evaluate, iter_variables
from qloom.data import sample_stratified
from qloom.errors import InputError, InvalidParameterError, ParameterRef
from qloom.models.classifier import QuantumClassifier
from qloom.models.design import Design
from qloom.models.estimators.defaults import fit_input_steps, scale_training_config
from qloom.models.preprocessing.states import is_complex_table
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import (
    Clip,
    Power,
    Rescale,
    Transform,
    apply_transforms,
)
from qloom.models.readouts.base import OutcomeMap
from qloom.models.training.batches import Batch
from qloom.models.training.config import TrainingConfig
from qloom.models.training.fit_procedure import train_and_calibrate
from qloom.models.training.objectives import CircuitObjective
from qloom.models.training.trainer import Trainer

_TRAINING = TrainingConfig(1, 256, learning_rate=0.1, beta=4.0)
_SAMPLE_BUDGET = 1_000_000
_INITIAL_STD = 0.3
_MAX_ANGLE_RANGE = math.pi * (1 + 1e-6)
_MAX_PROBES = 512
# Features beyond two periods from zero are not angles, so they are scaled without a trial.
_MAX_RAW_ANGLE = 4 * math.pi
_TRIAL_SAMPLES, _TRIAL_EPOCHS = 500, 10
_N_RANDOM_STARTS, _MIN_START_RECALL = 32, 0.8
_BOUNDARY_TRAINING = {"learning_rate": 0.02, "beta": 128.0, "schedule": "cosine"}
_BOUNDARY_EPOCH_FRACTION, _MAX_BOUNDARY_ERROR_RATE = 0.15, 0.07
_CIRCUIT = instance_of("a qloom.Circuit (see qloom.from_qiskit)", Circuit)


@dataclass(kw_only=True, repr=False, eq=False)
class CircuitClassifier(QuantumClassifier, kind="circuit"):
    """Trains any circuit. Outcome i counts for class i mod the number of classes.

    If the circuit loads amplitudes, X may be complex: each row is then a quantum state.

    Args:
        circuit: A `qloom.Circuit`, such as `qloom.from_qiskit` returns.
        encoder: "none" passes each feature to its input. "pca" and "triplet" compute as many
            inputs as the circuit has. "auto" is "pca" if the features outnumber the inputs.
        scale: True maps each input's training range to the widest range from 0 over which no
            gate angle varies by more than pi, and clips to it. False leaves inputs unchanged.
            "auto" keeps inputs that span at most pi, and otherwise compares both on a validation
            set; either way it clips to the training range. Amplitudes are never scaled.
        weights: The initial weights, (circuit.n_weights,). None draws small random ones, or
            the best of several large ones if only that has a mean recall above 0.8.
        beta: The inverse temperature of the loss; see `Program.loss_and_grad`. None is 4. With
            `epochs=None` too, a short last stage at 128 tries to correct a few remaining training
            errors, and is kept only if it corrects at least half of them.
    """

    circuit: Annotated[Circuit, _CIRCUIT] = field(kw_only=False)
    encoder: Annotated[str, one_of("auto", "none", "pca", "triplet")] = "auto"
    scale: Annotated[bool | str, BOOLEAN | one_of("auto")] = "auto"
    weights: Sequence[float] | Array | None = None
    beta: Annotated[float | None, real_range(1e-3) | NONE] = None

    def check_options(self) -> None:
        super().check_options()
        shape = (self.circuit.n_weights,)
        if not (self.circuit.n_inputs and self.circuit.n_weights):
            raise InputError(f"A classifier needs inputs and weights; got {self.circuit}.")
        if self.weights is not None and np.shape(self.weights) != shape:
            raise InvalidParameterError("weights", f"of shape {shape}", np.shape(self.weights))

    def _takes_states(self, X: Any) -> bool:
        has_encoder = self.encoder not in ("auto", "none")
        return bool(self.circuit.amplitudes) and not has_encoder and is_complex_table(X)

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        circuit = self.circuit
        readout = OutcomeMap.modulo(circuit.n_outcomes, training_data.n_classes)
        weights = trainer.create_rng("weights").normal(0, _INITIAL_STD, circuit.n_weights)
        weights = weights if self.weights is None else np.asarray(self.weights, np.float64)
        config = scale_training_config(training_data, _TRAINING, _SAMPLE_BUDGET)
        config = config.override(beta=self.beta)
        steps, encoder = fit_input_steps(self.encoder, circuit.n_inputs, training_data, trainer)

        counts = np.bincount(training_data.labels)
        quotas = np.ceil(counts * _TRIAL_SAMPLES / counts.sum())
        order = trainer.create_rng("trial").permutation(counts.sum())
        subset = training_data.take(sample_stratified(training_data.labels, quotas, order))

        def build_design(scaling: list[Transform], scale: bool) -> Design:
            settings = {"encoder": encoder, "scale": scale, "beta": config.beta}
            design = Design(circuit, readout, weights, config, steps + scaling, settings=settings)
            return self._select_initial_weights(design, subset, trainer)

        if circuit.amplitudes or not self.scale:
            return build_design([], scale=False)
        inputs = training_data.transform(steps, np.float64)
        unscaled = build_design([Clip(inputs.min(axis=0), inputs.max(axis=0))], scale=False)
        may_be_angles = self.scale == "auto" and encoder == "none"
        if may_be_angles and np.ptp(inputs, axis=0).max() <= _MAX_ANGLE_RANGE:
            return unscaled
        scaling: list[Transform] = [Rescale.from_range(inputs, axis=0)] if encoder == "none" else []
        probes = inputs[trainer.create_rng("probes").permutation(len(inputs))[:_MAX_PROBES]]
        factor = _find_max_scale(circuit, apply_transforms(scaling, probes))
        scaled = build_design([*scaling, Power(1.0, factor)], scale=True)
        # A checkpoint of revision 1 was always trained on scaled inputs.
        if may_be_angles and np.abs(inputs).max() <= _MAX_RAW_ANGLE and trainer.state.revision > 1:
            return min(scaled, unscaled, key=lambda d: self._run_trial(d, subset, trainer))
        return scaled

    def _select_initial_weights(
        self, design: Design, subset: TrainingData, trainer: Trainer
    ) -> Design:
        """Replace default initial weights that score poorly, if a random draw scores well.

        Each misclassified sample puts a pole in the log loss, which gradient descent may not cross.
        """
        if self.weights is not None or trainer.state.revision == 1:
            return design
        program = engine.compile(design.circuit, "float32", self.device, threads=trainer.threads)
        inputs, labels = subset.transform(design.steps), subset.labels

        def compute_mean_recall(weights: Array) -> float:
            logits = design.readout.compute_logits(program.probabilities(inputs, weights))
            is_correct = logits.argmax(axis=1) == labels
            return float(np.average(is_correct, weights=1 / np.bincount(labels)[labels]))

        # A candidate on which an angle expression is undefined fails later, in training.
        with suppress(InputError):
            if compute_mean_recall(design.weights) < _MIN_START_RECALL:
                shape = (_N_RANDOM_STARTS, design.circuit.n_weights)
                starts = trainer.create_rng("starts").uniform(-math.pi, math.pi, shape)
                best = max(starts, key=compute_mean_recall)
                if compute_mean_recall(best) > _MIN_START_RECALL:
                    return replace(design, weights=best)
        return design

    def _train_circuit(
        self, design: Design, weights: Array, noise: Noise | None, samples: Batch, trainer: Trainer
    ) -> float:
        scale = super()._train_circuit(design, weights, noise, samples, trainer)
        is_default = self.beta is None and self.epochs is None and self.gradient == "exact"
        if is_default and design.trainable and noise is None and trainer.state.revision > 1:
            self._refine_boundary(design, weights, samples, trainer)
        return scale

    def _refine_boundary(
        self, design: Design, weights: Array, samples: Batch, trainer: Trainer
    ) -> None:
        """Train `weights` in place at a large beta, if that halves a small training error rate.

        At a small beta, samples far from the decision boundary still move it, so the minimum of
        the loss misclassifies samples of a training set that the circuit can separate.
        """
        epochs = math.ceil(_BOUNDARY_EPOCH_FRACTION * design.training.epochs)
        config = design.training.override(epochs=epochs, **_BOUNDARY_TRAINING)
        design, refined = replace(design, training=config), weights.copy()
        objective = self._build_objective(design, refined, trainer.threads, None)

        def compute_error_rate() -> float:
            is_wrong = objective.compute_logits(samples.inputs).argmax(axis=1) != samples.labels
            return float(np.average(is_wrong, weights=samples.sample_weight))

        if 0 < (error_rate := compute_error_rate()) <= _MAX_BOUNDARY_ERROR_RATE:
            trainer.run_gradient_descent("boundary", objective, samples, config)
            if compute_error_rate() <= error_rate / 2:
                weights[:] = refined

    def _run_trial(self, design: Design, subset: TrainingData, trainer: Trainer) -> float:
        """Return the validation loss after a short training run with exact gradients."""
        samples = self._apply_class_weight(subset).to_batch(subset.transform(design.steps))
        config = replace(
            design.training, epochs=_TRIAL_EPOCHS, batch_size=32, validation_fraction=0.25, refit=0
        )
        program = engine.compile(design.circuit, "float32", self.device, threads=trainer.threads)
        objective = CircuitObjective(program, design.readout, design.weights.copy(), config.beta)
        try:
            train_and_calibrate(trial := trainer.fork(), objective, samples, config)
        except InputError:
            # An angle expression, such as acos(x), is undefined on these inputs.
            return math.inf
        return float(min(r.get("validation_loss", r["loss"]) for r in trial.state.history))


def _find_max_scale(circuit: Circuit, inputs: Array) -> float:
    """Return the largest factor on `inputs` at which every angle is defined and spans <= pi."""
    params = {param for op in circuit.operations for param in op.params}
    angles = [p for p in params if any(isinstance(v, Input) for v in iter_variables(p))]
    weights = np.ones(circuit.n_weights)
    for factor in np.geomspace(1, 1 / 64, 25).tolist():
        with np.errstate(all="ignore"):
            ranges = (np.ptp(evaluate(angle, factor * inputs.T, weights)) for angle in angles)
            if all(value <= _MAX_ANGLE_RANGE for value in ranges):
                return float(factor)
    raise InputError(
        "No input range from 0 keeps the circuit's angles within pi. Scale X yourself, and set ",
        ParameterRef("scale", False),
        ".",
    )
