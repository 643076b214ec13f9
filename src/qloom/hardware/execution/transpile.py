"""Transpilation for a backend, and the cost of the transpiled circuit."""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import ArrayLike
from qiskit import QiskitError, QuantumCircuit, transpile
from qiskit.converters import circuit_to_dag
from qiskit.transpiler import Target, TranspilerError

from qloom.circuits import Circuit
from qloom.errors import InputError, ParameterRef
from qloom.hardware.execution.devices import resolve_backend
from qloom.hardware.execution.layout import find_chain_layout, remove_dead_couplers
from qloom.hardware.loading.loader import get_amplitude_loader
from qloom.hardware.synthesis.basis_gates import Qubits, read_instructions
from qloom.hardware.synthesis.passes import reuse_wires
from qloom.hardware.synthesis.synthesizer import SynthesizedCircuit, synthesize

# IBM's gates, for when no backend is given.
_BASIS = ["rz", "sx", "x", "cz", "reset"]
# Routing is a randomized search, so a small circuit gets several attempts.
_MAX_ATTEMPTS, _GATE_BUDGET = 16, 4_000
# Each ancilla that routing adds counts as this much more error. Calibrations omit idling and
# crosstalk, and an ancilla makes a noisy simulation up to four times slower.
_ANCILLA_PENALTY = 0.05
# Larger circuits are mostly dense gates, whose synthesis the transpiler does not improve.
_MAX_GATES_TO_OPTIMIZE = 20_000


def transpile_for(
    circuit: Circuit, weights: ArrayLike, backend: Any = None, *, reuse_qubits: bool = False
) -> QuantumCircuit:
    """Transpile a circuit to a backend's gates and coupling map, with its inputs unbound.

    Dead couplers and qubits are avoided. If the two-qubit gates lie on a line, the circuit is
    placed on the chain with the least error, without routing. The result is deterministic for a
    given calibration.

    Args:
        circuit: The circuit, such as `model.circuit_`.
        weights: Shape (n_weights,).
        backend: A `BackendV2` or its name, or None for IBM's gates and all-to-all connectivity.
        reuse_qubits: Whether to reset and reuse finished qubits.

    Returns:
        The measured Qiskit circuit.
    """
    return transpile_synthesized(
        synthesize(circuit, weights, reuse_qubits), resolve_backend(backend)
    )


def transpile_synthesized(synthesized: SynthesizedCircuit, backend: Any) -> QuantumCircuit:
    """Transpile for a `BackendV2` or None, after checking that the circuit fits."""
    if backend is not None and synthesized.n_qubits > backend.num_qubits:
        problem = f"The circuit needs {synthesized.n_qubits} qubits, and {backend.name} has "
        problem += f"{backend.num_qubits}. "
        n_reused = reuse_wires(synthesized.instructions, synthesized.measure)[1]
        if n_reused > backend.num_qubits:
            raise InputError(problem, f"Choose a device with at least {n_reused} qubits.")
        option = ParameterRef("reuse_qubits", True)
        raise InputError(problem, f"It needs {n_reused} with ", option, ".")
    return _transpile(synthesized.circuit, backend)


def _transpile(circuit: QuantumCircuit, backend: Any) -> QuantumCircuit:
    level = 2 if circuit.size() <= _MAX_GATES_TO_OPTIMIZE else 1
    if backend is None:
        return transpile(circuit, basis_gates=_BASIS, optimization_level=level, seed_transpiler=0)
    options: dict[str, Any] = {"optimization_level": level}
    n_attempts = 1
    if backend.coupling_map is not None:
        target = remove_dead_couplers(backend.target)
        layout = find_chain_layout(circuit, target)
        options |= {"target": target, "initial_layout": layout}
        n_attempts = 1 if layout else min(_MAX_ATTEMPTS, 1 + _GATE_BUDGET // circuit.size())
    try:
        attempts = [
            transpile(circuit, backend, seed_transpiler=seed, **options)
            for seed in range(n_attempts)
        ]
    except TranspilerError as error:
        problem = f"{backend.name} cannot run this circuit on its working couplers"
        raise InputError(f"{problem}: {error.message}") from error

    def estimate_error(attempt: QuantumCircuit) -> float:
        n_ancillas = len(list_active_qubits(attempt)) - circuit.num_qubits
        total = sum(error for _, _, error in iter_errors(attempt, backend.target))
        return total * math.pow(1 + _ANCILLA_PENALTY, n_ancillas)

    return attempts[0] if n_attempts == 1 else min(attempts, key=estimate_error)


def iter_errors(transpiled: QuantumCircuit, target: Target) -> Iterator[tuple[str, Qubits, float]]:
    """Yield each instruction's name, physical qubits and error probability."""
    calibrations = {name: target[name] for name in transpiled.count_ops()}
    for name, qubits, *_ in read_instructions(transpiled, range(transpiled.num_qubits)):
        error = getattr(calibrations[name].get(qubits), "error", None) or 0.0
        # A gate's calibrated error is its average infidelity, d / (d + 1) of its process
        # infidelity, which is the probability of a Pauli error.
        size = 2 ** len(qubits)
        yield (
            name,
            qubits,
            error if name == "measure" else min(error * (1 + 1 / size), 1 - size**-2),
        )


def estimate_success(transpiled: QuantumCircuit, backend: Any) -> float:
    """Return the calibrated probability that a shot has no gate or readout error."""
    return math.prod(1 - error for _, _, error in iter_errors(transpiled, backend.target))


def estimate_shot_seconds(transpiled: QuantumCircuit, backend: Any) -> float | None:
    """Return the seconds of one shot and its repetition delay, or None without durations."""
    try:
        delay = backend.configuration().default_rep_delay
        return float(transpiled.estimate_duration(backend.target) + delay)
    except AttributeError, QiskitError:
        return None


def device_cost(
    circuit: Circuit,
    weights: ArrayLike,
    backend: Any = None,
    *,
    reuse_qubits: bool = False,
    max_loading_gates: int | None = None,
) -> dict[str, Any]:
    """Count qubits, depth and two-qubit gates after transpiling.

    Args:
        circuit: The circuit, such as `model.circuit_`.
        weights: Shape (n_weights,).
        backend: A `BackendV2` or its name, or None for IBM's gates and all-to-all connectivity.
        reuse_qubits: Whether to reset and reuse finished qubits.
        max_loading_gates: Load amplitudes approximately, with at most this many two-qubit gates.

    Returns:
        "backend", "qubits", "depth" and "two_qubit_gates"; the last two split into "loading" and
        "model", which add up; and from a calibration, "seconds_per_shot" and "error_free_share".
    """
    if max_loading_gates is not None:
        circuit = get_amplitude_loader(circuit, max_loading_gates).circuit
    backend, synthesized = resolve_backend(backend), synthesize(circuit, weights, reuse_qubits)
    full_circuit = transpile_synthesized(synthesized, backend)
    total = _measure_size(full_circuit)
    loading, model = (
        _measure_size(_transpile(synthesized.build_part(is_loading), backend))
        for is_loading in (True, False)
    )
    # Routing between the parts counts toward the model. A saving is divided in proportion.
    for key, size in total.items():
        loading[key] = round(loading[key] * min(size / (loading[key] + model[key] or 1), 1))
        model[key] = size - loading[key]
    name, n_qubits = getattr(backend, "name", None), len(list_active_qubits(full_circuit))
    cost = {"backend": name, "qubits": n_qubits, **total, "loading": loading, "model": model}
    if (
        backend is not None
        and (seconds := estimate_shot_seconds(full_circuit, backend)) is not None
    ):
        cost |= {
            "seconds_per_shot": seconds,
            "error_free_share": estimate_success(full_circuit, backend),
        }
    return cost


def list_active_qubits(transpiled: QuantumCircuit) -> list[int]:
    """Return the physical qubits that have any instruction."""
    idle = set(circuit_to_dag(transpiled, copy_operations=False).idle_wires())
    return [index for index, qubit in enumerate(transpiled.qubits) if qubit not in idle]


def _measure_size(transpiled: QuantumCircuit) -> dict[str, int]:
    depth = circuit_to_dag(transpiled, copy_operations=False).depth()
    return {"depth": depth, "two_qubit_gates": transpiled.num_nonlocal_gates()}
