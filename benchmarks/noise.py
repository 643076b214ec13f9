"""python -m benchmarks.noise: exact noisy outcomes of the 8-qubit ring-tree, beside Aer.

Aer runs its density matrix in single precision on all cores, with every row's parameters bound
in one call, and is tried in each of its forms. It is spared the readout error, which NumPy adds
after the clock stops.
"""

from functools import reduce
from itertools import product

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qloom
from benchmarks.competitor import run_in_fresh_process
from benchmarks.timing import measure_median_seconds

BATCH, GOAL, TOLERANCE = 256, 100, 1e-6
ONE_QUBIT, TWO_QUBIT, READOUT = 0.0005, 0.01, (0.01, 0.03)
# Aer is tried on this many rows in each form, and its best form then runs the whole batch.
_TRIAL_ROWS = 16


def build_workload(n_rows):
    circuit, rng = qloom.circuits.ring_tree(8, 4), np.random.default_rng(0)
    w = rng.uniform(-np.pi, np.pi, circuit.n_weights)
    return circuit, rng.uniform(0, np.pi, (n_rows, circuit.n_inputs)), w


def run_qloom(n_rows, dtype):
    """Seconds a row for the outcomes and for a training step, and the outcomes."""
    circuit, X, w = build_workload(n_rows)
    program = qloom.compile(circuit, dtype, noise=qloom.Noise(ONE_QUBIT, TWO_QUBIT, READOUT))
    y = np.arange(n_rows) % 4
    outcomes, _ = program.probabilities(X, w), program.loss_and_grad(X, y, w)
    calls = (lambda: program.probabilities(X, w), lambda: program.loss_and_grad(X, y, w))
    return *(measure_median_seconds(call) / n_rows for call in calls), outcomes


def build_gate_by_gate(circuit, x, w):
    """The circuit as written, and the noise model to go with it."""
    template, model = QuantumCircuit(circuit.n_qubits), NoiseModel()
    for op in circuit.operations:
        angles = [(x if isinstance(a, qloom.Input) else w)[a.index] for a in op.params]
        getattr(template, op.gate)(*angles, *op.qubits)
    model.add_all_qubit_quantum_error(depolarizing_error(ONE_QUBIT, 1), ["h", "ry"])
    model.add_all_qubit_quantum_error(depolarizing_error(TWO_QUBIT, 2), "cx")
    return template, model


def build_block_by_block(circuit, x, w):
    """One rotation a qubit, then each block with all its errors as one channel, built untimed."""
    template, unused = QuantumCircuit(circuit.n_qubits), set(range(circuit.n_qubits))
    for qubit in unused:
        template.ry(x[qubit] + np.pi / 2, qubit)
    pairs = [op.qubits for op in circuit.operations if op.gate == "cx"]
    for pair, angles in zip(pairs, w.reshape(-1, 4), strict=True):
        block = QuantumCircuit(2)
        for index, angle in enumerate(angles):
            if index == 2:
                block.cx(0, 1)
                block.append(depolarizing_error(TWO_QUBIT, 2), [0, 1])
            block.ry(angle, index % 2)
            # A qubit's first block also takes the errors of the two gates that loaded it.
            n_gates = 3 if pair[index % 2] in unused else 1
            block.append(depolarizing_error(1 - (1 - ONE_QUBIT) ** n_gates, 1), [index % 2])
            unused.discard(pair[index % 2])
        template.append(SuperOp(block).to_instruction(), pair)
    return template, None


def prepare_aer(n_rows, precision, form):
    (circuit, X, w), (build, fusion, late_binding, experiments) = build_workload(n_rows), form
    x = ParameterVector("x", circuit.n_inputs)
    template, model = build(circuit, x, w)
    template.save_probabilities(circuit.measure)
    aer = AerSimulator(
        method="density_matrix",
        noise_model=model,
        precision=precision,
        fusion_enable=fusion,
        fusion_threshold=1,
        runtime_parameter_bind_enable=late_binding,
        max_parallel_experiments=experiments,
    )
    binds = [dict(zip(x, X.T.tolist(), strict=True))]

    def run():
        result = aer.run(template, parameter_binds=binds, shots=1).result()
        return np.array([result.data(row)["probabilities"] for row in range(n_rows)])

    return run


def run_aer():
    """The best form, its seconds a row, and its outcomes in single and in double precision."""
    forms = [
        *product((build_gate_by_gate, build_block_by_block), (False, True), (False, True), (0, 1))
    ]
    prepare_aer(1, "single", forms[0])()
    trials = [measure_median_seconds(prepare_aer(_TRIAL_ROWS, "single", f), 0.3) for f in forms]
    form = forms[np.argmin(trials)]
    single, double = (prepare_aer(BATCH, precision, form) for precision in ("single", "double"))
    up, down = READOUT
    confusion = reduce(np.kron, [np.array([[1 - up, up], [down, 1 - down]])] * 2)
    outcomes = (single() @ confusion, double() @ confusion)
    return (
        form[0].__name__.removeprefix("build_").replace("_", " "),
        measure_median_seconds(single) / BATCH,
        *outcomes,
    )


def main():
    form, aer_seconds, single, double = run_in_fresh_process(run_aer)
    qloom_seconds, step, outcomes = run_in_fresh_process(run_qloom, BATCH, "float32")
    *_, precise = run_in_fresh_process(run_qloom, BATCH, "float64")
    errors = [np.abs(actual - double).max() for actual in (precise, outcomes, single)]
    if errors[0] > TOLERANCE or max(errors) > 100 * TOLERANCE:
        raise AssertionError(f"qloom and Aer disagree under noise, by {errors}")
    print(f"\nnoisy-ring-tree-8: microseconds per sample at batch {BATCH}")
    print(f"  {'qloom contraction':34}{qloom_seconds * 1e6:12.3f}")
    print(f"  {'qloom, with the gradient':34}{step * 1e6:12.3f}")
    print(f"  {'aer density matrix, ' + form:34}{aer_seconds * 1e6:12.3f}")
    print(
        "  from Aer's float64: {:.0e} in float64, {:.0e} in float32, Aer's own {:.0e}".format(
            *errors
        )
    )
    print(f"  {aer_seconds / qloom_seconds:.0f} times as fast as aer (goal {GOAL})")


if __name__ == "__main__":
    main()
