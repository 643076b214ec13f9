"""Ablations: the specification of a model with one component removed or replaced."""

import math
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from qloom.circuits import Weight, remove_entanglers
from qloom.errors import InvalidParameterError, QloomError
from qloom.models import Ablation, Classifier, Design, EncoderState, QuantumClassifier

HEADS = ("linear", "matched")
_MIN_HIDDEN_WIDTH = 2
# A network with more than this many times the circuit's parameters is not a match.
_MAX_PARAMETER_RATIO = 2


class NoMatchError(QloomError):
    """No network on the circuit's inputs has as few parameters as the circuit."""


def use_linear_head(design: Design) -> Design:
    """Replace the circuit with one dense layer."""
    return replace(design, head=())


def use_matched_head(design: Design) -> Design:
    """Replace the circuit with the narrowest two-layer network with as many parameters."""
    n_inputs, n_weights = design.circuit.n_inputs, design.circuit.n_weights
    n_classes = design.n_classes
    unit_size = n_inputs + 1 + n_classes
    width = max(math.ceil((n_weights - n_classes) / unit_size), _MIN_HIDDEN_WIDTH)
    if (size := width * unit_size + n_classes) > _MAX_PARAMETER_RATIO * n_weights:
        raise NoMatchError(
            f"the smallest network on the circuit's {n_inputs:,} inputs has {size:,} parameters, "
            f"and the circuit has {n_weights:,}"
        )
    return replace(design, head=(width,))


def make_separable(design: Design) -> Design:
    """Remove the circuit's entangling gates."""
    circuit = remove_entanglers(design.simulation_circuit or design.circuit)
    return replace(design, circuit=circuit, simulation_circuit=None)


def freeze_circuit(design: Design) -> Design:
    """Keep the circuit's initial weights."""
    return replace(design, trainable=False)


ABLATIONS: dict[str, Ablation] = {
    "linear": use_linear_head,
    "matched": use_matched_head,
    "separable": make_separable,
    "untrained": freeze_circuit,
}


def list_ablations(model: Classifier) -> list[str]:
    """Return the names of the ablations that apply to `model`."""
    return list(ABLATIONS) if isinstance(model, QuantumClassifier) else ["separable"]


def fit_ablation(
    model: Classifier,
    name: str | None,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    encoder_state: EncoderState | None = None,
) -> Classifier:
    """Fit a clone of `model` under the ablation `name`, or unchanged if that is None."""
    if name and name not in (names := list_ablations(model)):
        raise InvalidParameterError("name", f"one of {', '.join(names)}", name)
    model = clone(model)
    if isinstance(model, QuantumClassifier):
        ablation = ABLATIONS[name] if name else None
        return model.fit_variant(X, y, ablation, groups=groups, encoder_state=encoder_state)
    if name:
        model.set_params(entangle=False)
    return model.fit(X, y, groups=groups)


def get_circuit_size(fitted: Classifier, name: str | None) -> tuple[int, int]:
    """Return the numbers of qubits and of trained circuit weights under the ablation `name`."""
    circuit = fitted.circuit_
    if name == "separable" and fitted.n_circuit_parameters_:
        variables = {variable for op in circuit.operations for variable in op.variables}
        return circuit.n_qubits, sum(isinstance(variable, Weight) for variable in variables)
    return 0 if name in HEADS else circuit.n_qubits, 0 if name else fitted.n_circuit_parameters_
