"""Predictions of a fitted model from shots on any Qiskit sampler."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import StatevectorSampler

from qloom._utils.typing import Array
from qloom.circuits import Noise
from qloom.engine.finite_shots import check_shots
from qloom.errors import InputError, ParameterRef
from qloom.hardware.execution import jobs, transpile
from qloom.hardware.execution.calibration import get_readout_noise
from qloom.hardware.execution.devices import Device, DeviceError, find_device
from qloom.hardware.execution.journal import JobRecord, Journal
from qloom.hardware.execution.journal_lookup import open_journal
from qloom.hardware.loading.loader import get_amplitude_loader
from qloom.hardware.model_protocol import Model
from qloom.hardware.synthesis.synthesizer import SynthesizedCircuit, synthesize

log = logging.getLogger(__name__)

DEFAULT_SHOTS = 4096
DEFAULT_JOURNAL = Path("qloom-jobs")
# A simulator neither reports progress nor stops for Ctrl-C until its job ends.
_MAX_SIMULATED_SAMPLES = 128
# Roughly the amplitudes that Aer updates in an hour.
_HOUR_OF_UPDATES = 10**12
# A job takes at most this fraction of the remaining usage, since the estimate omits overhead.
_USAGE_MARGIN = 0.9


def predict_proba(
    model: Model,
    X: Any,
    sampler: Any,
    shots: int = DEFAULT_SHOTS,
    backend: Any = None,
    **options: Any,
) -> Array:
    """Predict class probabilities from shots. Takes the arguments of `outcome_frequencies`.

    Returns:
        Shape (n_samples, n_classes).

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from qloom import TensorNetworkClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = TensorNetworkClassifier(n_qubits=4, encoder="pca", epochs=1).fit(X, y)
        >>> predict_proba(model, X[:5], StatevectorSampler(), shots=256).shape
        (5, 3)
    """
    frequencies = outcome_frequencies(model, X, sampler, shots, backend, **options)
    if options.get("correct_readout") and (noise := getattr(model, "noise_", None)):
        # The model has learned to compensate for the readout error that it was trained with.
        frequencies = noise.apply_readout_error(frequencies)
    return model.class_probabilities(frequencies)


def outcome_frequencies(
    model: Model,
    X: Any,
    sampler: Any,
    shots: int = DEFAULT_SHOTS,
    backend: Any = None,
    *,
    seed: int = 0,
    reuse_qubits: bool = False,
    correct_readout: bool = False,
    journal: str | os.PathLike[str] | None = None,
    confirm: Callable[[jobs.Quote], bool] = jobs.confirm_at_terminal,
    limits: jobs.JobLimits = jobs.IBM_LIMITS,
    max_loading_gates: int | None = None,
) -> Array:
    """Measure a fitted model's circuit on a sampler.

    The circuit is transpiled once, and each sample binds its parameters.

    Args:
        model: A fitted classifier.
        X: Raw samples.
        shots: The shots for each sample.
        sampler: A `BaseSamplerV2`, a `Device`, or a name for `find_device`.
        backend: The `BackendV2` to transpile for, or its name. Defaults to the sampler's.
        seed: Seeds a named simulator. Elsewhere a new seed asks for new shots, not the journal's.
        reuse_qubits: Reset finished qubits and use them again.
        correct_readout: Undo the readout error that the backend's calibration gives.
        journal: A directory for job ids and results, from which the same call resumes.
            Unless the sampler is known to be local, it defaults to `qloom-jobs`.
        confirm: Asked before anything is sent to a sampler that is not known to be local.
        limits: The size limits of one job.
        max_loading_gates: Load amplitudes approximately, with at most this many two-qubit gates.

    Returns:
        The fraction of the shots that gave each outcome, of shape (n_samples, n_outcomes).

    Raises:
        DeviceError: If a job fails, or `confirm` returns False.
    """
    check_shots(shots)
    device, shots, seed = _resolve_device(sampler, backend), int(shots), int(seed)
    if correct_readout and device.backend is None:
        raise InputError(ParameterRef("correct_readout"), " needs a ", ParameterRef("backend"), ".")
    circuit, settings, loader = model.circuit_, [shots, seed, bool(reuse_qubits)], None
    if max_loading_gates is not None:
        loader = get_amplitude_loader(circuit, max_loading_gates)
        circuit, settings = loader.circuit, [*settings, int(max_loading_gates)]
    inputs, records = model.encode(X), Journal(None)
    if journal is not None or device.is_billed:
        root = DEFAULT_JOURNAL if journal is None else Path(journal)
        records = open_journal(root, model, X, inputs, device, settings)
    submitter = jobs.JobSubmitter(device, records, len(inputs), circuit.n_outcomes)
    submitter.collect_unfinished_jobs()
    if records.n_finished < len(inputs):
        synthesized = synthesize(circuit, model.weights_, reuse_qubits, np.iscomplexobj(inputs))
        transpiled = _prepare_circuit(synthesized, device)
        noise = get_readout_noise(device.backend, transpiled) if device.backend else Noise()
        for rows in _plan_jobs(submitter, transpiled, shots, confirm, limits):
            record, batch = JobRecord(rows.start, rows.stop, noise.readout), inputs[rows]
            batch = loader.fit(batch).angles if loader else batch
            values = synthesized.compute_values(batch, transpiled)
            submitter.run_job(record, transpiled, values, shots, seed)
    return np.vstack([_get_frequencies(record, correct_readout) for record in records])


def _resolve_device(sampler: Any, backend: Any) -> Device:
    if not isinstance(sampler, str | Device):
        return Device.from_sampler(sampler, backend)
    if backend is not None:
        raise InputError("A named device has its own backend. Omit ", ParameterRef("backend"), ".")
    return find_device(sampler) if isinstance(sampler, str) else sampler


def _prepare_circuit(synthesized: SynthesizedCircuit, device: Device) -> QuantumCircuit:
    has_resets = "reset" in synthesized.circuit.count_ops()
    if has_resets and isinstance(device.sampler(0), StatevectorSampler):
        problem = "StatevectorSampler gives wrong results after a reset. Use Aer's, or omit "
        raise InputError(problem, ParameterRef("reuse_qubits"), ".")
    if device.backend is None:
        return synthesized.circuit
    return transpile.transpile_synthesized(synthesized, device.backend)


def _plan_jobs(
    submitter: jobs.JobSubmitter,
    circuit: QuantumCircuit,
    shots: int,
    confirm: Callable[[jobs.Quote], bool],
    limits: jobs.JobLimits,
) -> Iterator[range]:
    """Yield the samples of each job, which must be recorded before the next is requested."""
    device, journal, backend = submitter.device, submitter.journal, submitter.device.backend
    seconds = transpile.estimate_shot_seconds(circuit, backend)
    success = transpile.estimate_success(circuit, backend) if backend else None
    n_samples = submitter.n_samples - journal.n_finished
    max_size = limits.get_max_samples(shots, circuit.size(), seconds)
    if device.simulated:
        max_size = min(max_size, _MAX_SIMULATED_SAMPLES)
        _warn_if_slow(circuit, success not in (None, 1), n_samples, shots)
    is_confirmed = not device.is_billed
    while journal.n_finished < submitter.n_samples:
        size, remaining = max_size, device.fetch_remaining_seconds()
        if remaining is not None:
            size = min(size, int(_USAGE_MARGIN * remaining / (shots * (seconds or 1e-12))))
            if size < 1:
                left = f"The account has {jobs.format_duration(remaining)} of device time left"
                raise submitter.make_error(f"{left}, too little for a sample on {device.name}")
        gaps = journal.find_gaps(submitter.n_samples, size)
        if not is_confirmed:
            total = seconds and seconds * n_samples * shots
            quote = jobs.Quote(device.name, n_samples, shots, len(gaps), total, success, remaining)
            if not (is_confirmed := confirm(quote)):
                problem = f"Nothing was sent to {device.name}. To agree in advance, set "
                raise DeviceError(problem, ParameterRef("confirm"), ".")
        yield gaps[0]


def _warn_if_slow(circuit: QuantumCircuit, is_noisy: bool, n_samples: int, shots: int) -> None:
    """Warn of a long simulation. Noise or resets need a density matrix, or a state per shot."""
    n_qubits = len(transpile.list_active_qubits(circuit))
    n_states = min(shots, 1 << n_qubits) if is_noisy or "reset" in circuit.count_ops() else 1
    if n_samples * circuit.size() * n_states << n_qubits > _HOUR_OF_UPDATES:
        log.warning(
            f"Simulating {circuit.size():,} gates on {n_qubits} qubits for {n_samples:,} samples "
            "may take hours. qloom's own noise simulation is much faster."
        )


def _get_frequencies(record: JobRecord, correct_readout: bool) -> Array:
    counts = np.array(record.counts, float)
    frequencies: Array = counts / counts.sum(axis=1, keepdims=True)
    if correct_readout:
        return Noise(readout=record.readout).correct_readout(frequencies)
    return frequencies
