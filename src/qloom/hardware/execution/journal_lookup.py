"""Finds the journal of a measurement, and moves the records of format 1 journals into it."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from qloom._utils.checksum import compute_checksum
from qloom._utils.typing import Array
from qloom.circuits import to_dict
from qloom.hardware.execution.devices import Device, DeviceError, is_local
from qloom.hardware.execution.jobs import is_connection_error
from qloom.hardware.execution.journal import JobRecord, Journal
from qloom.hardware.model_protocol import Model

_PROBED_SAMPLES = 16
# Far above the rounding differences between processors, and far below a change of encoder.
_PROBE_TOLERANCE = 1e-3
# Qiskit's and Aer's samplers give their jobs UUIDs, and IBM does not.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def open_journal(
    root: Path, model: Model, X: Any, inputs: Array, device: Device, settings: list[Any]
) -> Journal:
    """Return the journal in `root` for this model, raw samples `X`, sampler and `settings`.

    The last digits of the encoded samples, `inputs`, depend on the processor. The key therefore
    covers the raw samples, and a projection of `inputs` is compared within a tolerance.
    """
    rows = np.asarray(X)
    inputs = np.hstack([inputs.real, inputs.imag]) if np.iscomplexobj(inputs) else inputs
    rows = rows.astype(float if rows.dtype.kind in "biuf" else str).ravel()
    circuit, weights = to_dict(model.circuit_), model.weights_.astype(float)
    text = json.dumps([circuit, device.describe_sampler(), settings, len(inputs)], sort_keys=True)
    key = compute_checksum([text, weights, rows])[:16]
    probed = inputs[:: max(len(inputs) // _PROBED_SAMPLES, 1)]
    probe = probed @ np.cos(np.arange(inputs.shape[1]))
    tolerance = _PROBE_TOLERANCE * np.linalg.norm(probed, axis=1)

    def is_match(record: JobRecord) -> bool:
        # A format 1 record that the user moved here has no probe.
        return record.probe is None or bool((abs(record.probe - probe) <= tolerance).all())

    candidates = (Journal(path, probe.tolist()) for path in sorted(root.glob(f"{key}-*")))
    journal = next((each for each in candidates if any(map(is_match, each))), None)
    journal = journal or Journal(root / f"{key}-{compute_checksum([probe])[:6]}", probe.tolist())

    # The key of format 1 has the name of the backend, but not the sampler that ran the jobs.
    text = json.dumps([circuit, [device.name, *settings]])
    old = Journal(root / compute_checksum([text, weights, inputs.astype(np.float32)])[:16])
    for record in old:
        is_free = all(record.stop <= new.start or new.stop <= record.start for new in journal)
        if is_free and _ran_on_device(record, device, old, journal):
            journal.write(record)
            old.delete(record)
    return journal


def _ran_on_device(record: JobRecord, device: Device, old: Journal, new: Journal) -> bool:
    """Return whether a format 1 record belongs to `device`, and not to a simulator of it."""
    may_be_local = _UUID.fullmatch(record.job_id or "") is not None
    if not device.is_billed:
        return may_be_local and (device.backend is None or is_local(device.backend))
    if not may_be_local or device.backend is None:
        return True
    cause: object = "it has no job lookup"
    if device.find_job is not None:
        try:
            return device.find_job(str(record.job_id)) is not None
        except Exception as error:  # Services have no common exception class.
            if not is_connection_error(error):
                return False
            cause = error
    raise DeviceError(
        f"Cannot tell whether job {record.job_id} ran on {device.name} or on a simulator: {cause}. "
        f"If it ran on the device, move {old.get_path(record)} to {new.get_path(record)}. If not, "
        "delete it."
    )
