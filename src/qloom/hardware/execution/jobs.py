"""Job submission within a device's limits, and collection of the counts."""

import logging
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from qloom._utils.constraints import NONE, integer_range, real_range
from qloom._utils.typing import Array
from qloom.errors import InputError, ParameterRef
from qloom.hardware.execution.devices import Device, DeviceError
from qloom.hardware.execution.journal import JobRecord, Journal
from qloom.hardware.synthesis.basis_gates import REGISTER

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobLimits:
    """The size limits of one job. The defaults stay within IBM's limits.

    Attributes:
        executions: Samples times shots.
        gates: Samples times the gates of the transpiled circuit.
        seconds: The estimated time on the device.
        samples: The number of samples, or None for no further limit.
    """

    executions: int = 10_000_000
    gates: int = 5_000_000
    seconds: float = 3_600
    samples: int | None = None

    def __post_init__(self) -> None:
        for name in ("executions", "gates", "seconds"):
            real_range(0).check(name, getattr(self, name))
        (integer_range(1) | NONE).check("samples", self.samples)

    def get_max_samples(self, shots: int, n_gates: int, shot_seconds: float | None) -> int:
        """Return the number of samples that fit in one job."""
        bounds = {
            f"{self.executions:,} shots": self.executions // shots,
            f"{self.gates:,} gates": self.gates // n_gates,
            f"{self.seconds:,g} seconds": self.seconds / (shots * (shot_seconds or 1e-12)),
        }
        tightest = min(bounds, key=bounds.__getitem__)
        if bounds[tightest] < 1:
            raise InputError(
                f"One sample, at {shots:,} shots of {n_gates:,} gates, exceeds the job limit of "
                f"{tightest}. Use fewer shots or a smaller circuit."
            )
        return int(min(bounds[tightest], self.samples or bounds[tightest]))


IBM_LIMITS = JobLimits()


@dataclass(frozen=True)
class Quote:
    """The estimated cost of the jobs that are about to be submitted. `str` gives a summary.

    Attributes:
        device: The name of the device.
        n_rows: The number of samples.
        shots: The shots for each sample.
        n_jobs: The number of jobs.
        seconds: The total time on the device, if its calibration has durations.
        error_free_share: The probability that a shot has no error, if there is a calibration.
        remaining_seconds: The device time that the account has left, if it has a limit.
    """

    device: str
    n_rows: int
    shots: int
    n_jobs: int
    seconds: float | None
    error_free_share: float | None
    remaining_seconds: float | None = None

    def __str__(self) -> str:
        text = (
            f"This sends {self.n_jobs:,} job(s) to {self.device}: {self.n_rows:,} samples at "
            f"{self.shots:,} shots, {self.n_rows * self.shots:,} shots in all."
        )
        if self.seconds is not None:
            text += f" That is about {format_duration(self.seconds)} of device time."
        if (remaining := self.remaining_seconds) is not None:
            text += f" The account has {format_duration(remaining)} left"
            if self.seconds and self.seconds > remaining:
                n_samples = int(self.n_rows * remaining / self.seconds)
                text += f", so the run will stop after about {n_samples:,} samples"
            text += "."
        if self.error_free_share is not None:
            text += f" About {self.error_free_share:.0%} of the shots will be free of errors."
        return text


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def confirm_at_terminal(quote: Quote) -> bool:
    print(f"{quote} Continue? [y/N] ", end="", file=sys.stderr, flush=True)
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        print(file=sys.stderr)
        return False


@dataclass(frozen=True)
class JobSubmitter:
    """Runs one job at a time, so that a failure wastes no other job."""

    device: Device
    journal: Journal
    n_samples: int
    n_outcomes: int

    def collect_unfinished_jobs(self) -> None:
        """Collect the jobs of an earlier run, and delete the records of those that cannot exist."""
        for record in self.journal:
            if record.counts is not None:
                continue
            if not self.device.is_billed or (job := self._find_job(record)) is None:
                self.journal.delete(record)
                continue
            record = record._replace(job_id=record.job_id or job.job_id())
            self.journal.write(record)
            log.info("Collecting job %s, which was sent earlier.", record.job_id)
            self._collect_job(record, job)

    def run_job(
        self, record: JobRecord, circuit: Any, values: Array, shots: int, seed: int
    ) -> None:
        """Submit `circuit` with each row of parameter `values`, and wait for the counts."""
        job_seed = int(np.random.SeedSequence([seed, record.start]).generate_state(1)[0] >> 1)
        sampler = self.device.sampler(job_seed)
        # With nothing to bind, Aer would run the first row and leave the others' shots zero.
        pubs = [(circuit, values)] if circuit.parameters else [circuit] * len(values)
        with _tag_jobs(sampler) as tag:
            # Written first, so that no job is submitted unless it can be recorded.
            self.journal.write(record := record._replace(tag=tag))
            try:
                job = sampler.run(pubs, shots=shots)
            except Exception as error:  # Samplers have no common exception class.
                if self.device.is_billed and is_connection_error(error):
                    raise self._make_unknown_state_error(record, error) from error
                self.journal.delete(record)
                raise self.make_error(f"{self.device.name} rejected the job: {error}") from error
        self.journal.write(record := record._replace(job_id=job.job_id()))
        if self.device.is_billed:
            log.info("Waiting for job %s. If you stop, the same command resumes.", record.job_id)
        self._collect_job(record, job)

    def make_error(self, problem: str, note: str = "") -> DeviceError:
        """Return an error that states `problem`, and how to resume."""
        problem = f"{problem.rstrip('.')}. "
        if self.journal.directory is None:
            return DeviceError(problem, "Set ", ParameterRef("journal"), " to keep finished jobs.")
        return DeviceError(
            f"{problem}Results for {self.journal.n_finished:,} of {self.n_samples:,} samples are "
            f"kept in {self.journal.directory}. Repeat the command to resume.{note}"
        )

    def _find_job(self, record: JobRecord) -> Any:
        """Return a billed job, or None if the service never accepted it."""
        service = self.device.get_service()
        try:
            if record.job_id and self.device.find_job:
                if (job := self.device.find_job(record.job_id)) is not None:
                    return job
            elif record.tag and not record.job_id and service:
                return next(iter(service.jobs(job_tags=[record.tag])), None)
        except Exception as error:
            raise self._make_unknown_state_error(record, error) from error
        raise self._make_unknown_state_error(record, "it cannot be looked up")

    def _collect_job(self, record: JobRecord, job: Any) -> None:
        try:
            if (results := job.result()) is None:
                raise DeviceError("it returned no result")
            bits = [pub.data[REGISTER].array for pub in results]
        except Exception as error:
            if self.device.is_billed and not _has_failed(job):
                raise self._make_unknown_state_error(record, error) from error
            self.journal.delete(record)
            problem = f"Job {record.job_id} failed on {self.device.name}: {error}"
            raise self.make_error(problem) from error
        counts = [row for array in bits for row in _count_outcomes(array, self.n_outcomes).tolist()]
        if len(counts) != record.stop - record.start:
            raise self._make_unknown_state_error(record, f"it has {len(counts):,} samples")
        self.journal.write(record._replace(counts=counts))
        log.info(f"Measured {self.journal.n_finished:,} of {self.n_samples:,} samples.")

    def _make_unknown_state_error(self, record: JobRecord, cause: object) -> DeviceError:
        problem = f"Cannot get the result of job {record.job_id} from {self.device.name}"
        if record.job_id is None:
            tagged = f", tagged {record.tag}" if record.tag else ""
            samples = f"samples {record.start:,} to {record.stop - 1:,}{tagged}"
            problem = f"{self.device.name} may have accepted the job for {samples}"
        note = f" That job is not sent again, unless you delete {self.journal.get_path(record)}."
        return self.make_error(f"{problem}: {cause}", note)


def is_connection_error(error: BaseException | None) -> bool:
    """Return whether a request failed without a definite answer, so that it may have had effect."""
    while error is not None:
        # IBM's client raises from an HTTP error, whose status is -1 if there was no response.
        if isinstance(status := getattr(error, "status_code", None), int):
            return not 400 <= status < 500
        if isinstance(error, OSError):
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def _tag_jobs(sampler: Any) -> Iterator[str | None]:
    """Add a unique tag to the jobs of an IBM sampler. Yields None for other samplers."""
    environment: Any = getattr(getattr(sampler, "options", None), "environment", None)
    if not hasattr(environment, "job_tags"):
        yield None
        return
    tags, tag = environment.job_tags, f"qloom-{secrets.token_hex(8)}"
    environment.job_tags = [*(tags or ()), tag]
    try:
        yield tag
    finally:
        environment.job_tags = tags


def _has_failed(job: Any) -> bool:
    """Return True if the job status is ERROR or CANCELLED, and False if `status()` raises."""
    try:
        status = job.status()
    except Exception:
        return False
    return getattr(status, "name", status) in ("ERROR", "CANCELLED")


def _count_outcomes(packed: Array, n_outcomes: int) -> Array:
    """Return counts of shape (n_samples, n_outcomes) from a BitArray's big-endian bytes."""
    n_shots, n_bytes = packed.shape[-2:]
    outcomes = packed.reshape(-1, n_shots, n_bytes) @ 256 ** np.arange(n_bytes)[::-1] % n_outcomes
    indices = outcomes + n_outcomes * np.arange(len(outcomes))[:, None]
    return np.bincount(indices.ravel(), minlength=len(indices) * n_outcomes).reshape(-1, n_outcomes)
