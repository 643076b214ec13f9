"""Noise from a backend's calibration."""

from itertools import product

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Measure, Parameter
from qiskit.circuit.library import CXGate, RZGate, SXGate
from qiskit.providers import BackendV2
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qloom
from qloom.circuits import Circuit, Input, Operation, Weight, pixel_tree, ring_tree
from qloom.circuits.noise import Noise
from qloom.hardware.execution.calibration import get_readout_noise, noise_from_backend
from qloom.hardware.execution.devices import find_device
from qloom.hardware.execution.noisy_sampler import build_noise_model
from qloom.hardware.execution.transpile import list_active_qubits, transpile_for
from qloom.hardware.synthesis.synthesizer import synthesize


class LineBackend(BackendV2):
    """A line of three qubits whose only noisy gate is the CX."""

    target, max_circuits, run = Target(num_qubits=3), None, None
    _default_options = classmethod(lambda cls: None)

    singles = {(qubit,): None for qubit in range(3)}  # noqa: RUF012
    target.add_instruction(RZGate(Parameter("angle")), singles)
    target.add_instruction(SXGate(), singles)
    pairs = ((0, 1), (1, 0), (1, 2), (2, 1))
    target.add_instruction(CXGate(), dict.fromkeys(pairs, InstructionProperties(error=0.03)))
    target.add_instruction(
        Measure(), {(q,): InstructionProperties(error=0.01 * (q + 1)) for q in range(3)}
    )


def test_noise_from_backend_converts_infidelity():
    circuit = Circuit(2, [Operation("ry", 0, Input(0)), Operation("cx", (0, 1))])
    noise = noise_from_backend(LineBackend(), circuit)
    assert (noise.one_qubit, noise.two_qubit) == (0, pytest.approx(0.03 * 4 / 3))


def test_noise_from_backend_includes_routing():
    circuit = ring_tree(3, 8)
    n_routed = transpile_for(circuit, np.ones(circuit.n_weights), LineBackend()).count_ops()["cx"]
    n_logical = sum(op.gate == "cx" for op in circuit.operations)
    rate = noise_from_backend(LineBackend(), circuit, np.ones(circuit.n_weights)).two_qubit
    assert n_routed > n_logical
    assert (1 - rate * 15 / 16) ** n_logical == pytest.approx((1 - 0.03 * 5 / 4) ** n_routed)


def test_readout_noise_follows_classical_bits():
    circuit = QuantumCircuit(3, 2)
    circuit.measure([0, 2], [1, 0])
    assert get_readout_noise(LineBackend(), circuit) == Noise(readout=[(0.03, 0.03), (0.01, 0.01)])


def test_noise_from_backend_is_zero_on_ideal_simulator():
    noise = noise_from_backend(AerSimulator(), ring_tree(4))
    assert not noise.has_gate_noise
    assert not noise.has_readout_error


def test_noise_from_backend_approximates_routed_circuit():
    rng, backend, circuit = np.random.default_rng(0), FakeManilaV2(), ring_tree(4, 4)
    X, w = rng.uniform(0, np.pi, (6, 4)), rng.normal(0, 0.5, circuit.n_weights)
    routed = transpile_for(circuit, w, backend)
    bound = [
        routed.assign_parameters(row) for row in synthesize(circuit, w).compute_values(X, routed)
    ]
    counts = AerSimulator.from_backend(backend).run(bound, shots=40_000, seed_simulator=0).result()
    device = [[each.get(f"{i:02b}", 0) / 40_000 for i in range(4)] for each in counts.get_counts()]
    noisy, ideal = (
        np.abs(qloom.compile(circuit, noise=noise).probabilities(X, w) - device).mean()
        for noise in (noise_from_backend(backend, circuit, w), None)
    )
    assert noisy < ideal / 3


def simulate_transpiled(circuit, X, w, backend):
    """Return the outcomes before readout error, from Aer's density matrix and gate errors."""
    transpiled = transpile_for(circuit, w, backend)
    simulator = AerSimulator(
        method="density_matrix",
        noise_model=build_noise_model(backend, set(list_active_qubits(transpiled))),
    )
    values = synthesize(circuit, w).compute_values(X, transpiled)
    physical = transpiled.layout.final_index_layout()
    transpiled.remove_final_measurements()
    transpiled.save_probabilities([physical[qubit] for qubit in circuit.measure])
    result = simulator.run([transpiled.assign_parameters(row) for row in values]).result()
    return np.array([result.data(index)["probabilities"] for index in range(len(X))])


@pytest.mark.parametrize(
    ("gates", "tolerance"),
    [(("sx", "rz"), 1e-6), (("rz", "ry"), 2e-3)],
    ids=["native", "rotations"],
)
def test_calibrated_noise_matches_aer_on_a_line(gates, tolerance):
    operations = []
    for layer in range(12):
        for qubit, gate in product(range(4), gates):
            angle = Weight(len(operations)) + Input(qubit)
            operations.append(Operation(gate, qubit, [] if gate == "sx" else angle))
        operations += [Operation("cz", (q, q + 1)) for q in range(layer % 2, 3, 2)]
    circuit = Circuit(4, [*operations, *(Operation("sx", q) for q in range(4))], [3, 1, 0])
    rng, backend = np.random.default_rng(0), find_device("fake_fez").backend
    X, w = rng.normal(size=(3, 4)), rng.normal(size=circuit.n_weights)
    noise = noise_from_backend("fake_fez", circuit, w)
    expected = noise.apply_readout_error(simulate_transpiled(circuit, X, w, backend))
    actual = qloom.compile(circuit, "float64", noise=noise).probabilities(X, w)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_readout_error_is_asymmetric():
    circuit, backend = QuantumCircuit(1, 1), find_device("fake_fez").backend
    circuit.measure(0, 0)
    qubit = backend.properties().qubit_property(0)
    expected = qubit["prob_meas1_prep0"][0], qubit["prob_meas0_prep1"][0]
    assert expected[0] != expected[1]
    assert get_readout_noise(backend, circuit).readout == (expected,)


def test_noise_from_backend_reuses_qubits_of_wide_circuit():
    circuit = pixel_tree(4, 4, 2, bond=1)
    noise = noise_from_backend("fake_manila", circuit)
    assert 0 < noise.two_qubit < 0.1
    assert qloom.compile(circuit, noise=noise).method == "contraction"
