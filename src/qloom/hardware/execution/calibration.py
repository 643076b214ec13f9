"""Conversion of a backend's calibration to `Noise`."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.transpiler import Target

from qloom.circuits import Circuit, Noise, Operation, prune_light_cone
from qloom.circuits.noise import GateError
from qloom.engine.planning.gate_counts import count_cx, count_loading_cx
from qloom.errors import InvalidParameterError
from qloom.hardware.execution.devices import resolve_backend
from qloom.hardware.execution.transpile import iter_errors, transpile_for
from qloom.hardware.synthesis.basis_gates import Qubits

# The SX or X pulses of a one-qubit gate. Any other gate takes two.
_PULSE_COUNTS = dict.fromkeys(["id", "z", "s", "sdg", "t", "tdg", "rz", "p"], 0)
_PULSE_COUNTS |= dict.fromkeys(["x", "y", "h", "sx", "sxdg"], 1)
# The default for a coherence time that the calibration omits.
_UNLIMITED_SECONDS = 1e9


def noise_from_backend(backend: Any, circuit: Circuit, weights: ArrayLike | None = None) -> Noise:
    """Return the errors of the physical qubits that `circuit` is transpiled onto.

    A circuit that is wider than the backend is transpiled with qubit reuse.

    Args:
        backend: A calibrated `BackendV2`, or its name.
        circuit: The circuit, such as `model.circuit_`.
        weights: Shape (n_weights,). The default is generic values, at which no gates cancel.

    Returns:
        Noise with each measured qubit's two readout errors. If the circuit needs no routing,
        `gate_errors` has each gate's depolarizing error and relaxation. Otherwise `one_qubit` is
        the mean error of the pulses, and `two_qubit` absorbs all other gate error, so that the
        probability of an error-free shot is the same as on the backend.
    """
    if (backend := resolve_backend(backend, "noise")) is None:
        raise InvalidParameterError("backend", "a Qiskit BackendV2 or a backend name", None)
    if weights is None:
        weights = np.random.default_rng(0).uniform(0.1, 1, circuit.n_weights)
    is_wide = circuit.n_qubits > backend.num_qubits
    transpiled = transpile_for(circuit, weights, backend, reuse_qubits=is_wide)
    gates = [item for item in iter_errors(transpiled, backend.target) if item[0] != "measure"]
    operations = prune_light_cone(circuit.operations, circuit.measure)

    pulses = [math.log1p(-error) for _, qubits, error in gates if error and len(qubits) == 1]
    n_single = sum(op.n_qubits == 1 for op in operations) + (circuit.n_amplitude_qubits == 1)
    n_cx = sum(count_cx(operations)) + count_loading_cx(circuit.n_amplitude_qubits)
    # Transpiling merges one-qubit gates, which may leave fewer pulses than there were gates.
    pulse = sum(pulses) / max(len(pulses) if n_cx else 1, n_single)
    remainder = sum(math.log1p(-error) for _, _, error in gates) - n_single * pulse
    rates = _to_rate(pulse, 1), _to_rate(remainder / n_cx, 2) if n_cx else 0.0

    gate_errors, layout = [], transpiled.layout
    if layout and any(rates) and not is_wide and not circuit.amplitudes:
        physical = layout.initial_index_layout(filter_ancillas=True)
        if physical == layout.final_index_layout():
            gate_errors = _attribute_errors(operations, physical, gates, backend.target)
    return Noise(*rates, get_readout_noise(backend, transpiled).readout, gate_errors)


def get_readout_noise(backend: Any, transpiled: QuantumCircuit) -> Noise:
    """Return the readout error of the physical qubit that each classical bit is measured on."""
    errors = np.zeros((transpiled.num_clbits, 2))
    for step in transpiled.get_instructions("measure"):
        bit, qubit = (transpiled.find_bit(wires[0]).index for wires in (step.clbits, step.qubits))
        errors[bit] = read_readout_errors(backend, qubit)
    return Noise(readout=errors)


def read_readout_errors(backend: Any, qubit: int) -> tuple[float, float]:
    """Return P(1|0) and P(0|1). Only IBM's backends have both: a `Target` has their mean."""
    properties: Any = backend.properties() if hasattr(backend, "properties") else None
    values = properties.qubit_property(qubit) if hasattr(properties, "qubit_property") else {}
    if {"prob_meas1_prep0", "prob_meas0_prep1"} <= values.keys():
        return values["prob_meas1_prep0"][0], values["prob_meas0_prep1"][0]
    error = getattr(backend.target["measure"].get((qubit,)), "error", None) or 0.0
    return error, error


def _attribute_errors(
    operations: Sequence[Operation],
    physical: Sequence[int],
    gates: Sequence[tuple[str, Qubits, float]],
    target: Target,
) -> list[GateError]:
    """Divide the error on each physical qubit and pair among the operations on it.

    Returns no errors if an operation has more than two qubits, or if the circuit was routed.
    """
    if any(op.n_qubits > 2 for op in operations):
        return []
    # Operations share in proportion to their native gates.
    sizes: dict[tuple[str, Qubits], list[float]] = defaultdict(list)
    totals: dict[frozenset[int], float] = defaultdict(float)
    for op, n_cx in zip(operations, count_cx(operations), strict=True):
        sizes[op.gate, op.all_qubits].append(n_cx or _PULSE_COUNTS.get(op.gate, 2))
        totals[frozenset(physical[q] for q in op.all_qubits)] += sizes[op.gate, op.all_qubits][-1]
    fidelities: dict[frozenset[int], float] = defaultdict(lambda: 1.0)
    durations: dict[frozenset[int], float] = defaultdict(float)
    for (name, qubits, error), count in Counter(gates).items():
        duration = getattr(target[name].get(qubits), "duration", None) or 0.0
        if (error or duration) and not totals[frozenset(qubits)]:
            return []
        relaxation = _build_error(name, qubits, 0.0, duration, qubits, target)
        fidelities[frozenset(qubits)] *= _remove_relaxation(error, relaxation) ** count
        durations[frozenset(qubits)] += count * duration
    errors = []
    for (gate, qubits), values in sizes.items():
        wires = tuple(physical[qubit] for qubit in qubits)
        key = frozenset(wires)
        fraction = sum(values) / len(values) / (totals[key] or 1)
        rate, duration = 1 - fidelities[key] ** fraction, fraction * durations[key]
        errors.append(_build_error(gate, qubits, rate, duration, wires, target))
    return errors


def _build_error(
    gate: str, qubits: Qubits, rate: float, duration: float, physical: Qubits, target: Target
) -> GateError:
    if not duration or not target.qubit_properties:
        return GateError(gate, qubits, rate)
    properties = [target.qubit_properties[qubit] for qubit in physical]
    t1 = tuple(qubit.t1 or _UNLIMITED_SECONDS for qubit in properties)
    # A calibration can exceed the physical limit of 2 * t1.
    t2 = tuple(min(p.t2 or math.inf, 2 * time) for p, time in zip(properties, t1, strict=True))
    return GateError(gate, qubits, rate, duration, t1, t2)


def _remove_relaxation(error: float, relaxation: GateError) -> float:
    """Return 1 - the depolarizing rate that, with `relaxation`, has process infidelity `error`."""
    mixed = 4.0 ** -len(relaxation.qubits)
    return min((1 - error - mixed) / (relaxation.compute_relaxation_fidelity() - mixed), 1)


def _to_rate(log_fidelity: float, n_qubits: int) -> float:
    """Return the depolarizing rate that has this log process fidelity."""
    return float(np.clip(-math.expm1(log_fidelity) / (1 - 4**-n_qubits), 0, 1))
