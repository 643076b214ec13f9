"""Exports, reloaded from their files and simulated in Qiskit, compared with the engine."""

import io
import json

import numpy as np
import pytest
import reference
from fake_model import FakeModel
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import qasm3, qpy
from qiskit.quantum_info import DensityMatrix, Statevector

from qloom import Circuit, Input, InputError, Operation, QloomError, TooCostlyError, Weight
from qloom.circuits import (
    GATES,
    Convolution,
    ConvolutionStack,
    Function,
    PaperNetwork,
    PatchEncoding,
    cong,
    mera,
    pixel_tree,
    qcnn,
    ring_tree,
    ttn,
)
from qloom.circuits.library.qcnn import circuit_10
from qloom.hardware import dumps, to_qiskit
from qloom.hardware.conversion import qiskit_export
from qloom.hardware.conversion.qiskit_export import FORMATS
from qloom.hardware.conversion.verification import simulate
from qloom.hardware.synthesis.basis_gates import BASIS_GATES
from qloom.hardware.synthesis.synthesizer import synthesize


def build_channel_circuit(kernel, **options):
    layer = Convolution([2, 3], kernel, channel_qubits=[1, 0], shared=False, **options)
    return ConvolutionStack(PatchEncoding(4, 4, 1, 2), [layer]).circuit([3, 0, 2])


ARCHITECTURES = {
    "ring-tree": lambda: ring_tree(8, 10),
    "qcnn": lambda: qcnn(3, 4, 3, kernel_size=2),
    "paper qcnn": lambda: PaperNetwork(PatchEncoding(3, 4, 1, 2), 2).build_full_circuit(),
    "reduced paper qcnn": lambda: PaperNetwork(
        PatchEncoding(2, 8, 1, 2), positions=True
    ).build_reduced_circuit(),
    "pixel tree": lambda: pixel_tree(1, 5, 4),
    "thin pixel tree": lambda: pixel_tree(2, 4, 2, bond=1),
    "cong": lambda: cong(4, block="ttn", encoding="angle"),
    "ttn": lambda: ttn(4),
    "mera": lambda: mera(10),
    "unitary kernels": lambda: build_channel_circuit("unitary"),
    "some channels": lambda: build_channel_circuit("orthogonal", channels=[2, 1]),
    "gate kernels": lambda: build_channel_circuit(circuit_10(2, 1)),
    "gate kernels on some channels": lambda: build_channel_circuit(
        circuit_10(2, 3), channels=[0, 2]
    ),
}


def reload(circuit, format):
    data = dumps(circuit, format)
    return qpy.load(io.BytesIO(data))[0] if format == "qpy" else qasm3.loads(data.decode())


def simulate_in_qiskit(circuit):
    """Return the outcome probabilities from Qiskit alone, without the export's verification."""
    measurements = [step for step in circuit.data if step.name == "measure"]
    measurements.sort(key=lambda step: circuit.find_bit(step.clbits[0]).index)
    state = DensityMatrix if "reset" in circuit.count_ops() else Statevector
    final = state(circuit.remove_final_measurements(inplace=False))
    return final.probabilities([circuit.find_bit(step.qubits[0]).index for step in measurements])


def assert_exact(model, x, circuit):
    assert circuit.count_ops().keys() <= {*BASIS_GATES, "u3", "measure", "reset"}
    np.testing.assert_allclose(simulate_in_qiskit(circuit), model.exact([x])[0], rtol=0, atol=1e-10)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_export_round_trips_each_architecture(name, format):
    model = FakeModel(ARCHITECTURES[name]())
    circuit = to_qiskit(model, model.X[0], check=False)
    assert "reset" not in circuit.count_ops()
    assert_exact(model, model.X[0], reload(circuit, format))


@pytest.mark.parametrize(
    ("source", "format"),
    [
        (ring_tree(8, 4), "qasm3"),
        (pixel_tree(2, 4, 4), "qpy"),
        (pixel_tree(3, 4, 2, bond=1), "qasm3"),
    ],
)
def test_qubit_reuse_preserves_outcomes(source, format):
    model = FakeModel(source)
    circuit = to_qiskit(model, model.X[0], reuse_qubits=True)
    assert circuit.num_qubits < model.circuit_.n_qubits
    assert circuit.metadata["deviation"] < 1e-10
    assert_exact(model, model.X[0], reload(circuit, format))


def test_qubit_reuse_narrows_wide_trees():
    for circuit, width in [(pixel_tree(), 16), (pixel_tree(n_classes=2, bond=1), 9)]:
        assert synthesize(circuit, np.ones(circuit.n_weights), reuse_qubits=True).n_qubits == width
    model = FakeModel(pixel_tree(8, 8, 2, bond=1))
    assert to_qiskit(model, model.X[0]).metadata["deviation"] < 1e-10


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 5), st.booleans(), st.booleans(), st.booleans())
def test_synthesize_matches_reference_on_random_circuits(seed, n_qubits, real, amplitudes, reuse):
    rng = np.random.default_rng(seed)
    loaded = amplitudes * rng.integers(1, n_qubits + 1)
    model = FakeModel(reference.random_circuit(rng, n_qubits, 8, real=real, amplitudes=loaded))
    circuit = to_qiskit(model, model.X[0], reuse_qubits=reuse, check=False)
    expected = reference.probabilities(model.circuit_, model.X[:1], model.weights_)[0]
    np.testing.assert_allclose(simulate(circuit), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("angle", [Input, Weight])
def test_synthesize_handles_each_controlled_gate(angle):
    for name, gate in GATES.items():
        qubits, params = range(1, gate.n_qubits + 1), map(angle, range(gate.n_params))
        mixing = [Operation("u", q, (1.0 + q, 0.3, -0.8 * q)) for q in range(gate.n_qubits + 1)]
        middle = Operation(name, qubits, params, controls=0, control_state=0)
        model = FakeModel(Circuit(len(mixing), [*mixing, middle, *mixing], n_inputs=4))
        assert_exact(model, model.X[0], to_qiskit(model, model.X[0], check=False))


@pytest.mark.parametrize("scale", [0, 1e-5, 1e-4, 30])
@pytest.mark.parametrize("kernel", ["orthogonal", "unitary"])
def test_synthesize_is_exact_at_any_weight_scale(kernel, scale):
    for circuit in (build_channel_circuit(kernel), qcnn(4, 4, 3, kernel_size=2)):
        model = FakeModel(circuit)
        model.weights_ *= scale
        assert_exact(model, model.X[0], to_qiskit(model, model.X[0], check=False))


@pytest.mark.parametrize("row", [[0, 0, 0], [-0.0, -0.0, 0], [0, 0, -2], [1e-30, -3e-30, 0]])
def test_loader_handles_zero_and_tiny_amplitudes(row):
    model = FakeModel(Circuit(2, [Operation("ry", 0, 1.0)], amplitudes=[1, -1, 0, 2]))
    assert_exact(model, row, to_qiskit(model, np.array(row, float)))


def test_synthesize_meets_two_qubit_gate_counts():
    def count(circuit):
        return to_qiskit(model := FakeModel(circuit), model.X[0], check=False).num_nonlocal_gates()

    assert count(Circuit(6, [], amplitudes=range(64))) == 64 - 6 - 1
    loading = 16 - 4 - 1
    assert count(build_channel_circuit("orthogonal")) == loading + 4 * 6
    assert count(build_channel_circuit(circuit_10(2, 1))) == loading + 4 * 4 + 1
    assert count(pixel_tree(2, 4, 2, bond=1)) == 7 * 2


@pytest.mark.parametrize("format", FORMATS)
def test_export_preserves_parameter_order(format):
    model = FakeModel(ring_tree(12, 4))
    circuit = reload(to_qiskit(model), format)
    assert [p.name for p in circuit.parameters] == [f"x{i:02}" for i in range(12)]
    assert_exact(model, model.X[0], circuit.assign_parameters(model.X[0]))


def test_export_describes_input_functions():
    angle = (1 - Input(0)) * Input(0) + Function("sin", (Weight(0) * Input(1),))
    model = FakeModel(Circuit(1, [Operation("ry", 0, angle)]))
    model.weights_[:] = 2
    circuit = to_qiskit(model)
    assert circuit.metadata["parameters"] == {
        "f0000": "sin(multiply(2.0, encoded[1]))",
        "x0": "encoded[0]",
    }
    x = model.X[0]
    assert_exact(model, x, reload(circuit, "qasm3").assign_parameters([np.sin(2 * x[1]), x[0]]))


def test_dumps_escapes_labels():
    labels = ["a\nx q[0];", "*/ 東京\u2028\r", "\\"]
    model = FakeModel(ring_tree(2, 3), labels)
    circuit = to_qiskit(model, model.X[0])
    assert_exact(model, model.X[0], reload(circuit, "qasm3"))
    comments = [line for line in dumps(circuit, "qasm3").decode().splitlines() if "classes" in line]
    assert json.loads(comments[0].partition(": ")[2]) == labels
    assert reload(circuit, "qpy").metadata["classes"] == labels


def test_verification_rejects_mismatch_and_warns_if_skipped(monkeypatch, caplog):
    model = FakeModel(ring_tree(40, 4))
    assert to_qiskit(model, model.X[0]).metadata["deviation"] is None
    assert "not checked" in caplog.text
    model = FakeModel(ring_tree(3, 4))
    monkeypatch.setattr(qiskit_export, "synthesize", lambda c, w, *_: synthesize(c, w + 1e-4))
    with pytest.raises(QloomError, match="from the engine's"):
        to_qiskit(model, model.X[0])


def test_dumps_rejects_unknown_format():
    with pytest.raises(InputError, match="format must be one of 'qasm3', 'qpy'; got 'pdf'"):
        dumps(to_qiskit(FakeModel(ring_tree(2, 2))), "pdf")


def test_to_qiskit_rejects_invalid_input():
    model = FakeModel(cong(2))
    with pytest.raises(InputError, match="one sample at a time"):
        to_qiskit(model)
    with pytest.raises(InputError, match="must be one sample"):
        to_qiskit(model, model.X)
    with pytest.raises(TooCostlyError, match="basis gates"):
        synthesize(Circuit(30, [Operation("orthogonal", 0, Weight(0), controls=range(1, 30))]), [1])
    undefined = FakeModel(Circuit(1, [Operation("ry", 0, Function("acos", (Input(0),)))]))
    with pytest.raises(InputError, match="undefined"):
        to_qiskit(undefined, [2.0])


@pytest.mark.accuracy
@pytest.mark.parametrize(
    ("build", "reuse"),
    [
        (qcnn, False),
        (lambda: qcnn(recipe="paper"), False),
        (cong, False),
        (pixel_tree, False),
        (pixel_tree, True),
    ],
    ids=["qcnn", "paper qcnn", "cong", "pixel tree", "pixel tree with reuse"],
)
def test_export_is_exact_at_full_size(build, reuse):
    model = FakeModel(build())
    circuit = reload(to_qiskit(model, model.X[0], reuse_qubits=reuse, check=False), "qpy")
    deviation = np.abs(simulate(circuit) - model.exact(model.X[:1])[0]).max()
    print(f"{circuit.num_qubits} qubits, {circuit.num_nonlocal_gates()} two-qubit: {deviation:.0e}")
    assert deviation < 1e-10
