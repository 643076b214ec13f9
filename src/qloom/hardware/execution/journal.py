"""The journal of a measurement's jobs, from which an interrupted measurement resumes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from qloom._utils.files import write_atomically
from qloom.errors import InputError


class JobRecord(NamedTuple):
    """The job for samples `start` to `stop`. The field names are the file format.

    Attributes:
        readout: The readout errors of the physical qubits that the job measured.
        job_id: None until the device has accepted the job.
        counts: Shape (n_samples, n_outcomes), or None until the job has finished.
        tag: The job tag by which the job can be found if its id was never received.
        probe: A projection of the encoded samples, which distinguishes encoders.
    """

    start: int
    stop: int
    readout: Any = 0.0
    job_id: str | None = None
    counts: list[list[int]] | None = None
    tag: str | None = None
    probe: list[float] | None = None


class Journal:
    """One JSON file for each job, in a directory for one model, dataset, device and shot count.

    If `directory` is None, the records are kept in memory only. `probe` goes into each record.
    """

    def __init__(self, directory: Path | None, probe: list[float] | None = None) -> None:
        self.directory, self.probe = directory, probe
        records = [] if directory is None else map(_read_record, directory.glob("rows-*.json"))
        self._records = {record.start: record for record in records}

    def __iter__(self) -> Iterator[JobRecord]:
        return iter([self._records[start] for start in sorted(self._records)])

    @property
    def n_finished(self) -> int:
        """The number of samples whose counts are recorded."""
        return sum(record.stop - record.start for record in self if record.counts is not None)

    def find_gaps(self, n_samples: int, max_size: int) -> list[range]:
        """Return the samples that no record covers, in ranges of at most `max_size`."""
        starts = [0, *(record.stop for record in self)]
        stops = [*(record.start for record in self), n_samples]
        return [
            range(first, min(first + max_size, stop))
            for start, stop in zip(starts, stops, strict=True)
            for first in range(start, stop, max_size)
        ]

    def write(self, record: JobRecord) -> None:
        record = record._replace(probe=self.probe)
        if self.directory is not None:
            write_atomically(self.get_path(record), json.dumps(record._asdict()).encode())
        self._records[record.start] = record

    def delete(self, record: JobRecord) -> None:
        if self.directory is not None:
            self.get_path(record).unlink()
        del self._records[record.start]

    def get_path(self, record: JobRecord) -> Path:
        return Path(self.directory or "", f"rows-{record.start}-{record.stop}.json")


def _read_record(path: Path) -> JobRecord:
    try:
        fields = json.loads(path.read_bytes())
        record = JobRecord(**fields)
        if not {"readout", "job_id", "counts"} <= fields.keys():
            raise ValueError("a field is missing")
        if path.name != f"rows-{record.start}-{record.stop}.json":
            raise ValueError("start and stop do not match the file name")
        if record.counts is not None and len(record.counts) != record.stop - record.start:
            raise ValueError("counts has the wrong number of rows")
    except (ValueError, TypeError) as error:
        message = f"{path} is corrupt ({error}). Delete it to measure its samples again."
        raise InputError(message) from error
    return record
