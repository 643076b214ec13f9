import io

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import Statevector

import qloom
from qloom import Circuit, Input, InputError, Operation, Weight
from qloom.circuits import Function
from qloom.hardware import dumps
from qloom.hardware.conversion.circuit_files import load_circuit

HEADER = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'


def dump_qpy(*circuits):
    qpy.dump(circuits, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def load_bytes(tmp_path):
    def load(data, **options):
        (path := tmp_path / "circuit").write_bytes(data.encode() if isinstance(data, str) else data)
        return load_circuit(path, **options)

    return load


@pytest.mark.parametrize("dump", [qasm3.dumps, dump_qpy])
def test_load_circuit_matches_qiskit_with_over_ten_parameters(load_bytes, dump):
    features, ansatz = (
        zz_feature_map(11, reps=1, entanglement="linear"),
        real_amplitudes(11, reps=1),
    )
    source, rng = features.compose(ansatz), np.random.default_rng(0)
    x, w = rng.random(11), rng.random(22)
    values = dict(zip([*features.parameters, *ansatz.parameters], [*x, *w], strict=True))
    actual = qloom.compile(load_bytes(dump(source)), "float64").probabilities([x], w)[0]
    expected = Statevector(source.assign_parameters(values)).probabilities()
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_load_circuit_selects_inputs_by_prefix(load_bytes):
    names = ["data10", "x1", "data9", "b"]
    text = HEADER + "".join(f"input float {name};" for name in names) + "qubit q;"
    circuit = load_bytes(text + "".join(f"ry({name}) q;" for name in names), inputs="data")
    angles = [operation.params[0] for operation in circuit.operations]
    assert angles == [Input(1), Weight(1), Input(0), Weight(0)]


def test_load_circuit_reads_openqasm_2(load_bytes):
    text = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; creg c[1]; measure q[0] -> c[0];'
    circuit = load_bytes(text + "if (c == 1) sx q[1];")
    assert circuit.operations == (Operation("sx", 1, controls=0),)


@pytest.mark.parametrize("format", ["qasm3", "qpy"])
@pytest.mark.parametrize("reuse_qubits", [False, True])
def test_load_circuit_reads_export_with_formulas_and_unused_input(load_bytes, format, reuse_qubits):
    angles = [Function("acos", (Input(3) * -0.5,)), 2 * Input(0), Input(2) ** 2]
    gates = [Operation("ry", qubit, angle + Weight(qubit)) for qubit, angle in enumerate(angles)]
    source = Circuit(3, [*gates, Operation("cx", (0, 1)), Operation("cx", (1, 2))], measure=[2])
    X = np.random.default_rng(0).random((8, 4))
    model = qloom.CircuitClassifier(source, epochs=1, random_state=0).fit(X, [0, 1] * 4)
    circuit = load_bytes(dumps(model.to_qiskit(reuse_qubits=reuse_qubits), format))
    actual = qloom.compile(circuit, "float64").probabilities(model.encode(X), [])
    np.testing.assert_allclose(actual, model.outcome_probabilities(X), atol=1e-5)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "not valid OpenQASM|no qubits"),
        (HEADER + "qubit q;\nry(0.1 q;", "line 4"),
        (HEADER + "qubit q; frobnicate q;", "frobnicate"),
        (HEADER + "qubit[4000000000] q;", "100,000 or more"),
        (HEADER + "qubit q; bit c; while (c) { x q; }", "'while_loop'"),
        ('OPENQASM 2.0; include "other.inc";', "other.inc"),
        (b"\x89PNG\xff", "neither QPY nor OpenQASM"),
        (b"QISKIT\x0a" + bytes(40), "version 10"),
        (dump_qpy(real_amplitudes(2))[:150], "not valid OpenQASM or QPY"),
        (dump_qpy(QuantumCircuit(1), QuantumCircuit(1)), "one circuit; got 2"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_load_circuit_rejects_invalid_file(load_bytes, data, cause, capsys):
    with pytest.raises(InputError, match=cause):
        load_bytes(data)
    assert not capsys.readouterr().err


def test_load_circuit_does_not_run_formula(load_bytes, tmp_path):
    formula = f"__import__('os').mkdir({str(tmp_path / 'created')!r})"
    text = f'// qloom parameters: {{"f0": "{formula}"}}\ninput float f0; qubit q; ry(f0) q;'
    with pytest.raises(InputError):
        load_bytes(HEADER + text)
    assert not (tmp_path / "created").exists()


def test_load_circuit_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.qasm: No such file"):
        load_circuit(tmp_path / "absent.qasm")
