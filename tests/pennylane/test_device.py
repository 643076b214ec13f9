"""`qloom.qubit` against `default.qubit`, in values and gradients."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane.exceptions import DeviceError, WireError
from scipy.stats import unitary_group

from qloom.pennylane import device as device_module

WIRES = ["a", 3, 0, "b"]
DEVICES = ("qloom.qubit", "default.qubit")
UNITARY = unitary_group.rvs(4, random_state=0)
HERMITIAN = UNITARY + UNITARY.conj().T
GATES = [
    *(qml.X, qml.Y, qml.Z, qml.Hadamard, qml.S, qml.T, qml.SX, qml.CNOT, qml.CY, qml.CZ, qml.CH),
    *(qml.SWAP, qml.ISWAP, qml.SISWAP, qml.ECR, qml.Toffoli, qml.CCZ, qml.CSWAP, qml.QubitCarry),
    *(qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.U1, qml.U2, qml.U3, qml.Rot, qml.CRot),
    *(qml.CRX, qml.CRY, qml.CRZ, qml.ControlledPhaseShift, qml.CPhaseShift00, qml.CPhaseShift01),
    *(qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.IsingXY, qml.PSWAP, qml.FermionicSWAP),
    *(qml.SingleExcitation, qml.SingleExcitationPlus, qml.DoubleExcitation, qml.OrbitalRotation),
]
MEASUREMENTS = {
    "pauli": lambda: [
        qml.expval(qml.Y("a")),
        qml.expval(0.5 * qml.X(3) @ qml.Z("b") - 2 * qml.Y(0) + 3 * qml.I(0)),
        qml.var(2 * qml.X(0) @ qml.Y("b")),
        qml.probs(wires=[0, "a"]),
    ],
    "hamiltonian": lambda: [
        qml.expval(qml.X(0) @ qml.Y(3) - 2 * qml.Y(0) + 0.5 * qml.Z(0) @ qml.Z("b")),
        qml.expval(qml.Y("a")),
    ],
    "probs": lambda: [qml.probs()],
    "state": lambda: [qml.state()],
    "general": lambda: [
        qml.expval(qml.Hermitian(HERMITIAN, wires=["b", 3])),
        qml.var(qml.X(0) + qml.Z(3)),
        qml.density_matrix([0]),
        qml.probs(op=qml.X("a")),
    ],
}
assert_close = partial(np.testing.assert_allclose, rtol=0, atol=1e-10)


@pytest.fixture(autouse=True, scope="module")
def enable_jax_float64():
    previous = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", previous)


def build_qnodes(function, wires=WIRES, **options):
    return [qml.QNode(function, qml.device(name, wires=wires), **options) for name in DEVICES]


def flatten(results):
    """Return all results as one real vector."""
    results = results if isinstance(results, list | tuple) else [results]
    vectors = [qml.math.reshape(result, (-1,)) * (1 + 0j) for result in results]
    return qml.math.concatenate([f(v) for v in vectors for f in (qml.math.real, qml.math.imag)])


def differentiate(qnode, interface, *arguments):
    """Return the results, and the gradients of a weighted sum of them."""

    def compute_loss(*tensors):
        vector = flatten(qnode(*tensors))
        weights = qml.math.convert_like(np.cos(np.arange(vector.shape[0])), vector)
        return qml.math.sum(vector * weights)

    indices = tuple(range(len(arguments)))
    if interface == "torch":
        tensors = [torch.tensor(argument, requires_grad=True) for argument in arguments]
        grads = torch.autograd.grad(compute_loss(*tensors), tensors, materialize_grads=True)
        grads = [grad.resolve_conj().numpy().conj() for grad in grads]
    elif interface == "jax":
        grads = jax.jit(jax.grad(compute_loss, indices))(*arguments)
    else:
        grads = qml.grad(compute_loss, indices)(*map(qml.numpy.array, arguments))
    return [flatten(qnode(*arguments)), *grads]


def assert_agrees(function, interface, *arguments, wires=WIRES):
    qnode, reference = build_qnodes(function, wires)
    assert jax.tree.map(np.shape, qnode(*arguments)) == jax.tree.map(
        np.shape, reference(*arguments)
    )
    expected = differentiate(reference, "torch", *arguments)
    for pair in zip(differentiate(qnode, interface, *arguments), expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("measurement", MEASUREMENTS)
@pytest.mark.parametrize(
    ("seed", "interface"), list(enumerate(["torch", "autograd", "jax", "torch"]))
)
def test_device_matches_default_qubit_on_random_circuits(seed, interface, measurement):
    seed = [seed, list(MEASUREMENTS).index(measurement)]

    def circuit(x, w):
        rng = np.random.default_rng(seed)
        qml.AngleEmbedding(x, WIRES, "Y")
        for index in rng.integers(len(GATES), size=12):
            gate, wires = GATES[index], [WIRES[i] for i in rng.permutation(4)]
            params = [w[i] for i in rng.integers(len(w), size=gate.num_params)]
            op = gate(*params, wires=wires[: gate.num_wires])
            if rng.random() < 0.3:
                op = qml.adjoint(op)
            if rng.random() < 0.3 and gate.num_wires < 4:
                qml.ctrl(op, wires[-1], control_values=[rng.integers(2)])
        qml.RX(x[..., 0] * w[0], 0)
        return MEASUREMENTS[measurement]()

    rng = np.random.default_rng(seed)
    shape = (3, 4) if seed[0] % 2 else (4,)
    assert_agrees(circuit, interface, rng.normal(size=shape), rng.normal(size=10))


TEMPLATES = {
    "StronglyEntanglingLayers": lambda w: qml.StronglyEntanglingLayers(w.reshape(2, 4, 3), WIRES),
    "BasicEntanglerLayers": lambda w: qml.BasicEntanglerLayers(w.reshape(6, 4), WIRES, qml.RY),
    "RandomLayers": lambda w: qml.RandomLayers(w.reshape(4, 6), WIRES, seed=1),
    "SimplifiedTwoDesign": lambda w: qml.SimplifiedTwoDesign(w[:4], w[:12].reshape(2, 3, 2), WIRES),
    "IQPEmbedding": lambda w: qml.IQPEmbedding(w.reshape(6, 4), WIRES, n_repeats=2),
    "QAOAEmbedding": lambda w: qml.QAOAEmbedding(w[:4], w[8:].reshape(2, 8), WIRES),
    "ArbitraryUnitary": lambda w: qml.ArbitraryUnitary(w[:15], WIRES[:2]),
    "SpecialUnitary": lambda w: qml.SpecialUnitary(w[:3], [0]),
    "PauliRot": lambda w: qml.PauliRot(w[0], "XIYZ", WIRES),
    "TrotterProduct": lambda w: qml.TrotterProduct(qml.X(0) + 2 * qml.Z(0) @ qml.Y(3), w[0], n=2),
    "evolve": lambda w: qml.evolve(qml.X(0) @ qml.X(3) - 2 * qml.Z(0) @ qml.Z(3) + qml.I(0), w[5]),
    "exp": lambda w: (qml.exp(qml.Y(0), 0.3j * w[5]), qml.evolve(qml.X(0) + qml.Z(0), 0.7)),
    "adjoint": lambda w: qml.adjoint(qml.IQPEmbedding)(w[:4], WIRES),
    "GlobalPhase": lambda w: (
        qml.GlobalPhase(w[0]),
        qml.ctrl(qml.GlobalPhase(w[1]), [0, 3], [0, 1]),
    ),
    "QubitUnitary": lambda w: qml.adjoint(qml.ctrl(qml.QubitUnitary(UNITARY, ["b", 0]), 3)),
    "QFT": lambda w: (qml.QFT(WIRES), qml.GroverOperator(WIRES), qml.pow(qml.CNOT([0, 3]), 0.5)),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_device_matches_default_qubit_on_templates(name):
    def circuit(w):
        qml.AngleEmbedding(w[:4], WIRES)
        TEMPLATES[name](w)
        return qml.state()

    assert_agrees(circuit, "torch", np.random.default_rng(0).normal(size=24))


@pytest.mark.parametrize("gate", GATES, ids=lambda gate: gate.__name__)
def test_device_matches_default_qubit_on_each_gate(gate):
    def circuit():
        qml.StatePrep(np.kron(UNITARY[0], UNITARY[1]), WIRES)
        gate(*[0.4, 1.1, -2.3][: gate.num_params], wires=WIRES[::-1][: gate.num_wires])
        return qml.state()

    assert_close(*(qnode() for qnode in build_qnodes(circuit)))


@pytest.mark.parametrize("interface", ["torch", "autograd", "jax"])
@pytest.mark.parametrize("measurement", ["pauli", "hamiltonian", "state"])
@pytest.mark.parametrize(
    "state", [UNITARY[:3], 2 * UNITARY[0].real], ids=["complex", "unnormalized"]
)
def test_device_differentiates_initial_state(interface, measurement, state):
    def circuit(state, w):
        qml.StatePrep(state, wires=["b", 3])
        qml.StronglyEntanglingLayers(w, WIRES)
        return MEASUREMENTS[measurement]()

    assert_agrees(circuit, interface, state, np.random.default_rng(0).normal(size=(1, 4, 3)))


@pytest.mark.parametrize("interface", ["torch", "autograd", "jax"])
def test_device_joins_state_preparations_on_unused_wires(interface):
    def apply_gates():
        qml.X(3)
        qml.CSWAP([3, "a", "b"])
        return MEASUREMENTS["pauli"]()

    def prepare_separately(x):
        qml.StatePrep(UNITARY[0, :2] * 2, "b")
        qml.Identity(3)
        qml.StatePrep(x, ["a", 0])
        return apply_gates()

    def prepare_jointly(x):
        factors = [value * x for value in (UNITARY[0, :2] * 2).tolist()]
        qml.StatePrep(qml.math.concatenate(factors, axis=1), ["b", "a", 0])
        return apply_gates()

    x = np.array([[0.6, 0, 0, 0.8], [0.5, -0.5, 0.5, 0.5]])
    actual = differentiate(build_qnodes(prepare_separately)[0], interface, x)
    expected = differentiate(build_qnodes(prepare_jointly)[1], "torch", x)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


def test_device_broadcasts_matrices():
    def circuit(w):
        qml.RY(w[0], 0)
        qml.QubitUnitary(np.stack([UNITARY, UNITARY.T]), [0, 3])
        return qml.probs(wires=[3]), qml.expval(qml.X(0))

    assert_agrees(circuit, "torch", np.array([0.3]))


@pytest.mark.parametrize("interface", ["torch", "autograd"])
def test_device_differentiates_observable_coefficients(interface):
    def circuit(w, coefficients):
        qml.RX(w[0], 0)
        return qml.expval(qml.Hamiltonian(coefficients, [qml.Y(0), qml.Z(0) @ qml.Z(3)]))

    assert_agrees(circuit, interface, np.array([0.3]), np.array([0.7, -1.2]))


def test_device_defers_mid_circuit_measurements():
    def circuit(w):
        qml.StronglyEntanglingLayers(w, range(3))
        first, second = qml.measure(0), qml.measure(1, reset=True)
        qml.cond(first, qml.U3, qml.Rot)(*w[0, 0], wires=2)
        qml.cond(first & ~second, qml.RY)(w[0, 1, 0], wires=1)
        return qml.probs(wires=[2, 1]), qml.expval(qml.X(0))

    assert_agrees(circuit, "torch", np.random.default_rng(0).normal(size=(1, 3, 3)), wires=None)


@pytest.mark.parametrize("wires", [[2, 0, 1], [5, "a", 1]])
def test_device_without_wires_uses_default_qubits_order(wires):
    def circuit(x):
        qml.BasisState(np.array([1, 0]), wires[:2])
        qml.AngleEmbedding(x, wires)
        return qml.state(), qml.probs()

    assert_agrees(circuit, "torch", np.array([0.1, 0.5, 0.9]), wires=None)


def apply_classifier(inputs, weights):
    qml.AngleEmbedding(inputs, WIRES)
    qml.StronglyEntanglingLayers(weights, WIRES)
    return [qml.expval(qml.Z(wire)) for wire in WIRES]


@pytest.mark.parametrize("diff_method", ["best", "adjoint", "backprop"])
def test_torch_layer_matches_default_qubit_with_one_plan(diff_method):
    qnode = qml.QNode(apply_classifier, qml.device("qloom.qubit"), diff_method=diff_method)
    device_module._get_plan.cache_clear()
    for seed in range(2):
        grads = []
        for each in (qnode, build_qnodes(apply_classifier)[1]):
            torch.manual_seed(seed)
            layer = qml.qnn.TorchLayer(each, {"weights": (2, 4, 3)})
            network = torch.nn.Sequential(torch.nn.Linear(6, 4), layer)
            network(torch.rand(2, 5 + seed, 6)).square().mean().backward()
            grads.append([parameter.grad for parameter in network.parameters()])
        torch.testing.assert_close(*grads)
    assert device_module._get_plan.cache_info().misses == 1


def test_device_supports_jax_vmap_over_broadcast_batches():
    rng, (qnode, reference) = np.random.default_rng(0), build_qnodes(apply_classifier)
    X, w = rng.normal(size=(2, 3, 4)), rng.normal(size=(1, 4, 3))
    mapped = jax.vmap(lambda x, w: qnode(x, w)[1], (0, None))
    actual = jax.jacrev(mapped, (0, 1))(X, w)
    tensors = torch.tensor(X), torch.tensor(w)
    expected = torch.autograd.functional.jacobian(
        lambda x, w: reference(x.reshape(6, 4), w)[1].reshape(2, 3), tensors
    )
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


def rotate_qubit(angle):
    qml.RY(angle, 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    "compute_second_derivative",
    [
        lambda f: qml.grad(qml.grad(f))(qml.numpy.array(0.4)),
        lambda f: torch.autograd.functional.hessian(f, torch.tensor(0.4, dtype=torch.float64)),
        lambda f: jax.grad(jax.grad(f))(0.4),
    ],
    ids=["autograd", "torch", "jax"],
)
def test_second_derivative_is_exact_or_raises(compute_second_derivative):
    with pytest.raises((DeviceError, ValueError), match=r"max_diff|JVP"):
        compute_second_derivative(build_qnodes(rotate_qubit)[0])
    actual = compute_second_derivative(build_qnodes(rotate_qubit, max_diff=2)[0])
    assert_close(actual, -np.cos(0.4))


def test_forward_mode_raises():
    with torch.autograd.forward_ad.dual_level():
        angle = torch.autograd.forward_ad.make_dual(torch.tensor(0.4), torch.tensor(1.0))
        with pytest.raises(NotImplementedError, match="jvp"):
            build_qnodes(rotate_qubit)[0](angle)


def test_sampling_matches_exact_distribution_and_shapes():
    def circuit(angles):
        qml.RY(angles, "b")
        qml.X(3)
        return qml.sample(wires=["b", 3]), qml.counts(wires=[3, 0]), qml.expval(qml.X("b"))

    angles, shots = np.array([0.5, 2.0]), 4000
    qnode = qml.set_shots(qml.QNode(circuit, qml.device("qloom.qubit", WIRES, seed=0)), [shots, 7])
    (samples, counts, mean), (few_samples, _, _) = qnode(angles)
    assert (samples.shape, few_samples.shape) == ((2, shots, 2), (2, 7, 2))
    assert list(counts) == [{"10": shots}] * 2
    expected = np.column_stack([np.sin(angles / 2) ** 2, [1, 1]])
    assert_close(samples.mean(axis=1), expected, atol=4 * 0.5 / shots**0.5)
    assert_close(mean, np.sin(angles), atol=4 / shots**0.5)


def test_gradient_with_shots_uses_parameter_shift():
    qnode = qml.set_shots(qml.QNode(rotate_qubit, qml.device("qloom.qubit", seed=0)), 10_000)
    assert qml.grad(qnode)(qml.numpy.array(0.4)) == pytest.approx(-np.sin(0.4), abs=0.03)


def test_device_contracts_circuit_too_wide_for_state_vector():
    @qml.qnode(qml.device("qloom.qubit", wires=100))
    def circuit(angles):
        qml.AngleEmbedding(angles, range(100), "Y")
        for wire in range(99):
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(99))

    angles = np.linspace(0, 0.2, 100)
    assert_close(circuit(angles), np.cos(angles).prod())


@pytest.mark.parametrize(
    ("apply", "error", "cause"),
    [
        (lambda: qml.X(9), WireError, "not found on the device"),
        (lambda: qml.DepolarizingChannel(0.1, 0), DeviceError, "DepolarizingChannel"),
        (lambda: qml.QubitUnitary(torch.eye(2, requires_grad=True), 0), DeviceError, "trainable"),
        (lambda: qml.QubitUnitary(np.ones((2, 2)), 0), DeviceError, "not unitary"),
        (lambda: qml.measure(0, postselect=1), ValueError, "Postselection"),
        (lambda: qml.exp(qml.X(0), 0.3), DeviceError, "not unitary"),
        (lambda: qml.RX(1j, 0), ValueError, "must be real"),
    ],
)
def test_device_rejects_unsupported_operation(apply, error, cause):
    with pytest.raises(error, match=cause):
        build_qnodes(lambda: (apply(), qml.probs(wires=0))[1])[0]()


@pytest.mark.device_suite
@pytest.mark.parametrize("shots", [None, 20_000])
def test_device_passes_pennylanes_device_suite(shots, tmp_path):
    """The tests that `pl-device-test` runs, without its option that skips unsupported operators."""
    from pennylane.devices.tests import get_device_tests

    options = ["--device=qloom.qubit", f"--shots={shots}", "--no-flaky-report", "-q", "-rsf"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", get_device_tests()]
    assert subprocess.run([*command, *options], cwd=tmp_path, check=False).returncode == 0
