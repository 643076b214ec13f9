"""The variational classifier, and the one pipeline that fits every architecture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Self, Unpack

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from qloom import engine
from qloom._utils.constraints import NONE, instance_of, integer_range, one_of, real_range
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Noise
from qloom.errors import InputError, ParameterRef
from qloom.models.base import IterativeEstimator
from qloom.models.base_classifier import (
    SHOTS,
    Classifier,
    Measurement,
    PredictOptions,
    compute_error_rates,
    resolve_noise_source,
)
from qloom.models.design import Ablation, Design
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Transform, apply_transforms
from qloom.models.readouts.base import Readout
from qloom.models.training.batches import Batch
from qloom.models.training.classical_head import train_head
from qloom.models.training.cobyla import run_cobyla
from qloom.models.training.config import TrainingConfig
from qloom.models.training.fit_procedure import train_and_calibrate
from qloom.models.training.objectives import CircuitObjective, FiniteShotObjective
from qloom.models.training.trainer import EncoderState, Trainer
lazy from qloom import hardware

DEFAULT_SHOTS = 1024
# An SPSA step estimates one directional derivative, so its default epoch count is multiplied.
_SPSA_EPOCH_FACTOR = 10
# The learning rate of a warm start, and of the final epochs under noise, relative to the peak.
_WARM_START_LR_SCALE = 0.5
# The noisy stage is too short to recover from larger steps: they lowered the validation accuracy.
_NOISE_LR_SCALE = 0.015
_NOISE = instance_of("a qloom.Noise, a backend's name", Noise, str)


@dataclass(kw_only=True, repr=False, eq=False)
class QuantumClassifier(Classifier, IterativeEstimator, kind="variational"):
    """The base of classifiers that train a circuit. An architecture implements `_design`.

    Args:
        validation_fraction: The fraction of each class held out for early stopping and
            calibration. None selects the recipe's, usually 0.1.
        patience: Stop after this many consecutive epochs whose validation loss is significantly
            above the best. None selects it from `epochs`.
        noise: Train under a `Noise`, or under the error rates of the backend with this name.
        gradient: "exact", or an estimator that a device can run: "parameter-shift" or "spsa".
        shots: The shots for each circuit evaluation when training without exact gradients.

    Attributes:
        readout_: The map from outcome probabilities to class logits.
        simulation_circuit_: A cheaper circuit with the outcomes of `circuit_`, or None.
        head_: The classical layers that replace the circuit in an ablation, or None.
    """

    validation_fraction: Annotated[float | None, real_range(0, below=1) | NONE] = None
    patience: Annotated[int | None, integer_range(1) | NONE] = None
    noise: Annotated[Noise | str | None, _NOISE | NONE] = None
    gradient: Annotated[str, one_of("exact", "parameter-shift", "spsa")] = "exact"
    shots: Annotated[int | None, SHOTS] = None

    readout_: Readout = field(init=False)
    simulation_circuit_: Circuit | None = field(init=False, metadata={"key": "trained_on"})
    head_: Sequence[Transform] | None = field(init=False)

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        """Fit the steps before the circuit, drawing any randomness from `trainer.create_rng`."""
        raise InputError(
            "QuantumClassifier has no architecture. Fit a subclass that implements `_design`. To "
            "refit a loaded model, import the module of its class before loading it."
        )

    def fit_encoder(self, X: Any, y: Any, *, groups: Any = None) -> EncoderState:
        """Train only the networks that `fit` finishes before the circuit trains.

        Args:
            X: Samples, as for `fit`.
            y: Labels of shape (n_samples,).
            groups: The group of each sample, shape (n_samples,).

        Returns:
            Their arrays, for `fit_variant`. The estimator stays unfitted.
        """
        trainer = Trainer(self._create_training_state())
        training_data = self._read_training_data(X, y, groups=groups).normalize()
        self._design(training_data, trainer)
        return trainer.completed_stages

    def fit_variant(
        self,
        X: Any,
        y: Any,
        ablation: Ablation | None = None,
        *,
        groups: Any = None,
        encoder_state: EncoderState | None = None,
    ) -> Self:
        """Fit the model with a modified specification, or with an already trained encoder.

        Args:
            X: Samples, as for `fit`.
            y: Labels, as for `fit`.
            ablation: A function from the model's `Design` to the one that is trained.
            groups: Group labels, as for `fit`.
            encoder_state: The result of `fit_encoder` for the same samples, seed and encoder.

        Returns:
            The fitted estimator.
        """
        training_data = self._read_training_data(X, y, groups=groups)
        trainer = Trainer(self._create_training_state(), completed_stages=encoder_state)
        return self._run_fit(partial(self._fit, ablation=ablation), training_data, trainer)

    def outcome_probabilities(self, X: Any, **options: Unpack[PredictOptions]) -> Array:
        """Compute the distribution of the circuit's measurement outcomes.

        Args:
            X: Samples in the form that `fit` received.
            **options: The keyword arguments of `predict`.

        Returns:
            Shape (n_samples, n_outcomes). Bit i of a column index is measured qubit i.
        """
        return self._simulate(
            self._check_input(X), np.asarray, self._resolve_measurement(**options)
        )

    def class_probabilities(self, outcomes: Array) -> Array:
        """Convert outcome probabilities or measured frequencies as `predict_proba` does.

        Args:
            outcomes: An array of shape (n_samples, n_outcomes).

        Returns:
            Calibrated probabilities of shape (n_samples, n_classes).
        """
        check_is_fitted(self)
        logits = self.readout_.compute_logits(outcomes)
        return np.asarray(softmax(self.inverse_temperature_ * logits, axis=1))

    def to_qiskit(
        self,
        x: Any = None,
        *,
        reuse_qubits: bool = False,
        check: bool = True,
        max_loading_gates: int | None = None,
    ) -> Any:
        """Export the trained circuit to Qiskit.

        Args:
            x: One raw sample. If None, the inputs become named parameters.
            reuse_qubits: Reset each qubit after its last gate, and reuse it.
            check: Simulate the export in Qiskit, and compare it with the engine's result.
            max_loading_gates: Load amplitudes approximately, with at most this many two-qubit
                gates.

        Returns:
            A `QuantumCircuit` with measurements; see `hardware.to_qiskit`.
        """
        check_is_fitted(self)
        return hardware.to_qiskit(
            self, x, reuse_qubits=reuse_qubits, check=check, max_loading_gates=max_loading_gates
        )

    def get_label_map(self) -> dict[str, Any]:
        """Return the rule that maps measured outcomes to a label, as JSON values for an export."""
        check_is_fitted(self)
        labels = self.classes_.tolist()
        return {"classes": labels} | self.readout_.describe_rule(labels)

    @property
    def can_train_with_shots(self) -> bool:
        return self.gradient != "exact"

    @property
    def n_classical_parameters_(self) -> int:
        head_size = sum(layer.n_parameters for layer in self.head_ or ())
        return super().n_classical_parameters_ + head_size

    def _compute_logits(self, X: Array, measurement: Measurement) -> Array:
        if self.head_:
            return self._map_encoded(X, partial(apply_transforms, self.head_))
        return self._simulate(X, self.readout_.compute_logits, measurement)

    def _simulate(
        self, X: Array, function: Callable[[Array], Array], measurement: Measurement
    ) -> Array:
        """Apply `function` to the outcome probabilities or frequencies of each chunk of X."""
        shots, rng, noise, max_loading_gates = measurement
        circuit, loader = _select_circuit(self.circuit_, self.simulation_circuit_, noise), None
        if max_loading_gates is not None:
            loader = hardware.get_amplitude_loader(circuit, max_loading_gates)
            circuit = loader.circuit
        # In float32, a sample's result would depend slightly on its index in the batch.
        program = engine.compile(circuit, "float64", self.device, threads=self.threads, noise=noise)

        def run_circuit(inputs: Array) -> Array:
            inputs = loader.fit(inputs).angles if loader else inputs
            outcomes = program.probabilities(inputs, self.weights_)
            return function(engine.sample(outcomes, shots, rng) if shots and rng else outcomes)

        return self._map_encoded(X, run_circuit, circuit.n_outcomes)

    def _fit(
        self, training_data: TrainingData, trainer: Trainer, ablation: Ablation | None = None
    ) -> dict[str, Any]:
        # `_design` may train an encoder, so reject invalid class weights and backend names first.
        weighted_data = self._apply_class_weight(training_data)
        noise_source = resolve_noise_source(self.noise)
        build_design = self._design_warm_start if self._is_warm_start else self._design
        design = build_design(training_data, trainer)
        design = replace(design, training=self._configure_training(design.training))
        design = ablation(design) if ablation else design
        inputs = training_data.transform(design.steps) if design.inputs is None else design.inputs
        samples, config = weighted_data.to_batch(inputs), design.training

        weights, head, noise = np.atleast_2d(design.weights)[0].astype(np.float64), None, None
        if design.head is None:
            noise = compute_error_rates(noise_source, design.circuit)
            scale = self._train_circuit(design, weights, noise, samples, trainer)
        else:
            widths = [*design.head, training_data.n_classes]
            head, scale, config = train_head(trainer, widths, design, samples)
        if self._is_warm_start and scale == config.beta:
            # This fit had no validation set, so the earlier calibration is the best estimate.
            scale = self.inverse_temperature_
        encoder, decoder = design.encoder.freeze() if design.encoder else ([], [])
        return design.extra | {
            "steps": [*design.steps, *encoder],
            "decoder": [] if design.decoder is None else [*decoder, *design.decoder],
            "encoder_arrays": design.encoder and design.encoder.get_arrays(),
            "circuit": design.circuit,
            "simulation_circuit": design.simulation_circuit,
            "weights": weights,
            "readout": design.readout,
            "head": head,
            "inverse_temperature": scale,
            "noise": noise,
            "settings": {"n_qubits": design.circuit.n_qubits}
            | config.get_settings()
            | design.settings,
        }

    def _design_warm_start(self, training_data: TrainingData, trainer: Trainer) -> Design:
        """Return the specification that continues the fitted model."""
        # The fitted steps replace those of the new design, so no encoder needs to train for it.
        idle_trainer = trainer.fork()
        idle_trainer.stop_requested = True
        design = self._design(training_data, idle_trainer)
        if design.circuit != self.circuit_:
            raise InputError(
                ParameterRef("warm_start"),
                " requires the fitted circuit, which these options and samples change.",
            )
        config = design.training
        config = replace(config, learning_rate=config.learning_rate * _WARM_START_LR_SCALE)
        if config.validation_fraction:
            # The model has trained on all samples of its earlier fit, so they cannot validate it.
            config = replace(config, validation_fraction=0.0, n_synthetic_samples=0)
        encoder, fitted = design.encoder, None
        if encoder and self._can_restore(encoder):
            fitted = self._restore_encoder(encoder)
        elif encoder:
            encoder, config = None, replace(config, augment=None, n_synthetic_samples=0)
        steps, decoder = fitted or (self.steps_, self.decoder_)
        return replace(
            design,
            weights=self.weights_,
            training=config,
            steps=steps,
            encoder=encoder,
            decoder=None if design.decoder is None else decoder,
            inputs=None,
        )

    def _train_circuit(
        self, design: Design, weights: Array, noise: Noise | None, samples: Batch, trainer: Trainer
    ) -> float:
        """Train `weights` and the encoder in place, and return the inverse temperature."""
        config = design.training
        if not (design.trainable or design.encoder):
            return config.beta
        build_objective = partial(self._build_objective, design, weights, trainer.threads)
        train = partial(train_and_calibrate, samples=samples, config=config)
        if design.trainable and len(starts := np.atleast_2d(design.weights)) > 1:
            # Starts are ranked without gate noise, which allows the cheaper circuit.
            weights[:] = trainer.select_start(build_objective(design.training_noise), starts, train)
        objective = build_objective(design.training_noise if noise is None else noise)
        if config.optimizer == "cobyla":
            evaluate = partial(objective.evaluate_weights, samples, config.shots)
            weights[:] = run_cobyla(trainer, "circuit", evaluate, weights.copy(), config.epochs)
            return config.beta
        if not (noise and noise.has_gate_noise and design.noisy_fraction < 1):
            return train(trainer, objective)
        scale = train(trainer, build_objective(design.training_noise))
        epochs = math.ceil(exact_epochs := design.noisy_fraction * config.epochs)
        config = replace(
            config,
            epochs=epochs,
            rows_per_epoch=math.ceil(exact_epochs / epochs * len(samples.labels)),
            learning_rate=config.learning_rate * _NOISE_LR_SCALE,
        )
        trainer.run_gradient_descent("noise", objective, samples, config)
        return scale

    def _configure_training(self, config: TrainingConfig) -> TrainingConfig:
        config = super()._configure_training(config)
        config = config.override(
            validation_fraction=self.validation_fraction, patience=self.patience, shots=self.shots
        )
        gradient = ParameterRef("gradient", self.gradient)
        if self.gradient == "exact":
            if self.shots and config.optimizer != "cobyla":
                raise InputError(
                    ParameterRef("shots"),
                    " does not apply to ",
                    gradient,
                    ". Choose 'parameter-shift' or 'spsa'.",
                )
            return config
        if config.optimizer == "cobyla":
            best = ParameterRef("recipe", "best")
            raise InputError(gradient, " does not apply to training by COBYLA. Use ", best, ".")
        if self.gradient == "spsa" and self.epochs is None:
            config = replace(config, epochs=_SPSA_EPOCH_FACTOR * config.epochs)
        # Each synthetic sample would cost shots.
        return replace(config, shots=config.shots or DEFAULT_SHOTS, n_synthetic_samples=0)

    def _build_objective(
        self, design: Design, weights: Array, threads: int, noise: Noise | None
    ) -> CircuitObjective:
        is_exact = self.gradient == "exact"
        cheaper_circuit = design.simulation_circuit if is_exact else None
        circuit = _select_circuit(design.circuit, cheaper_circuit, noise)
        program = engine.compile(circuit, "float32", self.device, noise=noise, threads=threads)
        config, lr_scale = design.training, design.lr_scale if design.trainable else 0.0
        arguments = program, design.readout, weights, config.beta, design.encoder, lr_scale
        if is_exact:
            return CircuitObjective(*arguments)
        return FiniteShotObjective(*arguments, gradient=self.gradient, shots=config.shots)


def _select_circuit(full: Circuit, cheaper: Circuit | None, noise: Noise | None) -> Circuit:
    """Gate noise acts on the gates that a device would run, so it requires the full circuit."""
    return full if cheaper is None or (noise and noise.has_gate_noise) else cheaper
