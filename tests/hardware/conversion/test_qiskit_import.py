import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import AnnotatedOperation, Gate, InverseModifier, Parameter, ParameterVector
from qiskit.circuit import library as lib
from qiskit.circuit.classical import expr
from qiskit.quantum_info import (
    DensityMatrix,
    Operator,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_unitary,
)
from qiskit.transpiler import CouplingMap

import qloom

STANDARD = {
    name: gate
    for name, gate in lib.get_standard_gate_name_mapping().items()
    if name not in ("measure", "reset", "delay")
}
A, B = Parameter("a"), Parameter("b")


def surround_gate(gate, qubits=(3, 0, 4, 1, 2)):
    circuit = QuantumCircuit(5)
    for round_ in range(2):
        for qubit in range(5):
            circuit.unitary(random_unitary(2, seed=qubit + 5 * round_), qubit)
        if not round_:
            circuit.append(gate, qubits[: gate.num_qubits])
    return circuit


def assert_imports(circuit, n_inputs=1):
    inputs, weights = circuit.parameters[:n_inputs], circuit.parameters[n_inputs:]
    values = np.random.default_rng(0).uniform(0.1, 0.9, circuit.num_parameters)
    program = qloom.compile(qloom.from_qiskit(circuit, inputs, weights), "float64")
    actual = program.probabilities(values[None, :n_inputs], values[n_inputs:])[0]
    expected = Statevector(circuit.assign_parameters(values)).probabilities()
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("name", STANDARD)
def test_from_qiskit_converts_standard_gates(name):
    assert_imports(surround_gate(STANDARD[name]))


@pytest.mark.parametrize("name", ["x", "h", "ry", "u", "u2", "cx", "crz", "cu", "swap", "rzz"])
@pytest.mark.parametrize("annotated", [False, True])
def test_from_qiskit_converts_controlled_gates(name, annotated):
    gate = STANDARD[name].base_class(*[0.3, 0.7, 1.1, 1.9][: len(STANDARD[name].params)])
    assert_imports(surround_gate(gate.control(2, ctrl_state=1, annotated=annotated)))


@pytest.mark.parametrize(
    "gate",
    [
        lib.CXGate(ctrl_state=0),
        lib.CUGate(A, 0.2, B, 0.9, ctrl_state=0),
        lib.CCXGate(ctrl_state=2),
        lib.MCPhaseGate(A, 3),
        lib.QFTGate(4),
        lib.StatePreparation([0.6, 0, 0, 0.8j]),
        lib.PermutationGate([2, 0, 1]),
        lib.UnitaryGate(random_unitary(8, seed=1)),
        lib.real_amplitudes(2).to_gate().control(1, annotated=False),
        random_clifford(3, seed=0),
    ],
    ids=lambda gate: gate.name,
)
def test_from_qiskit_converts_composite_gates(gate):
    assert_imports(surround_gate(gate))


@pytest.mark.parametrize("ansatz", [lib.efficient_su2, lib.real_amplitudes])
def test_from_qiskit_converts_library_circuits(ansatz):
    features = lib.zz_feature_map(5, parameter_prefix="a")
    assert_imports(features.compose(ansatz(5).to_gate()), n_inputs=5)


EXPRESSIONS = [
    2 * (np.pi - A) * (np.pi - B),
    1 - A / B,
    3 / A - B**2,
    2**A + A**B,
    A.sin() * B.cos() + (A * B).tan(),
    A.arcsin() - B.arccos() * A.arctan(),
    (A - 3).abs().log() + (-B).exp(),
    (A - 2).sign() * B.conjugate(),
]


@pytest.mark.parametrize("angle", EXPRESSIONS, ids=str)
def test_from_qiskit_keeps_expressions_and_derivatives(angle):
    circuit = QuantumCircuit(1)
    circuit.ry(angle, 0)
    program = qloom.compile(qloom.from_qiskit(circuit, [A], [B]), "float64")

    def probability(a, b):
        return np.sin(float(angle.bind({A: a, B: b})) / 2) ** 2

    a, b, step = 0.4, 0.7, 1e-6
    assert program.probabilities([[a]], [b])[0, 1] == pytest.approx(probability(a, b), abs=1e-12)
    dX, dw = program.vjp([[a]], [b], [[0, 1]])
    assert dX[0, 0] == pytest.approx(
        (probability(a + step, b) - probability(a - step, b)) / 2e-6, abs=1e-7
    )
    assert dw[0] == pytest.approx(
        (probability(a, b + step) - probability(a, b - step)) / 2e-6, abs=1e-7
    )


def test_from_qiskit_orders_columns_as_given():
    x = ParameterVector("x", 2)
    circuit = QuantumCircuit(2)
    circuit.ry(x[0], 0)
    circuit.ry(x[1], 1)
    program = qloom.compile(qloom.from_qiskit(circuit, inputs=[x[1], x[0]]))
    assert program.probabilities([[np.pi, 0]], []).argmax() == 0b10


def test_from_qiskit_reads_final_measurements():
    circuit = QuantumCircuit(3, 2)
    circuit.barrier()
    circuit.measure([0, 2], [1, 0])
    assert qloom.from_qiskit(circuit).measure == (2, 0)


def test_from_qiskit_uses_definition_of_gate_with_standard_name():
    inner = QuantumCircuit(1, name="x")
    inner.h(0)
    assert_imports(surround_gate(inner.to_gate()))


def compute_probabilities(circuit, **options):
    program = qloom.compile(qloom.from_qiskit(circuit, **options), "float64")
    return program.probabilities(np.zeros((1, 0)), [])[0]


def test_from_qiskit_measures_logical_qubits_of_transpiled_circuit():
    logical = QuantumCircuit(3)
    logical.unitary(random_unitary(8, seed=0), range(3))
    options = {"initial_layout": [4, 0, 2], "basis_gates": ["u", "cx"], "seed_transpiler": 0}
    physical = transpile(logical, coupling_map=CouplingMap.from_line(5), **options)
    expected = Statevector(logical).probabilities()
    np.testing.assert_allclose(compute_probabilities(physical), expected, atol=1e-10)
    with pytest.raises(qloom.InputError, match="layout"):
        qloom.from_qiskit(physical, measure=[0, 1])


@pytest.mark.parametrize(
    "gate",
    [
        lib.PauliEvolutionGate(SparsePauliOp(["XY", "ZI"]), 1.5),
        lib.PauliEvolutionGate(SparsePauliOp(["XX", "YY", "II"], [1, 2, 3]), A),
        lib.PauliEvolutionGate([SparsePauliOp("X"), SparsePauliOp("Z")], 1.5),
        lib.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), 1.5).control(1),
        AnnotatedOperation(lib.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), 1), InverseModifier()),
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_from_qiskit_converts_evolution_without_trotter_error(gate):
    assert_imports(surround_gate(gate))


def test_from_qiskit_unrolls_for_loop():
    circuit = QuantumCircuit(1)
    with circuit.for_loop(range(1, 4)) as index:
        circuit.ry(0.1 * index, 0)
    assert compute_probabilities(circuit)[1] == pytest.approx(np.sin(0.3) ** 2)


def test_from_qiskit_initializes_used_qubits():
    circuit = QuantumCircuit(3)
    circuit.h(2)
    circuit.cx(2, 0)
    circuit.initialize([0.6, 0, 0, 0.8j], [0, 1])
    assert qloom.from_qiskit(circuit).n_qubits == 4
    np.testing.assert_allclose(compute_probabilities(circuit), [0.18, 0, 0, 0.32] * 2, atol=1e-12)


def draw_condition(rng, register):
    """Return a random Qiskit condition on two bits, and the same as a function of their values."""
    value = int(rng.integers(4))
    return [
        ((register[0], value % 2), lambda bits: bits[0] == value % 2),
        ((register, value), lambda bits: bits[0] + 2 * bits[1] == value),
        (expr.bit_xor(*register), lambda bits: bits[0] != bits[1]),
        (expr.logic_not(register), lambda bits: not any(bits)),
        (expr.less(expr.bit_not(register), value), lambda bits: 3 - bits[0] - 2 * bits[1] < value),
    ][rng.integers(5)]


@pytest.mark.parametrize("seed", range(25))
def test_deferred_measurement_matches_branching_density_matrices(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(3, 2)
    # The unnormalized state for each history of measurement results.
    histories = [((0, 0), DensityMatrix.from_label("000"))]
    projectors = [Operator(np.diag(diagonal)) for diagonal in np.eye(2)]
    for kind in ["gate", "gate", *rng.choice(["gate", "measure", "if", "reset"], 7), "if", "gate"]:
        pair, bit = rng.permutation(3)[:2].tolist(), int(rng.integers(2))
        first, second = (random_unitary(4, seed=rng) for _ in range(2))
        if kind == "gate":
            circuit.unitary(first, pair)
            histories = [(bits, state.evolve(first, pair)) for bits, state in histories]
        elif kind == "reset":
            circuit.reset(pair[0])
            histories = [(bits, state.reset(pair[:1])) for bits, state in histories]
        elif kind == "measure":
            circuit.measure(pair[0], bit)
            histories = [
                ((*bits[:bit], value, *bits[bit + 1 :]), state.evolve(projector, pair[:1]))
                for bits, state in histories
                for value, projector in enumerate(projectors)
            ]
        else:
            condition, is_true = draw_condition(rng, circuit.cregs[0])
            with circuit.if_test(condition) as otherwise:
                circuit.unitary(first, pair)
            with otherwise, circuit.if_test((circuit.clbits[bit], 1)):
                circuit.unitary(second, pair)
            histories = [
                (bits, state.evolve(first if is_true(bits) else second, pair))
                if is_true(bits) or bits[bit]
                else (bits, state)
                for bits, state in histories
            ]
    expected = sum(state.data.diagonal().real for _, state in histories)
    actual = compute_probabilities(circuit, measure=range(3))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_from_qiskit_pools_without_ancilla_and_measures_final_bits():
    circuit = QuantumCircuit(2, 2)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.ry(A, 1)
    circuit.measure(1, 1)
    pooling = qloom.Operation("ry", 1, qloom.Weight(0), controls=0)
    assert qloom.from_qiskit(circuit) == qloom.Circuit(2, [pooling], measure=[1])


def add_while_loop(circuit):
    with circuit.while_loop((0, 1)):
        circuit.x(0)


def add_conditional_measurement(circuit):
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.measure(0, 0)


def add_long_loop(circuit):
    with circuit.for_loop(range(10**9)):
        circuit.x(0)


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda c: c.append(Gate("oracle", 1, []), [0]), "'oracle'"),
        (add_while_loop, "'while_loop'"),
        (add_conditional_measurement, "'measure'"),
        (add_long_loop, "'for_loop'"),
        (lambda c: c.store(c.clbits[0], True), "'store'"),
        (
            lambda c: c.append(lib.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), B), [0]),
            "decompose",
        ),
        (lambda c: c.rx(A, 0), "neither inputs nor weights: a"),
    ],
)
def test_from_qiskit_rejects_instruction_by_name(add, cause):
    circuit = QuantumCircuit(1, 1)
    add(circuit)
    with pytest.raises(qloom.InputError, match=cause):
        qloom.from_qiskit(circuit, weights=[B])
