"""Conversion to and from Qiskit, execution on samplers, and device cost."""

from qloom.hardware.conversion.circuit_files import load_circuit
from qloom.hardware.conversion.qiskit_export import FORMATS, dumps, to_qiskit
from qloom.hardware.conversion.qiskit_import import from_qiskit
from qloom.hardware.execution.calibration import noise_from_backend
from qloom.hardware.execution.devices import Device, DeviceError, find_device
from qloom.hardware.execution.jobs import JobLimits, Quote
from qloom.hardware.execution.sampling import DEFAULT_SHOTS, outcome_frequencies, predict_proba
from qloom.hardware.execution.transpile import device_cost, transpile_for
from qloom.hardware.loading.loader import (
    compute_loading_fidelities,
    prepare_states,
)
from qloom.hardware.loading.loader import get_amplitude_loader as get_amplitude_loader

# The names that are imported with `as` are for other qloom packages, and are not public.
__all__ = [
    "DEFAULT_SHOTS",
    "FORMATS",
    "Device",
    "DeviceError",
    "JobLimits",
    "Quote",
    "compute_loading_fidelities",
    "device_cost",
    "dumps",
    "find_device",
    "from_qiskit",
    "load_circuit",
    "noise_from_backend",
    "outcome_frequencies",
    "predict_proba",
    "prepare_states",
    "to_qiskit",
    "transpile_for",
]
