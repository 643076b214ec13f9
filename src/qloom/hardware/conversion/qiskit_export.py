"""Export of a fitted model to a Qiskit circuit, and of that circuit to OpenQASM 3 or QPY."""

import io
import json
import logging
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, qasm3, qpy

from qloom import engine
from qloom._utils.constraints import one_of
from qloom._utils.typing import Array
from qloom.circuits.expressions import evaluate
from qloom.errors import InputError, ParameterRef, QloomError
from qloom.hardware.conversion.verification import simulate
from qloom.hardware.loading.loader import get_amplitude_loader
from qloom.hardware.model_protocol import Model
from qloom.hardware.synthesis.basis_gates import REGISTER
from qloom.hardware.synthesis.synthesizer import SynthesizedCircuit, synthesize

log = logging.getLogger(__name__)

TOLERANCE = 1e-6
FORMATS = ("qasm3", "qpy")


def to_qiskit(
    model: Model,
    x: Any = None,
    *,
    reuse_qubits: bool = False,
    check: bool = True,
    max_loading_gates: int | None = None,
) -> QuantumCircuit:
    """Export a fitted model's circuit in basis gates, with data encoding and measurements.

    Args:
        model: A fitted classifier.
        x: One raw sample. If None, parameter x<i> stands for column i of `model.encode(X)`; an
            amplitude-encoded model has no such form.
        reuse_qubits: Whether to reset and reuse finished qubits, to fit a smaller device.
        check: Whether to simulate the export in Qiskit, if it is small enough, and raise
            QloomError if it disagrees with the engine.
        max_loading_gates: Load amplitudes approximately, with at most this many two-qubit gates.

    Returns:
        A circuit whose classical bit i is bit i of the outcome. Its `metadata` maps outcomes to
        labels, and holds the largest difference from the engine's probabilities as "deviation".
        With `max_loading_gates`, it also holds the "loading_fidelity".

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from qloom import TensorNetworkClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = TensorNetworkClassifier(n_qubits=4, encoder="pca", epochs=1).fit(X, y)
        >>> to_qiskit(model, X[0]).metadata["outcome_labels"]
        [0, 1, 2, 0]
    """
    source, loading = model.circuit_, {}
    if x is None and source.amplitudes:
        problem = "An amplitude-encoded model is exported for one sample at a time. Pass "
        raise InputError(problem, ParameterRef("x"), ".")
    row = _make_probe_row(source.n_inputs) if x is None else model.encode(_to_batch(x, model))[0]
    if max_loading_gates is not None:
        loader = get_amplitude_loader(source, max_loading_gates)
        (row,), (loading["loading_fidelity"],) = loader.fit(row[None])
        source = loader.circuit
    synthesized = synthesize(source, model.weights_, reuse_qubits, np.iscomplexobj(row))
    circuit = synthesized.circuit.copy() if x is None else synthesized.bind(row)
    circuit.name = synthesized.circuit.name  # Binding adds a counter, and files should not differ.
    metadata = {
        "outcome": f"The integer whose bit i is {REGISTER}[i].",
        **model.get_label_map(),
        **({"parameters": _describe_parameters(synthesized)} if x is None else {}),
        **loading,
        "deviation": _measure_deviation(model, synthesized, row) if check else None,
    }
    # QPY takes only JSON's own types, and a label may be a date.
    circuit.metadata = json.loads(json.dumps(metadata, default=str))
    return circuit


def dumps(circuit: QuantumCircuit, format: str) -> bytes:
    """Serialize an exported circuit.

    Args:
        circuit: The result of `to_qiskit`.
        format: "qasm3", which holds the metadata as comments, or "qpy".

    Returns:
        The contents of the file.
    """
    one_of(*FORMATS).check("format", format)
    if format == "qpy":
        # The oldest version that can be written, as an older Qiskit cannot read newer ones.
        qpy.dump(circuit, file := io.BytesIO(), version=qpy.QPY_COMPATIBILITY_VERSION)
        return file.getvalue()
    version, body = qasm3.dumps(circuit, disable_constants=True).split("\n", 1)
    # The same gate up to a phase, under a name that Qiskit's experimental parser also supports.
    body = body.replace("\nU(", "\nu3(")
    # As JSON in ASCII, no label can end its comment's line.
    comments = [f"// qloom {key}: {json.dumps(value)}" for key, value in circuit.metadata.items()]
    return "\n".join([version, *comments, body]).encode()


def _to_batch(x: Any, model: Model) -> Any:
    """Return a row, an image, a Series, or a batch of one of them, as a batch of one."""
    if hasattr(x, "to_frame"):
        return x.to_frame().T.infer_objects()
    if np.ndim(x) <= len(model.input_shape_) and not hasattr(x, "columns"):
        return x[None] if isinstance(x, np.ndarray) else [x]
    if len(x) != 1:
        problem = f" must be one sample, of shape {model.input_shape_}; got shape {np.shape(x)}."
        raise InputError(ParameterRef("x"), problem)
    return x


def _make_probe_row(n_inputs: int) -> Array:
    """Return distinct input values that lie in the domain of every angle function."""
    return np.random.default_rng(0).uniform(0.1, 0.9, n_inputs)


def _describe_parameters(synthesized: SynthesizedCircuit) -> dict[str, str]:
    inputs = [f"encoded[{index}]" for index in range(synthesized.source.n_inputs)]

    def get_formatter(name: str) -> Any:
        return lambda *arguments: f"{name}({', '.join(map(str, arguments))})"

    return {
        parameter.name: evaluate(synthesized.formulas[parameter.name], inputs, (), get_formatter)
        for parameter in synthesized.circuit.parameters
    }


def _measure_deviation(model: Model, synthesized: SynthesizedCircuit, row: Array) -> float | None:
    actual = simulate(synthesized.bind(row))
    if actual is None:
        log.warning("The export is too large for Qiskit to simulate, so it was not checked.")
        return None
    expected = engine.compile(synthesized.source, "float64").probabilities(
        row[None], model.weights_
    )
    deviation = float(np.abs(actual - expected[0]).max())
    if not deviation <= TOLERANCE:
        raise QloomError(
            f"The exported circuit's outcome probabilities are {deviation:.1e} from the engine's. "
            "This is a bug in qloom or Qiskit; please report it."
        )
    return deviation
