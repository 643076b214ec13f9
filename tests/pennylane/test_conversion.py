import numpy as np
import pennylane as qml
import pytest
import torch

import qloom
from qloom.pennylane import from_pennylane

DEVICE = qml.device("default.qubit")


def assert_converts(function, input_shape, weight_shapes, wrap=np.asarray, device=DEVICE):
    """Compare probabilities with `default.qubit`'s, and gradients with finite differences."""
    qnode, rng = qml.QNode(function, device), np.random.default_rng(0)
    circuit = from_pennylane(qnode, input_shape, weight_shapes)
    x, w = rng.uniform(0.1, 0.9, circuit.n_inputs), rng.uniform(0.1, 0.9, circuit.n_weights)

    def evaluate(x, w):
        sizes = np.cumsum([np.prod(shape, dtype=int) for shape in weight_shapes.values()])
        parts = zip(weight_shapes.items(), np.split(w, sizes[:-1]), strict=True)
        weights = {name: wrap(part.reshape(shape)) for (name, shape), part in parts}
        return np.ravel(np.asarray(qnode(inputs=wrap(x.reshape(input_shape)), **weights)))

    program = qloom.compile(circuit, "float64")
    np.testing.assert_allclose(program.probabilities([x], w)[0], evaluate(x, w), atol=1e-10)
    cotangent = rng.normal(size=circuit.n_outcomes)
    dx, dw = 1e-6 * rng.normal(size=x.shape), 1e-6 * rng.normal(size=w.shape)
    x_grad, w_grad = program.vjp([x], w, [cotangent])
    expected = cotangent @ (evaluate(x + dx, w + dw) - evaluate(x - dx, w - dw)) / 2
    assert x_grad[0] @ dx + w_grad @ dw == pytest.approx(expected, rel=1e-6)
    return circuit


def test_from_pennylane_keeps_numpy_arithmetic_and_weight_order():
    def function(inputs, layers, scale, projection):
        features = np.tanh(projection @ inputs.ravel()) * scale + np.sqrt(inputs.mean())
        features -= qml.math.arcsin(inputs[0, :3]) / np.linalg.norm(inputs)
        qml.AngleEmbedding(features, wires=["b", "a", 7])
        qml.IQPEmbedding([2 ** inputs[1, 0], np.maximum(inputs[1, 1], 0.5), 0.3], ["a", "b", 7])
        qml.StronglyEntanglingLayers(layers, wires=["a", "b", 7])
        return qml.probs(wires=[7, "b"])

    shapes = {"projection": (3, 8), "layers": (2, 3, 3), "scale": ()}
    assert assert_converts(function, (2, 4), shapes).n_weights == 43


def test_from_pennylane_keeps_torch_arithmetic():
    def function(inputs, weights):
        offsets = torch.tensor([0.5, 1.5], dtype=torch.float64)
        features = torch.cat([offsets * torch.sigmoid(inputs[:2]), torch.acos(inputs[2:])], dim=0)
        qml.AngleEmbedding(features + torch.relu(weights[0] - 0.5), range(3), rotation="Y")
        qml.BasicEntanglerLayers(weights * torch.pi, range(3))
        return qml.probs()

    assert_converts(function, (3,), {"weights": (2, 3)}, wrap=torch.tensor)


def test_from_pennylane_accepts_indexing_of_batch_axis():
    def function(inputs, angle):
        qml.RY(inputs[:, 1] * angle, 0)
        return qml.probs(wires=0)

    circuit = from_pennylane(qml.QNode(function, DEVICE), 2, {"angle": 1})
    assert circuit.operations == (qloom.Operation("ry", 0, qloom.Input(1) * qloom.Weight(0)),)


@pytest.mark.parametrize("wires", [[0, 1, 2], [3, 1, 2]])
def test_from_pennylane_converts_padded_amplitude_embedding(wires):
    def function(inputs, weights):
        qml.AmplitudeEmbedding(inputs, wires, pad_with=0.0, normalize=True)
        qml.BasicEntanglerLayers(weights, range(4))
        return qml.probs()

    assert_converts(function, (6,), {"weights": (1, 4)}, device=qml.device("default.qubit", 4))


def test_from_pennylane_defers_pooling_measurements():
    def function(inputs, weights):
        qml.AngleEmbedding(inputs, range(4))
        for source, target in [(1, 0), (3, 2), (2, 0)]:
            qml.IsingXX(weights[3], [source, target])
            qml.cond(qml.measure(source), qml.U3)(*weights[:3], wires=target)
        return qml.probs(op=qml.Y(0))

    assert assert_converts(function, (4,), {"weights": (4,)}).n_qubits == 4


def test_pauli_strings_follow_order_of_measured_wires():
    @qml.qnode(DEVICE)
    def qnode(weights):
        qml.StronglyEntanglingLayers(weights, range(3))
        return qml.expval(qml.X(2)), qml.expval(qml.Z(0))

    w = np.random.default_rng(0).normal(size=(1, 3, 3))
    program = qloom.compile(from_pennylane(qnode, weight_shapes={"weights": w.shape}), "float64")
    actual = program.expectations(np.zeros((1, 0)), w.ravel(), ["XI", "IZ"])
    np.testing.assert_allclose(actual[0], qnode(w), atol=1e-12)


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (lambda x: qml.X(0) if x[0] > 0 else None, "greater"),
        (lambda x: qml.X(0) if x[0] == 0 else None, "equal"),
        (lambda x: qml.RX(float(x[0]), 0), "depends on the value"),
        (lambda x: qml.RX(torch.erf(x[0]), 0), r"torch\.erf"),
        (lambda x: qml.RX(x, 0), "batch of parameters"),
        (lambda x: qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.5), "pad_with=0"),
        (lambda x: qml.BitFlip(0.1, 0), "BitFlip"),
    ],
)
def test_from_pennylane_rejects_value_dependent_or_unsupported_code(apply, cause):
    qnode = qml.QNode(lambda inputs: (apply(inputs), qml.probs(wires=0))[1], DEVICE)
    with pytest.raises(qloom.InputError, match=cause):
        from_pennylane(qnode, input_shape=(2,))
