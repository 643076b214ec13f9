"""The parts of `Run.inspect`: a model's structure, its cost, and its accuracy under noise."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from qloom import engine
from qloom.data import Samples
from qloom.errors import InputError, QloomWarning, TooCostlyError
from qloom.models import Classifier, QuantumClassifier
from qloom.runs.evaluation import Evaluation, get_model_size
from qloom.runs.measurement import Measurement
from qloom.runs.reporting import describe_options
lazy from qloom import hardware

log = logging.getLogger(__name__)

# These keep an estimate to a few seconds. Approximate loading is fitted for each sample.
_MAX_FLOPS = 100_000_000_000
_MIN_SAMPLES, _MAX_SAMPLES, _MAX_LOADED_SAMPLES = 30, 10_000, 300


def describe_model(model: Classifier) -> dict[str, Any]:
    """Return the model's options and sizes, its gates, and the cost of simulating them."""
    # The fidelity kernel compares whole states, so it never runs a contraction.
    method = "statevector" if getattr(model, "kernel", None) == "fidelity" else "auto"
    circuit, program = model.circuit_, engine.compile(model.circuit_, method=method)
    return {
        "options": describe_options(model),
        "input_shape": list(model.input_shape_),
        "classes": model.classes_.tolist(),
        **get_model_size(model),
        "measured_qubits": list(circuit.measure),
        "gates": dict(Counter(operation.gate for operation in circuit.operations).most_common()),
        "method": program.method,
        "flops_per_sample": int(program.cost.flops),
        "working_bytes": int(program.cost.bytes),
    }


def compute_device_cost(
    model: Classifier, backend: Any, reuse_qubits: bool, max_loading_gates: int | None
) -> dict[str, Any] | None:
    """Return `hardware.device_cost` of the model's circuit, or None if it is too large."""
    try:
        return hardware.device_cost(
            model.circuit_,
            model.weights_,
            backend,
            reuse_qubits=reuse_qubits,
            max_loading_gates=max_loading_gates,
        )
    except TooCostlyError as error:
        log.warning(error)
        return None


def estimate_accuracy(
    model: Classifier, load_test_set: Callable[[], Samples], how: Measurement
) -> dict[str, Any] | None:
    """Simulate `how` on as many random test samples as a few seconds allow.

    Returns:
        The accuracy, its interval, the ideal accuracy on the same samples, and their count. None
        if `how` is exact, or, with a warning, if no estimate can be made.
    """
    if not how.get_settings() or not isinstance(model, QuantumClassifier):
        return None
    try:
        test = load_test_set()
        indices = np.random.default_rng(0).permutation(len(test))[: _get_sample_limit(model, how)]
        subset = test.take(np.sort(indices))
        evaluation = Evaluation.compute(model, subset, how, Path(), n_overlap=0)
    except (InputError, TooCostlyError) as error:
        log.warning(QloomWarning("The accuracy is not estimated. ", *error.parts))
        return None
    scores = evaluation.scores
    summary = {"accuracy": scores.accuracy, "interval": scores.interval, "n_test": scores.n_test}
    return summary | evaluation.summarize_measurement()


def _get_sample_limit(model: QuantumClassifier, how: Measurement) -> int:
    circuit, max_samples, max_gates = model.circuit_, _MAX_SAMPLES, how.max_loading_gates
    if max_gates is not None:
        circuit = hardware.get_amplitude_loader(circuit, max_gates).circuit
        max_samples = _MAX_LOADED_SAMPLES
    noise = model.noise_for(how.noise, max_loading_gates=max_gates)
    flops = engine.compile(circuit, "float64", threads=model.threads, noise=noise).cost.flops
    if flops * _MIN_SAMPLES > _MAX_FLOPS:
        raise TooCostlyError(
            f"The noisy simulation takes {flops:.1e} FLOP per sample. Evaluate the run to get it."
        )
    return int(min(max_samples, _MAX_FLOPS // max(flops, 1)))
