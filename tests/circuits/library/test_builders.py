"""Each architecture against its source, and the builders' argument validation."""

import numpy as np
import pytest
import reference
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import Statevector

import qloom
from qloom import InputError, circuits
from qloom.circuits import Convolution, ConvolutionStack, PaperNetwork, PatchEncoding


@pytest.mark.parametrize(("n_classes", "measured"), [(4, [3, 7]), (10, [1, 3, 5, 7])])
def test_ring_tree_matches_qiskit_construction(n_classes, measured):
    rng, qiskit_circuit = np.random.default_rng(0), QuantumCircuit(8)
    x, w = rng.uniform(0, np.pi, 8), rng.normal(size=60)
    for qubit in range(8):
        qiskit_circuit.h(qubit)
        qiskit_circuit.ry(x[qubit], qubit)
    tree = [(0, 1), (2, 3), (4, 5), (6, 7), (1, 3), (5, 7), (3, 7)]
    pairs = [(qubit, (qubit + 1) % 8) for qubit in range(8)] + tree
    for pair, angles in zip(pairs, w.reshape(15, 4), strict=True):
        qiskit_circuit.compose(
            real_amplitudes(2, reps=1).assign_parameters(angles), pair, inplace=True
        )
    actual = qloom.compile(circuits.ring_tree(8, n_classes), "float64").probabilities([x], w)
    np.testing.assert_allclose(
        actual[0], Statevector(qiskit_circuit).probabilities(measured), atol=1e-12
    )


@pytest.mark.parametrize(("channels", "n_qubits"), [(1, 12), (4, 13), (8, 14)])
def test_paper_network_reduced_circuit_matches_full_circuit(channels, n_qubits):
    network = PaperNetwork(PatchEncoding(28, 28), channels, positions=True)
    rng, full_circuit = np.random.default_rng(channels), network.build_full_circuit()
    x, w = rng.random(784), rng.normal(size=40)
    assert (full_circuit.n_qubits, full_circuit.n_weights) == (n_qubits, 40)
    assert network.build_reduced_circuit().n_qubits == 10
    state = reference.final_state(full_circuit, x, w)
    actual = qloom.compile(network.build_reduced_circuit(), "float64").probabilities([x], w)[0]
    np.testing.assert_allclose(actual, state.probabilities(list(full_circuit.measure)), atol=1e-12)

    # Every selected channel is at the paper's index: 256 (j - 1) + 16 (c - 1).
    marked = state.data.real.reshape(-1, 2, 1024)[:channels, 1]
    maps = network.stack.feature_maps(x, w)[1].reshape(16, 16, 4)
    index = 256 * np.arange(4) + 16 * np.arange(16)[:, None]
    np.testing.assert_allclose(marked[:, index], maps[:, :channels].swapaxes(0, 1), atol=1e-12)


def test_convolution_transforms_selected_channels_only():
    rng, encoding = np.random.default_rng(0), PatchEncoding(4, 4, kernel_size=2)
    first, second = encoding.groups
    layers = [Convolution(first), Convolution(second, "unitary", first, [3, 1], shared=False)]
    stack, x = ConvolutionStack(encoding, layers), rng.random(16)
    w = rng.normal(size=stack.n_weights)
    before, after = (maps.reshape(-1) for maps in stack.feature_maps(x, w))
    expected = before.reshape(4, 4).astype(complex)
    for channel, kernel in zip([3, 1], stack.kernels(w)[1], strict=True):
        expected[channel] = kernel @ expected[channel]
    np.testing.assert_allclose(after.reshape(4, 4).T, expected, atol=1e-12)
    np.testing.assert_allclose(after, reference.final_state(stack.circuit(), x, w), atol=1e-12)


@pytest.mark.parametrize("recipe", ["best", "paper"])
def test_qcnn_is_finite_on_blank_image(recipe):
    circuit = circuits.qcnn(8, 8, 4, recipe=recipe)
    program, w = qloom.compile(circuit), np.full(circuit.n_weights, 0.1)
    assert program.probabilities(np.zeros((1, 64)), w).sum() == pytest.approx(1, abs=1e-5)
    _, dw, dX = program.loss_and_grad(np.zeros((1, 64)), [1], w, input_grad=True)
    assert np.isfinite(dw).all()
    assert not dX.any()


@pytest.mark.parametrize(
    ("builder", "n_classes", "block", "n_weights", "measure"),
    [
        (circuits.cong, 2, "ttn", 12, (4,)),
        (circuits.cong, 2, "so4", 24, (4,)),
        (circuits.cong, 2, "su4", 51, (4,)),
        (circuits.cong, 4, "su4", 49, (0, 4)),
        (circuits.cong, 10, "su4", 32, (0, 2, 4, 6)),
        (circuits.ttn, 4, "ttn", 14, (2, 5)),
        (circuits.ttn, 10, "su4", 105, (1, 2, 5, 6)),
        (circuits.mera, 4, "ttn", 22, (2, 5)),
        (circuits.mera, 4, "su4", 165, (2, 5)),
    ],
)
def test_baselines_have_published_sizes(builder, n_classes, block, n_weights, measure):
    circuit = builder(n_classes, block=block)
    assert (circuit.n_weights, circuit.measure) == (n_weights, measure)


@pytest.mark.parametrize(
    ("height", "width", "colours", "n_classes"), [(1, 4, 1, 3), (3, 3, 1, 40), (2, 2, 3, 2)]
)
def test_pixel_tree_output_depends_on_every_pixel(height, width, colours, n_classes):
    circuit = circuits.pixel_tree(height, width, n_classes, colours=colours)
    rng, program = np.random.default_rng(0), qloom.compile(circuit, "float64")
    X, w = rng.random((1, height * width * colours)), rng.normal(size=circuit.n_weights)
    expected = reference.probabilities(circuit, X, w)
    np.testing.assert_allclose(program.probabilities(X, w), expected, atol=1e-12)
    assert circuit.n_outcomes >= n_classes
    assert np.abs(program.loss_and_grad(X, [0], w, input_grad=True)[2]).min() > 1e-8


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: circuits.ring_tree(1), "n_qubits must be an integer >= 2"),
        (lambda: circuits.ring_tree(3, 9), "9 classes need"),
        (lambda: circuits.ring_tree(8, 1), "at least 2 classes"),
        (lambda: circuits.qcnn(3, 8), "kernel_size must be no larger"),
        (lambda: circuits.qcnn(4, 4, 17), "holds 16 classes"),
        (lambda: circuits.qcnn(n_classes=17, recipe="paper"), "gives 16; got 17"),
        (lambda: circuits.qcnn(recipe="paper", channels=3), "channels"),
        (lambda: circuits.ttn(17), "holds 16 classes"),
        (lambda: circuits.pixel_tree(100, 100), "4096"),
        (
            lambda: Convolution([0, 1], channel_qubits=[2], channels=[2]),
            "channels must be distinct",
        ),
    ],
)
def test_builders_reject_invalid_arguments(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.parametrize("builder", [circuits.cong, circuits.ttn, circuits.mera])
@pytest.mark.parametrize("n_qubits", [2, 3, 5, 6, 11, 16])
def test_baselines_connect_every_qubit_to_readout(builder, n_qubits):
    circuit = builder(3, n_qubits=n_qubits, encoding="angle")
    cone = circuits.prune_light_cone(circuit.operations, circuit.measure)
    assert cone[:n_qubits] == list(circuit.operations[:n_qubits])
    assert circuit.n_inputs == n_qubits
    assert 2 <= len(circuit.measure) <= 3


def test_baselines_load_full_state():
    circuit = circuits.mera(2, n_qubits=5, encoding="amplitude")
    assert (circuit.n_inputs, circuit.amplitudes) == (32, tuple(range(32)))
    with pytest.raises(InputError, match=r"n_qubits must be an integer in \[2, 22\]"):
        circuits.cong(n_qubits=40)
