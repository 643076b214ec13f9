"""Jobs on a stub of a billed service."""

import io
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime
from fake_model import FakeModel
from qiskit.primitives import StatevectorSampler
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qloom import Circuit, Input, InputError, Operation, Weight
from qloom.hardware import Device, DeviceError, JobLimits, predict_proba

SHOTS = 500
CIRCUIT = Circuit(2, [Operation("ry", 0, Input(0) + Weight(0)), Operation("cx", (0, 1))])


class FakeService:
    """A sampler and its service. `errors` maps a job id to what its next `result()` raises."""

    def __init__(self, remaining_seconds=None, **errors):
        self.submitted, self.tags, self.sizes, self.quotes = {}, {}, [], []
        self.errors, self.remaining_seconds = errors, remaining_seconds
        # Raised by the next `run()`, before or after the job is accepted.
        self.error_before = self.error_after = None
        self.options = SimpleNamespace(environment=SimpleNamespace(job_tags=["mine"]), twirl=False)
        self.backend, self.model = FakeManilaV2(), FakeModel(CIRCUIT)
        self.backend.service = self

    def run(self, pubs, shots):
        if error := vars(self).pop("error_before", None):
            raise error
        name = f"job{len(self.submitted)}"
        outcome = StatevectorSampler(seed=np.random.default_rng(0)).run(pubs, shots=shots).result()
        status = "ERROR" if isinstance(self.errors.get(name), RuntimeError) else "RUNNING"

        def result():
            if name in self.errors:
                raise self.errors.pop(name)
            return outcome

        job = SimpleNamespace(job_id=lambda: name, result=result, status=lambda: status)
        self.submitted[name] = self.tags[self.options.environment.job_tags[-1]] = job
        self.sizes.append(len(pubs[0][1]))
        if self.remaining_seconds:
            self.remaining_seconds -= 0.13 * self.sizes[-1]
        if error := vars(self).pop("error_after", None):
            raise error
        return job

    def job(self, job_id):
        return self.submitted[job_id]

    def jobs(self, job_tags):
        return [self.tags[tag] for tag in job_tags if tag in self.tags]

    def usage(self):
        return {"usage_remaining_seconds": self.remaining_seconds}

    def confirm(self, quote):
        self.quotes.append(quote)
        return True

    def predict(self, job_size=3, sampler=None, **options):
        options = {"confirm": self.confirm, "limits": JobLimits(samples=job_size)} | options
        return predict_proba(self.model, self.model.X, sampler or self, SHOTS, **options)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("error", "raised", "sizes"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, [3, 3, 1]),
        (ConnectionError("timed out"), DeviceError, [3, 3, 1]),
        (RuntimeError("hardware fault"), DeviceError, [3, 3, 2, 2]),
    ],
)
def test_resume_resubmits_only_failed_job(error, raised, sizes):
    service = FakeService(job1=error)
    with pytest.raises(raised) as caught:
        service.predict()
    if raised is DeviceError:
        assert all(part in str(caught.value) for part in ("job1", str(error), "3 of 7 samples"))
    actual = service.predict(job_size=2)
    assert service.sizes == sizes
    assert [quote.n_rows for quote in service.quotes] == [7, sum(sizes[2:])]
    np.testing.assert_allclose(actual, service.model.exact(service.model.X), atol=0.11)
    assert np.array_equal(service.predict(), actual)
    assert (service.sizes, len(service.quotes)) == (sizes, 2)


def test_journal_distinguishes_models_samples_seeds_and_options():
    service = FakeService()
    service.predict(7)
    service.model.weights_[0] += 0.1
    service.predict(7)
    service.model.X[6, 0] += 1e-9
    service.predict(7)
    service.model.encode = np.negative
    service.predict(7)
    service.options.twirl = True
    service.predict(7)
    service.predict(7, seed=1)
    assert service.sizes == [7] * 6


def test_journal_ignores_rounding_of_encoder():
    service = FakeService()
    expected = service.predict(7)
    service.model.encode = lambda X: X * (1 + 1e-5)
    assert np.array_equal(service.predict(7), expected)
    assert service.sizes == [7]


def test_rehearsal_is_free_and_is_not_taken_for_device():
    service = FakeService()
    service.predict(7, AerSampler(), backend=service.backend, journal="jobs")
    assert (service.sizes, service.quotes) == ([], [])
    service.predict(7, journal="jobs")
    assert service.sizes == [7]


def test_ibm_sampler_identity_covers_only_options_that_affect_counts():
    sampler = qiskit_ibm_runtime.SamplerV2(mode=FakeManilaV2())
    device = Device.from_sampler(sampler)
    before = device.describe_sampler()
    sampler.options.environment.job_tags = ["mine"]
    assert (device.is_billed, device.describe_sampler()) == (False, before)
    sampler.options.dynamical_decoupling.enable = True
    assert device.describe_sampler() != before


@pytest.mark.parametrize("moment", ["error_before", "error_after"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), RequestsApiError("no response")])
def test_interrupted_submission_is_resolved_by_tag(moment, error):
    service = FakeService()
    setattr(service, moment, error)
    with pytest.raises((KeyboardInterrupt, DeviceError)):
        service.predict(7)
    service.predict(7)
    assert (service.sizes, service.options.environment.job_tags) == ([7], ["mine"])


def test_unknown_sampler_is_billed_and_unknown_job_is_not_resubmitted(tmp_path):
    service = FakeService()
    sampler, service.error_after = SimpleNamespace(run=service.run), ConnectionError("reset")
    with pytest.raises(DeviceError, match="Nothing was sent"):
        service.predict(7, sampler, confirm=lambda quote: False)
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"may have accepted.*delete .*rows-0-7\.json"):
            service.predict(7, sampler)
    assert service.sizes == [7]
    next(tmp_path.glob("qloom-jobs/*/rows-0-7.json")).unlink()
    service.predict(7, sampler)
    assert service.sizes == [7, 7]


@pytest.mark.parametrize("error", [ValueError("bad circuit"), RequestsApiError("bad circuit", 400)])
def test_rejected_job_leaves_no_record(error, tmp_path):
    service = FakeService()
    service.error_before = error
    with pytest.raises(DeviceError, match=r"rejected the job: .*bad circuit"):
        service.predict()
    assert not list(tmp_path.glob("qloom-jobs/*/*"))


def test_missing_result_error_names_job():
    service = FakeService(job0=ConnectionError())
    with pytest.raises(DeviceError):
        service.predict(7)
    service.submitted["job0"].result = lambda: None
    with pytest.raises(DeviceError, match="job job0 from fake_manila: it returned no result"):
        service.predict(7)
    assert service.sizes == [7]


def test_jobs_fit_remaining_usage():
    service = FakeService(remaining_seconds=0.7)
    with pytest.raises(DeviceError, match=r"device time left.*Results for 5 of 7 samples"):
        service.predict(7)
    assert service.sizes == [4, 1]
    assert "has 0:00:01 left, so the run will stop after about 5 samples" in str(service.quotes[0])
    service.remaining_seconds = 600
    service.predict(7)
    assert service.sizes == [4, 1, 2]


def test_corrupt_journal_error_names_file(tmp_path):
    service = FakeService()
    service.predict(7)
    next(tmp_path.glob("qloom-jobs/*/rows-0-7.json")).write_text('{"start": 0')
    with pytest.raises(InputError, match=r"rows-0-7\.json is corrupt"):
        service.predict()


@pytest.mark.parametrize(("answer", "sizes"), [("", []), ("\n", []), ("y\n", [7])])
def test_billed_device_requires_confirmation(monkeypatch, capsys, answer, sizes):
    service = FakeService()
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    with nullcontext() if sizes else pytest.raises(DeviceError, match="Nothing was sent"):
        predict_proba(service.model, service.model.X, service, 1000)
    assert service.sizes == sizes
    assert "7,000 shots in all. That is about 0:00:02 of device time" in capsys.readouterr().err
