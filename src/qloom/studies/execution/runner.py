"""The study runner: runs the missing trials, and stores each result as it arrives."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from qloom._utils import constraints
from qloom.data import Dataset
from qloom.errors import InputError, ParameterRef
from qloom.studies.execution import dask_cluster, local
from qloom.studies.execution.code_checksum import compute_source_checksum
from qloom.studies.execution.jobs import Job, JobOutput
from qloom.studies.execution.store import Store
from qloom.studies.execution.trial_result import TrialResult
from qloom.studies.execution.trials import Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runner:
    """Where trials run, and where their results are stored.

    Attributes:
        out: The study's output directory. If None, nothing is stored.
        jobs: The number of worker processes. None is one for each core; 1 uses this process.
        scheduler: The address of a Dask scheduler, to run the trials on its workers instead.
        stored_only: Run nothing, and report the results that `out` already holds.
        progress: Called with the number of finished trials and the total, after each trial.
        is_default_out: Treat `out` as a default name. If that directory holds another study or is
            in use, take `out`-2, `out`-3 and so on, and reuse the trials of all of them.
    """

    out: str | os.PathLike[str] | None = None
    jobs: int | None = 1
    scheduler: str | None = None
    stored_only: bool = False
    progress: Callable[[int, int], object] | None = None
    is_default_out: bool = False

    def __post_init__(self) -> None:
        (constraints.integer_range(1, 1024) | constraints.NONE).check("jobs", self.jobs)
        if self.scheduler is not None and self.jobs not in (None, 1):
            jobs, scheduler = ParameterRef("jobs"), ParameterRef("scheduler")
            raise InputError("Set ", jobs, " or ", scheduler, ", not both.")

    @property
    def output_directory(self) -> Path | None:
        """`out` as a path."""
        return None if self.out is None else Path(self.out).expanduser()

    def run(
        self, trials: Iterable[Trial], datasets: Mapping[str, Dataset], store: Store | None = None
    ) -> dict[str, TrialResult]:
        """Return each trial's result by key.

        Args:
            trials: The trials. Those with a reusable result do not run again.
            datasets: The data set of each `Split.data`.
            store: An open store to use instead of `out`.
        """
        requested = {trial.key: trial for trial in trials}
        with nullcontext(store) if store else closing(Store(self.output_directory)) as store:
            missing = [trial for trial in requested.values() if not store.find_reusable(trial)]
            if n_stored := len(requested) - len(missing):
                log.info(f"{n_stored:,} of {len(requested):,} trials are already done.")
            if missing and not self.stored_only:
                self._run_missing(missing, len(requested), datasets, store)
            return {key: r for key, trial in requested.items() if (r := store.find_any(trial))}

    def _run_missing(
        self, missing: list[Trial], n_total: int, datasets: Mapping[str, Dataset], store: Store
    ) -> None:
        queue, blocked = _plan_jobs(missing, store)
        report_progress = self.progress or (lambda n_done, n_total: None)
        report_progress(n_done := n_total - len(missing), n_total)
        with closing(self._execute(queue, datasets)) as outputs:
            for job, output in outputs:
                if job.is_encoder_only:
                    # If the encoder failed, each trial raises the error again and records it.
                    key = str(job.trial.encoder_key)
                    if state := None if isinstance(output, TrialResult) else output:
                        store.add_encoder(key, state)
                    released = [Job(trial, job.source_checksum, state) for trial in blocked[key]]
                    queue.extendleft(reversed(released))
                elif isinstance(output, TrialResult):
                    result = replace(output, code_checksum=job.trial.spec.code_checksum)
                    store.add_result(job.trial, result)
                    report_progress(n_done := n_done + 1, n_total)

    def _execute(
        self, queue: deque[Job], datasets: Mapping[str, Dataset]
    ) -> Generator[tuple[Job, JobOutput]]:
        if self.scheduler is not None:
            return dask_cluster.run_on_cluster(queue, datasets, self.scheduler)
        return local.run_locally(queue, datasets, self.jobs)


def _plan_jobs(missing: list[Trial], store: Store) -> tuple[deque[Job], dict[str, list[Trial]]]:
    """Return the jobs that can start now, and the trials that wait for each shared encoder."""
    source, by_encoder = compute_source_checksum(), defaultdict(list)
    for trial in missing:
        if trial.encoder_key:
            by_encoder[trial.encoder_key].append(trial)
    states = {key: store.read_encoder(key) for key in by_encoder}
    blocked = {key: group for key, group in by_encoder.items() if group[1:] and not states[key]}
    queue = deque(Job(group[0], source, is_encoder_only=True) for group in blocked.values())
    queue += (
        Job(trial, source, states.get(trial.encoder_key or ""))
        for trial in missing
        if trial.encoder_key not in blocked
    )
    return queue, blocked
