"""Converts a PennyLane QNode to a circuit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pennylane as qml

from qloom.circuits import PADDING, Circuit, Input, Weight
from qloom.errors import InputError, InvalidParameterError
from qloom.pennylane.symbolic import SymbolicArray, flatten_angles, make_symbolic_arrays
lazy from qloom.pennylane import lowering


def from_pennylane(
    qnode: Any,
    input_shape: int | Sequence[int] | None = None,
    weight_shapes: Mapping[str, int | Sequence[int]] | None = None,
) -> Circuit:
    """Convert a QNode, with its inputs, its weights and the arithmetic on them kept symbolic.

    The QNode is called as `qnode(inputs=..., **weights)`, as `TorchLayer` calls it. Mid-circuit
    measurements are converted by deferred measurement. The global phase is dropped.

    Args:
        qnode: A QNode, on any device.
        input_shape: The shape of one sample. None if the QNode has no argument `inputs`.
        weight_shapes: The shape of each other argument. As in `TorchLayer`, the integer 1 means a
            scalar, and any other integer a vector.

    Returns:
        A circuit whose inputs are the sample in C order, and whose weights are the arguments in
        the order of `weight_shapes`, each in C order. It measures the wires that the QNode
        measures, so that its probabilities equal `qml.probs` of those wires column for column, and
        the letters of a Pauli string are in the order of those wires.

    Raises:
        InputError: If an operator is unsupported, or if the QNode's structure depends on the value
            of an input or weight.

    Example:
        >>> @qml.qnode(qml.device("default.qubit"))
        ... def qnode(inputs, weights):
        ...     qml.AngleEmbedding(np.arccos(inputs), wires=range(3))
        ...     qml.StronglyEntanglingLayers(weights, wires=range(3))
        ...     return qml.probs(wires=[0, 1])
        >>> from_pennylane(qnode, input_shape=(3,), weight_shapes={"weights": (2, 3, 3)})
        Circuit(n_qubits=3, measure=(1, 0), n_inputs=3, n_weights=18)
    """
    if not isinstance(qnode, qml.QNode):
        raise InvalidParameterError("qnode", "a pennylane.QNode", qnode)
    shapes = {
        name: () if shape == 1 else _to_shape("weight_shapes", shape)
        for name, shape in (weight_shapes or {}).items()
    }
    sample_shape = (0,) if input_shape is None else _to_shape("input_shape", input_shape)
    (sample,) = make_symbolic_arrays(Input, [sample_shape])
    weights = dict(zip(shapes, make_symbolic_arrays(Weight, shapes.values()), strict=True))
    sizes = {"n_inputs": sample.size, "n_weights": sum(array.size for array in weights.values())}
    try:
        tape = _record_tape(qnode, None if input_shape is None else sample, weights)
        return _convert_tape(tape, qnode.device.wires, sizes)
    # The QNode is the user's code, so it can fail in any way on symbolic arguments.
    except Exception as error:
        raise InputError(f"Cannot convert the QNode with symbolic arguments: {error}") from error


def _to_shape(parameter: str, shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise InvalidParameterError(parameter, "a shape of integers >= 0", shape)
    return sizes


def _record_tape(qnode: Any, sample: SymbolicArray | None, weights: dict[str, Any]) -> Any:
    construct = qml.workflow.construct_tape(qnode, level="user")
    if sample is None:
        return construct(**weights)
    try:
        return construct(inputs=sample, **weights)
    except IndexError:
        # The QNode indexes a batch axis, as in `inputs[:, 0]`.
        return construct(inputs=sample[None], **weights)


def _convert_tape(tape: Any, device_wires: Any, sizes: dict[str, Any]) -> Circuit:
    order = qml.wires.Wires(device_wires or lowering.get_default_wire_order(tape))
    (tape,), _ = qml.devices.preprocess.validate_device_wires(tape, order)
    (tape,), _ = qml.defer_measurements(tape, allow_postselect=False)
    operators, prepared_wires, amplitudes = list(tape.operations), [], []
    if (
        operators
        and isinstance(operators[0], qml.StatePrep)
        and operators[0].data[0].dtype == object
    ):
        preparation = operators.pop(0)
        prepared_wires, amplitudes = list(preparation.wires), _get_amplitudes(preparation.data[0])
    if len(tape.measurements) == 1 and isinstance(tape[-1], qml.measurements.ProbabilityMP):
        operators += tape[-1].diagonalizing_gates()
    gates = list(lowering.lower_operators(operators))
    measured = list({wire: None for mp in tape.measurements for wire in mp.wires})
    # Amplitudes are loaded on the lowest qubits. Other wires keep the device's order.
    wires = dict.fromkeys([*prepared_wires, *order, *lowering.get_wires(gates), *measured])
    qubits = {wire: qubit for qubit, wire in enumerate(wires)}
    operations = lowering.build_operations(gates, qubits)
    measure = [qubits[wire] for wire in reversed(measured)]
    return Circuit(len(qubits), operations, measure, amplitudes=amplitudes, **sizes)


def _get_amplitudes(state: Any) -> list[int]:
    """Return the input column of each basis state, with the first wire as the lowest bit."""
    entries = flatten_angles(state)
    if not all(isinstance(entry, Input) or entry == 0 for entry in entries):
        raise InputError(
            "An amplitude embedding must take the inputs themselves, with pad_with=0 or no "
            "padding. Use normalize=True instead of dividing by the norm."
        )
    columns = [entry.index if isinstance(entry, Input) else PADDING for entry in entries]
    return list(np.reshape(columns, [2] * (len(columns).bit_length() - 1)).T.flat)
