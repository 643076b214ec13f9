"""A format 1 job journal resumes without submitting a job twice.

In `interrupted`, job0 (samples 0 to 2) finished, and job1 (3 to 5) was submitted. In `rehearsed`,
Aer's sampler measured all samples, with the real device passed as `backend`.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fake_model import FakeModel
from qiskit.primitives import BitArray, StatevectorSampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qloom import Circuit, Input, Operation, Weight, hardware

STORED = Path(__file__).parent / "format-1" / "journal"
SHOTS = 100
X = np.arange(14).reshape(7, 2) / 8


def make_model():
    gates = [Operation("ry", 0, Input(0) + Weight(0)), Operation("cry", (0, 1), Input(1))]
    model = FakeModel(Circuit(2, gates))
    model.weights_ = np.array([0.5])
    return model


def resume(journal):
    """Return the frequencies, and the number of samples in each submitted job."""
    submitted = []

    def run(pubs, shots):
        submitted.append(len(pubs[0][1]))
        return StatevectorSampler().run(pubs, shots=shots)

    bits = BitArray(np.full((3, SHOTS, 1), 2, np.uint8), 2)
    jobs = {"job1": SimpleNamespace(result=lambda: [SimpleNamespace(data={"out": bits})])}
    sampler = SimpleNamespace(run=run)
    device = hardware.Device("fake_manila", lambda _: sampler, FakeManilaV2(), jobs.__getitem__)
    options = {"journal": journal, "confirm": lambda quote: True}
    return hardware.outcome_frequencies(make_model(), X, device, SHOTS, **options), submitted


def test_interrupted_journal_resumes(tmp_path):
    journal = shutil.copytree(STORED / "interrupted", tmp_path / "journal")
    stored = json.loads(next(journal.glob("*/rows-0-3.json")).read_text())["counts"]
    frequencies, submitted = resume(journal)
    assert submitted == [1]
    np.testing.assert_allclose(frequencies[:6] * SHOTS, stored + [[0, 0, SHOTS, 0]] * 3)
    repeated, submitted = resume(journal)
    assert (repeated.tolist(), submitted) == (frequencies.tolist(), [])


def test_rehearsal_is_not_taken_for_device(tmp_path):
    journal = shutil.copytree(STORED / "rehearsed", tmp_path / "journal")
    assert resume(journal)[1] == [7]


def test_rehearsal_resumes_on_simulator(tmp_path):
    journal = shutil.copytree(STORED / "rehearsed", tmp_path / "journal")
    stored = json.loads(next(journal.glob("*/rows-0-7.json")).read_text())["counts"]
    actual = hardware.outcome_frequencies(make_model(), X, "fake_manila", SHOTS, journal=journal)
    np.testing.assert_allclose(actual * SHOTS, stored)


def test_ambiguous_record_is_kept_while_service_is_unreachable(tmp_path):
    def find_job(job_id):
        raise ConnectionError("timed out")

    journal = shutil.copytree(STORED / "rehearsed", tmp_path / "journal")
    device = hardware.Device("fake_manila", lambda _: None, FakeManilaV2(), find_job)
    with pytest.raises(hardware.DeviceError, match="on fake_manila or on a simulator: timed out"):
        hardware.outcome_frequencies(make_model(), X, device, SHOTS, journal=journal)
    assert len(list(journal.glob("*/rows-*.json"))) == 1
