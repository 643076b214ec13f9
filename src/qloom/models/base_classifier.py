"""The interface that variational and kernel classifiers share."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, TypedDict, Unpack

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from qloom._utils.constraints import NONE, instance_of, integer_range, one_of
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Noise
from qloom.data import sample_stratified
from qloom.engine.finite_shots import MAX_SHOTS
from qloom.errors import InputError, InvalidParameterError, MessagePart, ParameterRef, QloomWarning
from qloom.models.base import Estimator
from qloom.models.losses import compute_log_softmax
from qloom.models.preprocessing.training_data import TrainingData
lazy from qloom import hardware

SHOTS = integer_range(1, MAX_SHOTS) | NONE
# A fitted model is checked for constant predictions on a few samples, and then on more.
_PROBE_SIZES = (32, 2_000)


class Measurement(NamedTuple):
    """How circuits are run. The default is exact probabilities on an ideal device."""

    shots: int | None = None
    rng: np.random.Generator | None = None
    noise: Noise | None = None
    max_loading_gates: int | None = None


class PredictOptions(TypedDict, total=False):
    """The keyword arguments of `Classifier.predict`."""

    shots: int | None
    noise: Any
    seed: int | np.random.Generator | None
    max_loading_gates: int | None


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """The base of every classifier: fitted transforms, a circuit, and calibrated class logits.

    Args:
        class_weight: "balanced", or a dict from label to its weight in the loss.

    Attributes:
        circuit_: The circuit that each sample runs.
        weights_: Its trained weights, of shape (circuit_.n_weights,).
        inverse_temperature_: The factor on the logits that calibrates `predict_proba`.
        noise_: The error rates that were simulated in training, or None.
        n_circuit_parameters_: The number of circuit weights.
        shots_spent_: The total number of shots that training used.
    """

    class_weight: Annotated[
        str | dict[Any, float] | None, one_of("balanced") | instance_of("a dict", dict) | NONE
    ] = None

    circuit_: Circuit = field(init=False)
    weights_: Array = field(init=False)
    inverse_temperature_: float = field(init=False, metadata={"key": "sharpness"})
    noise_: Noise | None = field(init=False)

    @abstractmethod
    def _compute_logits(self, X: Array, measurement: Measurement) -> Array:
        """Return uncalibrated scores, (n_samples, n_classes), for the result of `_check_input`."""

    def predict(
        self,
        X: Any,
        *,
        shots: int | None = None,
        noise: Any = None,
        seed: int | np.random.Generator | None = None,
        max_loading_gates: int | None = None,
    ) -> Array:
        """Predict a label for each sample.

        Args:
            X: Samples in the form that `fit` received.
            shots: Measure each circuit this many times. None uses exact probabilities.
            noise: A `Noise`, its three rates as text, a Qiskit backend, or a backend's name.
                None simulates an ideal device, however the model was trained.
            seed: Seeds the shots. None uses `random_state`.
            max_loading_gates: Load amplitudes approximately, with at most this many two-qubit
                gates. None loads them exactly.

        Returns:
            Labels of shape (n_samples,).
        """
        measurement = self._resolve_measurement(shots, noise, seed, max_loading_gates)
        logits = self._compute_logits(self._check_input(X), measurement)
        return np.asarray(self.classes_[logits.argmax(axis=1)])

    def predict_log_proba(self, X: Any, **options: Unpack[PredictOptions]) -> Array:
        """Return the logarithm of `predict_proba`, computed without underflow.

        Args:
            X: Samples in the form that `fit` received.
            **options: The keyword arguments of `predict`.

        Returns:
            Shape (n_samples, n_classes), in the order of `classes_`.
        """
        logits = self._compute_logits(self._check_input(X), self._resolve_measurement(**options))
        return compute_log_softmax(self.inverse_temperature_ * logits)

    def predict_proba(self, X: Any, **options: Unpack[PredictOptions]) -> Array:
        """Predict calibrated class probabilities.

        Args:
            X: Samples in the form that `fit` received.
            **options: The keyword arguments of `predict`.

        Returns:
            Shape (n_samples, n_classes), in the order of `classes_`.
        """
        logits = self._compute_logits(self._check_input(X), self._resolve_measurement(**options))
        return np.asarray(softmax(self.inverse_temperature_ * logits, axis=1))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`.

        Args:
            X: Samples in the form that `fit` received.
            y: The true labels, of shape (n_samples,).
            sample_weight: Each sample's weight in the mean. None is uniform.

        Returns:
            The weighted fraction of correct labels.
        """
        # The inherited method imports `sklearn.metrics`, which takes longer than most predictions.
        labels, predicted = column_or_1d(y), self.predict(X)
        check_consistent_length(labels, predicted, sample_weight)
        # This rejects continuous values, and a mix of strings and numbers.
        unique_labels(labels, predicted)
        return float(np.average(labels == predicted, weights=sample_weight))

    def noise_for(self, noise: Any, *, max_loading_gates: int | None = None) -> Noise | None:
        """Return the error rates that a `noise` argument specifies for this model's circuit.

        Args:
            noise: A `Noise`, its three rates as text, a Qiskit backend, a backend's name, or None.
            max_loading_gates: Load amplitudes approximately, with at most this many two-qubit
                gates.

        Returns:
            The error rates, or None for an ideal device.
        """
        check_is_fitted(self)
        source, circuit = resolve_noise_source(noise), self.circuit_
        if source is not None and max_loading_gates is not None:
            circuit = hardware.get_amplitude_loader(circuit, max_loading_gates).circuit
        return compute_error_rates(source, circuit, self.weights_)

    @property
    def can_train_with_shots(self) -> bool:
        """Whether the `shots` option applies, given the other options."""
        return True

    @property
    def shots_spent_(self) -> int:
        return sum(record.get("shots", 0) for record in self.history_)

    @property
    def n_circuit_parameters_(self) -> int:
        return len(self.weights_)

    def _resolve_measurement(
        self,
        shots: int | None = None,
        noise: Any = None,
        seed: Any = None,
        max_loading_gates: int | None = None,
    ) -> Measurement:
        SHOTS.check("shots", shots)
        (integer_range(0) | instance_of("a Generator", np.random.Generator) | NONE).check(
            "seed", seed
        )
        rng = np.random.default_rng(self.random_state if seed is None else seed) if shots else None
        noise = self.noise_for(noise, max_loading_gates=max_loading_gates)
        return Measurement(shots, rng, noise, max_loading_gates)

    def _apply_class_weight(self, training_data: TrainingData) -> TrainingData:
        """Multiply each sample's weight by the weight of its class."""
        if self.class_weight is None:
            return training_data
        classes, labels = training_data.classes, training_data.labels
        sample_weight = training_data.sample_weight
        try:
            weights = compute_class_weight(
                self.class_weight, classes=classes, y=classes[labels], sample_weight=sample_weight
            )
        except ValueError as error:
            raise InputError(ParameterRef("class_weight"), f" does not match y: {error}") from error
        if not (np.isfinite(weights) & (weights > 0)).all():
            raise InvalidParameterError("class_weight", "finite and above 0", self.class_weight)
        weights = weights[labels] * (1 if sample_weight is None else sample_weight)
        return replace(training_data, sample_weight=weights.astype(np.float32))

    def _check_fit(self, training_data: TrainingData) -> None:
        """Warn if the model predicts one class for all training samples."""
        counts = np.bincount(training_data.labels)
        order = np.random.default_rng(0).permutation(counts.sum())
        for size in _PROBE_SIZES:
            quotas = np.full(len(counts), max(size // len(counts), 1))
            X = training_data.take(sample_stratified(training_data.labels, quotas, order)).raw
            logits = self._compute_logits(X, Measurement())
            if np.ptp(predicted := logits.argmax(axis=1)):
                return
        label = self.classes_[predicted[:1]].tolist()[0]
        is_imbalanced = counts.max() > 2 * counts.min() and self.class_weight is None
        cause = _diagnose_constant_prediction(self._map_encoded(X), logits, bool(is_imbalanced))
        warning = QloomWarning(f"The model predicts {label!r} for every training sample. ", *cause)
        warnings.warn(warning, stacklevel=3)


def _diagnose_constant_prediction(
    inputs: Array, logits: Array, is_imbalanced: bool
) -> list[MessagePart]:
    if (inputs == inputs[0]).all():
        return ["The circuit's inputs are the same for all samples. Check the features of X."]
    if np.ptp(logits, axis=0).max() < 1e-9:
        return [
            "Its output does not depend on its inputs. Check that they reach a measured qubit, "
            "and do not enter only through gates that change a phase, such as RZ on |0>."
        ]
    if is_imbalanced:
        return ["The classes are imbalanced. Try ", ParameterRef("class_weight", "balanced"), "."]
    return ["Training has probably not converged, or the features do not separate the classes."]


def resolve_noise_source(noise: Any) -> Any:
    """Convert text to the `Noise` or the backend that it names. Other values are unchanged."""
    if not isinstance(noise, str):
        return noise
    return hardware.find_device(noise).backend if noise[:1].isalpha() else Noise.parse(noise)


def compute_error_rates(
    source: Any, circuit: Circuit, weights: Array | None = None
) -> Noise | None:
    """Return `source` if it is a `Noise` or None, and otherwise that backend's error rates."""
    if isinstance(source, Noise | None):
        return source
    return hardware.noise_from_backend(source, circuit, weights)
