"""`QuantumLayer`."""

import copy
import gc
import io

import numpy as np
import pytest
import reference
import torch

from qloom import InputError, Noise, Operation, Weight
from qloom.circuits import Circuit, ring_tree
from qloom.engine.backends.selection import select_backend
from qloom.nn import QuantumLayer, operators

CIRCUIT = ring_tree(3, 4)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def random(*shape):
    return torch.tensor(np.random.default_rng(0).normal(size=shape))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(), (2,), (2, 1, 3), (0,)])
def test_layer_accepts_leading_dimensions(shape, device):
    layer, inputs = QuantumLayer(CIRCUIT).double().to(device), random(*shape, 3)
    actual = layer(inputs.to(device)).numpy(force=True)
    weights = layer.weight.numpy(force=True)
    expected = reference.probabilities(CIRCUIT, inputs.reshape(-1, 3).numpy(), weights)
    np.testing.assert_allclose(actual, expected.reshape(*shape, 4), atol=1e-10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("paulis", [None, ["ZZ", {"XI": 0.5, "YX": -2}]])
@pytest.mark.parametrize("amplitudes", [(), (2, -1, 0, 1)])
def test_layer_passes_gradcheck(paulis, amplitudes, device):
    circuit = Circuit(3, CIRCUIT.operations, CIRCUIT.measure, amplitudes=amplitudes)
    layer = QuantumLayer(circuit, paulis).double().to(device)

    def run(inputs, weight):
        return torch.func.functional_call(layer, {"weight": weight}, inputs)

    arguments = [random(2, 3), random(circuit.n_weights)]
    assert torch.autograd.gradcheck(run, [a.to(device).requires_grad_() for a in arguments])


def test_layer_state_dict_holds_only_weights():
    first, second, inputs = QuantumLayer(CIRCUIT), QuantumLayer(CIRCUIT), random(4, 3).float()
    assert not torch.equal(first(inputs), second(inputs))
    second.load_state_dict(first.state_dict())
    assert list(first.state_dict()) == ["weight"]
    assert torch.equal(first(inputs), second(inputs))
    assert torch.equal(first(inputs), copy.deepcopy(first)(inputs))


def test_layer_trains_inside_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Linear(2, 3), QuantumLayer(CIRCUIT))
    X = random(200, 2).float()
    y = (X[:, 0] > 0) + 2 * (X[:, 1] > 0)
    optimizer = torch.optim.Adam(network.parameters(), 0.1)
    for _ in range(80):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(4 * network(X).log(), y).backward()
        optimizer.step()
    assert (network(X).argmax(1) == y).float().mean() > 0.9


def test_layer_accepts_broadcast_cotangent():
    layer = QuantumLayer(CIRCUIT, ["ZI"]).double()
    inputs = random(4, 3).requires_grad_()
    (broadcast,) = torch.autograd.grad(layer(inputs).sum(), inputs)
    (whole,) = torch.autograd.grad(layer(inputs), inputs, torch.ones(4, 1).double())
    assert broadcast.abs().max() > 0.01
    assert torch.equal(broadcast, whole)


def make_function(circuit=CIRCUIT, paulis=("ZX", "XI"), **options):
    """Return a layer as a function of its inputs and its weight."""
    layer = QuantumLayer(circuit, paulis, **options).double()
    return lambda inputs, weight: torch.func.functional_call(layer, {"weight": weight}, inputs)


def test_layer_has_second_and_forward_derivatives():
    gates = [Operation("ry", 0, Weight(0)), Operation("crx", (0, 1), Weight(1))]
    function = make_function(Circuit(2, gates, amplitudes=(0, 1)), noise=Noise(0, 0.1, 0.02))
    arguments = [random(1, 4).view(torch.complex128).requires_grad_(), random(2).requires_grad_()]
    assert torch.autograd.gradcheck(function, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, arguments, fast_mode=True)


def test_layer_accepts_complex_amplitudes():
    circuit, inputs = CIRCUIT.replace(amplitudes=range(3, 7), n_inputs=7), random(2, 14)
    inputs = inputs.view(torch.complex128)
    layer = QuantumLayer(circuit)
    with pytest.raises(InputError, match="imaginary"):
        layer(inputs)
    inputs.imag[:, :3] = 0
    expected = reference.probabilities(circuit, inputs.numpy(), layer.weight.numpy(force=True))
    np.testing.assert_allclose(layer(inputs).numpy(force=True), expected, atol=1e-5)


def test_layer_supports_function_transforms():
    function, X, w = make_function(), random(4, 3), random(CIRCUIT.n_weights)
    jacobians = torch.autograd.functional.jacobian(function, (X, w))
    torch.testing.assert_close(torch.func.jacrev(function, (0, 1))(X, w), jacobians)
    vectorized = torch.autograd.functional.jacobian(function, (X, w), vectorize=True)
    torch.testing.assert_close(vectorized, jacobians)
    torch.testing.assert_close(torch.func.jacfwd(function)(X, w), jacobians[0])
    torch.testing.assert_close(torch.vmap(function, (1, None))(X.T, w), function(X, w))
    ensemble = torch.vmap(function, (None, 0))(X, torch.stack([w, 2 * w]))
    torch.testing.assert_close(ensemble, torch.stack([function(X, w), function(X, 2 * w)]))
    gradient = torch.func.grad(lambda x, w: function(x, w)[0], 1)
    torch.testing.assert_close(torch.vmap(gradient, (0, None))(X, w), jacobians[1][:, 0])
    differences = [gradient(X[0], w + step * w) for step in (1e-6, -1e-6)]
    hessian = torch.func.hessian(lambda w: function(X[0], w)[0])(w)
    torch.testing.assert_close(hessian @ w, (differences[0] - differences[1]) / 2e-6)


@pytest.mark.parametrize("device", ["cpu", "triton-cpu"])
def test_layer_compiles_as_one_graph(device, monkeypatch):
    layer = QuantumLayer(CIRCUIT, [{"ZZ": 2.0, "ZI": 0.5}])
    inputs = random(2, 1, 3).float().requires_grad_()
    expected = layer(inputs)
    expected_grads = torch.autograd.grad(expected.sum(), (inputs, layer.weight))
    # The Triton device takes the code path of a GPU.
    monkeypatch.setattr(operators, "check_device", lambda name: device)
    layer = copy.deepcopy(layer)
    actual = torch.compile(layer, fullgraph=True, backend="aot_eager")(inputs)
    actual_grads = torch.autograd.grad(actual.sum(), (inputs, layer.weight))
    torch.testing.assert_close((actual, actual_grads), (expected, expected_grads))


def test_operator_passes_opcheck():
    function = operators.CircuitFunction(CIRCUIT, None, None)
    tensors = [random(2, 3).requires_grad_(), random(CIRCUIT.n_weights).requires_grad_()]
    results = torch.library.opcheck(torch.ops.qloom.simulate, (*tensors, function.description))
    assert set(results.values()) == {"SUCCESS"}


def test_exported_layer_runs_without_the_original():
    layer = QuantumLayer(CIRCUIT, [{"ZX": 2.0}], noise=Noise(0.01, 0.05, 0.02))
    inputs, file = random(5, 3).float(), io.BytesIO()
    expected, shapes = layer(inputs).detach(), [{0: torch.export.Dim.DYNAMIC}]
    torch.export.save(torch.export.export(layer, (inputs[:2],), dynamic_shapes=shapes), file)
    del layer
    gc.collect()
    file.seek(0)
    torch.testing.assert_close(torch.export.load(file).module()(inputs), expected)


def test_grad_scaler_skips_overflowing_steps_and_then_trains():
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), QuantumLayer(CIRCUIT, ["ZZ"]))
    optimizer, initial = torch.optim.SGD(network.parameters(), 0.1), network[1].weight.clone()
    scaler, is_updated = torch.amp.GradScaler("cpu", 2.0**127, backoff_factor=2.0**-120), []
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = 4 * network(random(1, 2).float()).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        is_updated.append(not torch.equal(network[1].weight, initial))
    assert is_updated == [False, True]
    assert network[1].weight.isfinite().all()


def test_layer_keeps_its_plan():
    layer, inputs = QuantumLayer(CIRCUIT, ["ZZ", "XX"]), random(1, 3)
    select_backend.cache_clear()
    layer(inputs).sum().backward()
    assert select_backend.cache_info().misses == 0


def test_layer_rejects_wrong_input_width():
    with pytest.raises(InputError, match=r"\(\.\.\., 3\)"):
        QuantumLayer(CIRCUIT)(torch.zeros(2, 4))
