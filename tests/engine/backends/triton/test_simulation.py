"""The Triton kernels against the CPU backend, which `test_program` compares with Qiskit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import qloom
from qloom import Circuit, Input, Noise, Operation, Weight
from qloom.circuits import Function, pixel_tree, qcnn, ring_tree
from qloom.engine.backends.selection import select_backend
from qloom.engine.backends.torch import cuda_graphs
from qloom.engine.planning.spec import SimulationSpec

pytest.importorskip("triton")

from qloom.engine.backends.triton import graph_function, simulation, statevector, tracer

DEVICE = "cuda" if torch.cuda.is_available() else "triton-cpu"
requires_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="CUDA graphs need a GPU")


@pytest.fixture(autouse=True)
def clear_backend_cache():
    select_backend.cache_clear()
    yield
    select_backend.cache_clear()


@pytest.fixture(params=["contraction", "traced statevector", "statevector by block"])
def method(request, monkeypatch):
    limit = 0 if request.param == "statevector by block" else tracer.MAX_TERMS
    monkeypatch.setattr(simulation, "_MAX_TRACED_MULTIPLY_ADDS", limit)
    return "contraction" if request.param == "contraction" else "statevector"


def assert_matches_reference(
    circuit, n_samples=2, dtype="float64", fused=True, input_grad=True, **options
):
    rng = np.random.default_rng(n_samples)
    X, w = rng.uniform(-1, 1, (n_samples, circuit.n_inputs)), rng.normal(size=circuit.n_weights)
    cotangent = rng.normal(size=(n_samples, circuit.n_outcomes))
    gpu_program = qloom.compile(circuit, dtype, DEVICE, **options)
    backend = select_backend(
        SimulationSpec(circuit), options.get("method", "auto"), dtype, DEVICE, options.get("noise")
    )
    assert isinstance(backend.simulation, simulation.FusedSimulation) == fused
    results = [
        (program.probabilities(X, w), *program.vjp(X, w, cotangent, input_grad=input_grad))
        for program in (gpu_program, qloom.compile(circuit, "float64", **options))
    ]
    tolerance = 1e-10 if dtype == "float64" else 1e-5
    for actual, expected in zip(*results, strict=True):
        if expected is not None:
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", range(40 if DEVICE == "cuda" else 3))
def test_program_matches_reference_on_random_circuits(seed, method):
    rng, n_qubits = np.random.default_rng(seed), 2 + seed % 5
    options = {"real": seed % 3 == 0, "amplitudes": 2 * (seed % 4 == 1)}
    circuit = reference.random_circuit(rng, n_qubits, 12, **options)
    dtype = "float32" if seed % 3 == 1 else "float64"
    assert_matches_reference(circuit, dtype=dtype, input_grad=seed % 6 != 2, method=method)


@pytest.mark.parametrize("n_samples", [257, 4097])
def test_kernels_handle_partial_tiles(n_samples, method, monkeypatch):
    if DEVICE != "cuda":
        tiling = graph_function._select_tiling(n_samples)
        n_samples = min(n_samples, 2 * tiling[0] - 1)
        monkeypatch.setattr(graph_function, "_select_tiling", lambda count: tiling)
    assert_matches_reference(ring_tree(2, 4), n_samples, method=method)


def test_apply_block_shards_large_states(monkeypatch):
    monkeypatch.setattr(simulation, "_MAX_TRACED_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(statevector, "_MAX_PROGRAMS", 4)
    rotations = [Operation("rx", qubit, Input(qubit)) for qubit in range(11)]
    chain = [Operation("crx", (q + 1, q), Weight(q)) for q in reversed(range(10))]
    phases = [Operation("rzz", (q, q + 1), Weight(q) * Input(q)) for q in range(4)]
    assert_matches_reference(Circuit(11, rotations + phases + chain, (0, 10)), method="statevector")


def test_tracer_handles_angle_functions(method):
    angles = [Function("acos", (Input(0),)), Function("exp", (Weight(0),)), Input(1) / Weight(1)]
    operations = [Operation("u", 0, angles), Operation("cry", (0, 1), angles[0] * angles[1])]
    assert_matches_reference(Circuit(2, operations, (0, 1), amplitudes=(1, 0)), method=method)


@pytest.mark.parametrize("angle", [0.3, Input(0), Weight(0)])
def test_tracer_handles_unused_inputs_and_weights(angle, method):
    assert_matches_reference(Circuit(2, [Operation("ry", 0, angle)], (0, 1)), method=method)


def test_tracer_handles_noise_and_dense_gates():
    assert_matches_reference(ring_tree(2, 4), noise=Noise(0.01, 0.05, 0.02))
    assert_matches_reference(pixel_tree(2, 4, 4), method="contraction")


@pytest.mark.parametrize("returns_state", [False, True])
def test_kernels_handle_complex_inputs_and_state_outputs(returns_state, method):
    rng = np.random.default_rng(0)
    gates = [Operation("cz", (0, 1)), Operation("rx", 1, Weight(0)), Operation("cry", (1, 2), 0.4)]
    circuit, X = Circuit(3, gates, amplitudes=range(4)), rng.normal(size=(2, 8)).view(complex)
    cotangent, results = rng.normal(size=(2, 16)).view(complex), []
    for device in (DEVICE, "cpu"):
        program = qloom.compile(circuit, "float64", device, method=method)
        if returns_state:
            grads = program.compute_statevector_vjp(X, [0.3], cotangent)
            results.append((program.compute_statevectors(X, [0.3]), *grads))
        else:
            results.append(
                (program.probabilities(X, [0.3]), *program.vjp(X, [0.3], cotangent.real))
            )
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize(("hip", "expected"), [(None, "tf32x3"), ("7.0", "ieee")])
def test_select_precision_avoids_tf32x3_on_amd(hip, expected, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    assert statevector.select_precision(torch.float32) == expected


def test_backend_falls_back_when_graph_is_too_large(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_TERMS", 50)
    assert_matches_reference(ring_tree(4, 4), fused=False)


class OperationRecorder(TorchDispatchMode):
    """Lists PyTorch's operations, with the shapes of their tensors and their other arguments."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        scalars = [a for a in args if isinstance(a, int | float)]
        self.operations.append(
            (name, scalars, [a.shape for a in args if isinstance(a, torch.Tensor)])
        )
        return operation(*args, **kwargs or {})


@pytest.mark.skipif(DEVICE == "cuda", reason="The real graphs are tested")
@pytest.mark.parametrize(
    "circuit", [ring_tree(2, 4), qcnn(4, 4, 2, kernel_size=2)], ids=["ring", "dense"]
)
def test_repeated_step_is_capturable(circuit, method, monkeypatch):
    """A CUDA graph cannot wait for a value, take one from the host, or branch on one."""
    program, steps = qloom.compile(circuit, "float32", "triton-cpu", method=method), []

    def record_step(step, arrays, dtype, device):
        tensors = [torch.tensor(array, dtype=dtype) for array in arrays]
        with OperationRecorder() as calls:
            results = step(*tensors)
        steps.append(calls.operations)
        return [result.numpy(force=True) for result in results]

    monkeypatch.setattr(cuda_graphs, "call_eagerly", record_step)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, w = rng.normal(size=(2, circuit.n_inputs)), rng.normal(size=circuit.n_weights)
        program.loss_and_grad(X, [seed % 2, 0], w, 2, beta=1 + seed, input_grad=True)
    first, second, third = steps
    between_host_and_device = {"_local_scalar_dense", "lift_fresh", "nonzero"}
    assert between_host_and_device & {name for name, *_ in first}
    assert not between_host_and_device & {name for name, *_ in second}
    assert second == third


@requires_gpu
@pytest.mark.parametrize("circuit", [ring_tree(8, 4), pixel_tree(2, 4, 4)], ids=["ring", "dense"])
def test_cuda_graphs_replay_with_new_arguments(circuit, method):
    gpu_program, cpu = (
        qloom.compile(circuit, "float64", d, method=method) for d in (DEVICE, "cpu")
    )

    def check(seed):
        rng, n_samples = np.random.default_rng(seed), 5 + seed % 3
        X, w = rng.normal(size=(n_samples, circuit.n_inputs)), rng.normal(size=circuit.n_weights)
        step = (X, rng.integers(2, size=n_samples), w, 2 + seed % 2)
        options = {"beta": 1 + rng.random(), "sample_weight": rng.random(n_samples)}
        actual, again, expected = (
            [*program.loss_and_grad(*step, input_grad=True, **options), program.probabilities(X, w)]
            for program in (gpu_program, gpu_program, cpu)
        )
        for first, second, reference_value in zip(actual, again, expected, strict=True):
            np.testing.assert_array_equal(first, second)
            np.testing.assert_allclose(first, reference_value, atol=1e-9)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, range(36)))
