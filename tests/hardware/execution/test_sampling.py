"""Shots on local samplers."""

import sys

import numpy as np
import pytest
import qiskit_ibm_runtime
from fake_model import FakeModel
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime.accounts import AccountNotFoundError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qloom import Circuit, Input, InputError, Noise, Operation
from qloom.circuits import pixel_tree, qcnn, ring_tree
from qloom.hardware import (
    DeviceError,
    JobLimits,
    find_device,
    predict_proba,
    to_qiskit,
    transpile_for,
)
from qloom.hardware.execution.calibration import get_readout_noise

SHOTS = 2000


def assert_sampled(actual, expected, shots=SHOTS):
    """Every shot is counted, and each frequency is within five standard errors."""
    np.testing.assert_allclose(actual * shots, np.rint(actual * shots), atol=1e-9)
    np.testing.assert_allclose(actual.sum(axis=1), 1)
    assert (
        abs(actual - expected) <= 5 * np.sqrt(expected * (1 - expected) / shots) + 2 / shots
    ).all()


def make_line_backend(n_qubits):
    couplings = CouplingMap.from_line(n_qubits)
    return GenericBackendV2(n_qubits, coupling_map=couplings, seed=3)


@pytest.mark.parametrize(
    ("circuit", "reuse"),
    [
        (ring_tree(5, 3), False),
        (qcnn(3, 4, 3, kernel_size=2), False),
        (pixel_tree(2, 3, 2, bond=1), True),
    ],
)
def test_predict_proba_handles_permuted_layout(circuit, reuse):
    model, backend = FakeModel(circuit), make_line_backend(11)
    routed = transpile_for(circuit, model.weights_, backend, reuse_qubits=reuse)
    layout = routed.layout.final_index_layout()
    assert layout != list(range(len(layout)))
    for step in routed.data:
        qubits = tuple(routed.find_bit(qubit).index for qubit in step.qubits)
        assert backend.target.instruction_supported(step.name, qubits)
    X = model.X[:3]
    actual = predict_proba(model, X, AerSampler(seed=1), SHOTS, backend, reuse_qubits=reuse)
    assert_sampled(actual, model.exact(X))


@pytest.mark.parametrize("sampler", ["aer", StatevectorSampler(seed=np.random.default_rng(0))])
def test_predict_proba_binds_controlled_rotations(sampler):
    rotations = [
        Operation(gate, (0, 1), Input(i)) for i, gate in enumerate(("crx", "crz", "cry", "cp"))
    ]
    mixing = [Operation("h", 0), Operation("ry", 1, 0.7)]
    model = FakeModel(Circuit(2, [*mixing, *rotations, *mixing]))
    assert_sampled(predict_proba(model, model.X, sampler, SHOTS), model.exact(model.X))


def test_predict_proba_handles_wide_outcomes_and_deleted_parameter():
    gates = [Operation("x", 0), Operation("x", 8), Operation("x", 2), Operation("rz", 0, Input(0))]
    model = FakeModel(Circuit(10, gates))
    assert not transpile_for(model.circuit_, [], make_line_backend(10)).parameters
    actual = predict_proba(model, model.X, AerSampler(), 3, make_line_backend(10))
    assert actual[:, 0b0100000101].tolist() == [1] * 7


def test_seed_is_reproducible_and_differs_between_jobs():
    model = FakeModel(ring_tree(3, 4))
    X, limits = model.X[[0, 0, 0, 0]], JobLimits(executions=2 * SHOTS)
    first, repeated, other = (
        predict_proba(model, X, "aer", SHOTS, seed=seed, limits=limits) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert len(np.unique([*first, *other], axis=0)) == 8


def test_correct_readout_uses_backend_of_ibm_sampler():
    model = FakeModel(Circuit(3, [Operation("x", 0), Operation("ry", 2, Input(0))], [2, 0]))
    sampler = qiskit_ibm_runtime.SamplerV2(mode=FakeManilaV2())
    sampler.options.simulator.seed_simulator = 1
    errors = [
        abs(predict_proba(model, model.X[:2], sampler, 8000, correct_readout=correct))[:, :2].sum()
        for correct in (False, True)
    ]
    assert errors[1] < errors[0] / 2


def test_fake_device_matches_aer_gate_noise():
    device, model = find_device("fake_lagos"), FakeModel(ring_tree(3, 4))
    gate_noise = NoiseModel.from_backend(device.backend, readout_error=False)
    full_model_sampler = AerSampler(
        seed=5, options={"backend_options": {"noise_model": gate_noise}}
    )
    transpiled = transpile_for(model.circuit_, model.weights_, device.backend)
    expected = get_readout_noise(device.backend, transpiled).apply_readout_error(
        predict_proba(model, model.X[:2], full_model_sampler, 50_000, device.backend)
    )
    actual = predict_proba(model, model.X[:2], device, 50_000)
    np.testing.assert_allclose(actual, expected, atol=0.012)
    assert abs(actual - model.exact(model.X[:2])).max() > 0.05


def test_predict_proba_rejects_invalid_arguments(monkeypatch):
    model = FakeModel(pixel_tree(2, 4, 2, bond=1))
    for arguments, options, message in [
        (
            ["fake_manila"],
            {},
            "needs 8 qubits, and fake_manila has 5. It needs 4 with reuse_qubits",
        ),
        ([StatevectorSampler()], {"reuse_qubits": True}, "wrong results after a reset"),
        ([StatevectorSampler()], {"correct_readout": True}, "needs a backend"),
        (["aer", 0], {}, "shots"),
        (["aer", 10**9], {}, "exceeds the job limit"),
        (["fez"], {}, "no backend 'fez'"),
        (["fake_("], {}, "choose from fake_"),
        ([FakeManilaV2()], {}, "BaseSamplerV2"),
    ]:
        with pytest.raises(InputError, match=message):
            predict_proba(model, model.X, *arguments, **options)

    def no_account():
        raise AccountNotFoundError("Unable to find account.")

    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", no_account)
    with pytest.raises(DeviceError, match=r"no IBM Quantum account is saved.*fake_fez"):
        find_device("ibm_fez")
    monkeypatch.setitem(sys.modules, "qiskit_aer", None)
    monkeypatch.setitem(sys.modules, "qiskit_ibm_runtime", None)
    monkeypatch.setitem(sys.modules, "qiskit_ibm_runtime.fake_provider", None)
    for name, extra in [("aer", "aer"), ("fake_fez", "ibm"), ("ibm_fez", "ibm")]:
        with pytest.raises(DeviceError, match=rf"pip install 'qloom\[{extra}\]'"):
            find_device(name)


@pytest.mark.parametrize("journal", [None, "jobs"])
def test_noisy_aer_sampler_gets_its_own_backend(journal, tmp_path):
    model, backend = FakeModel(ring_tree(3, 4)), FakeManilaV2()
    options = {"journal": journal and tmp_path / journal}
    sampler = AerSampler.from_backend(backend, seed=1)
    actual = predict_proba(model, model.X[:2], sampler, 20_000, **options)
    expected = predict_proba(model, model.X[:2], sampler, 20_000, backend)
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_noisy_aer_sampler_without_coupling_map_requires_backend():
    noise_model, model = NoiseModel(), FakeModel(ring_tree(3, 4))
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "sx")
    sampler = AerSampler(options={"backend_options": {"noise_model": noise_model}})
    with pytest.raises(InputError, match=r"noise on \['sx'\]. Pass the backend"):
        predict_proba(model, model.X, sampler)


def test_correct_readout_restores_readout_error_of_training():
    model = FakeModel(Circuit(1, [Operation("ry", 0, Input(0))]))
    X = np.array([[0.5], [2.5]])
    corrected = predict_proba(model, X, "fake_manila", 100_000, correct_readout=True)
    np.testing.assert_allclose(corrected, model.exact(X), atol=0.004)
    model.noise_ = Noise(readout=(0.0, 0.3))
    actual = predict_proba(model, X, "fake_manila", 100_000, correct_readout=True)
    np.testing.assert_allclose(actual[:, 1], 0.7 * corrected[:, 1])


def test_complex_amplitudes_are_loaded_with_their_phases(tmp_path):
    mixing = [Operation("u", qubit, (1.0 + qubit, 0.3, 0.8)) for qubit in range(3)]
    model = FakeModel(Circuit(3, mixing, amplitudes=[*range(7), -1]))
    X = model.X[:2] + 1j * model.X[2:4]
    assert to_qiskit(model, X[0]).metadata["deviation"] < 1e-10
    assert_sampled(predict_proba(model, X, "aer", SHOTS, journal=tmp_path), model.exact(X))
    with pytest.raises(InputError, match="real amplitudes only"):
        to_qiskit(model, X[0], max_loading_gates=2)
