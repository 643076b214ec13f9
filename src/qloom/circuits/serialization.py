"""Circuits as JSON values, for the model file."""

from typing import Any

import numpy as np

from qloom.circuits.circuit import Circuit
from qloom.circuits.expressions import Angle, Function, Input, Variable, Weight
from qloom.circuits.operation import Operation

_VARIABLES = {"x": Input, "w": Weight}


def to_dict(circuit: Circuit) -> dict[str, Any]:
    """Return the circuit as a dictionary of JSON values, which `from_dict` reads."""
    return {
        "n_qubits": circuit.n_qubits,
        "operations": list(map(_serialize_operation, circuit.operations)),
        "measure": list(circuit.measure),
        "amplitudes": list(circuit.amplitudes),
        "n_inputs": circuit.n_inputs,
        "n_weights": circuit.n_weights,
    }


def from_dict(data: dict[str, Any]) -> Circuit:
    """Return the circuit that `to_dict` serialized as `data`."""
    fields: dict[str, Any] = data | {"operations": map(_deserialize_operation, data["operations"])}
    return Circuit(**fields)


def _serialize_operation(operation: Operation) -> dict[str, Any]:
    data: dict[str, Any] = {"gate": operation.gate, "qubits": list(operation.qubits)}
    data["params"] = list(map(_serialize_angle, operation.params))
    if operation.controls:
        data |= {"controls": list(operation.controls), "control_state": operation.control_state}
    if operation.matrix is not None:
        data["matrix"] = np.array(operation.matrix).view(np.float64).tolist()
    return data


def _deserialize_operation(data: dict[str, Any]) -> Operation:
    fields: dict[str, Any] = data | {"params": map(_deserialize_angle, data["params"])}
    if "matrix" in data:
        fields["matrix"] = np.array(data["matrix"], np.float64).view(np.complex128)
    return Operation(**fields)


def _serialize_angle(angle: Angle) -> Any:
    if isinstance(angle, Function):
        return [angle.name, *map(_serialize_angle, angle.arguments)]
    return str(angle) if isinstance(angle, Variable) else angle


def _deserialize_angle(data: Any) -> Angle:
    if isinstance(data, list):
        return Function(data[0], tuple(map(_deserialize_angle, data[1:])))
    return _VARIABLES[data[0]](int(data[1:])) if isinstance(data, str) else float(data)
