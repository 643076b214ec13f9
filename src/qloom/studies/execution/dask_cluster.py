"""Execution of jobs on a Dask cluster. Workers need no shared file system."""

import logging
import threading
import warnings
from collections import deque
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError
from importlib.util import find_spec
from operator import attrgetter

lazy import distributed

from qloom.data import Dataset
from qloom.errors import InputError, ParameterRef, QloomError
from qloom.models import EncoderState
from qloom.studies.execution.jobs import Job, JobOutput, run_job
from qloom.studies.execution.local import WORKER_DIED
from qloom.studies.execution.trial_result import TrialResult

log = logging.getLogger(__name__)

_MAX_IN_FLIGHT = 2_000
_CONNECT_TIMEOUT_SECONDS = 10
# Thread limits are per process, so concurrent trials would change each other's results.
_process_lock = threading.Lock()


def run_on_cluster(
    queue: deque[Job], datasets: Mapping[str, Dataset], address: str
) -> Generator[tuple[Job, JobOutput]]:
    """Like `run_locally`. Dask itself retries the job of a dead worker on another.

    This uses Dask's futures directly, because joblib's Dask backend blocks forever on a task that
    has killed its workers.
    """
    with _connect(address) as client:
        shared: dict[str, distributed.Future] = {}
        in_flight: dict[str, tuple[Job, bool]] = {}
        retry_queue: deque[Job] = deque()
        completed = distributed.as_completed(loop=client.loop)

        def submit_once(key: str, value: object) -> distributed.Future:
            # Scattered data is lost with its worker, whereas the scheduler can rerun a task.
            if key not in shared:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    shared[key] = client.submit(attrgetter("value"), _Opaque(value), pure=False)
            return shared[key]

        def submit(job: Job, *, is_isolated: bool) -> None:
            dataset = submit_once(job.trial.split.data, datasets[job.trial.split.data])
            state = job.encoder_state and submit_once(str(job.trial.encoder_key), job.encoder_state)
            wrapped = _Opaque(job._replace(encoder_state=None))
            future = client.submit(_run_in_worker, wrapped, dataset, state, pure=False)
            in_flight[future.key] = job, is_isolated
            completed.add(future)

        while queue or in_flight or retry_queue:
            while queue and len(in_flight) < _MAX_IN_FLIGHT:
                submit(queue.popleft(), is_isolated=not in_flight and not queue)
            if not in_flight:
                submit(retry_queue.popleft(), is_isolated=True)
            future = next(completed)
            job, is_isolated = in_flight.pop(future.key)
            try:
                output = future.result()
            except distributed.KilledWorker:
                shared.clear()
                # Dask fails every task that was queued on the worker, so each is retried alone.
                if not is_isolated:
                    retry_queue.append(job)
                    continue
                output = TrialResult.from_exception(WORKER_DIED)
            except CancelledError as error:
                raise QloomError(
                    f"Lost the connection to the scheduler at {address}. Finished trials are "
                    "stored: run the study again to resume."
                ) from error
            except Exception as error:
                output = TrialResult.from_exception(error)
            yield job, output


def _connect(address: str) -> distributed.Client:
    if not find_spec("distributed"):
        raise InputError(ParameterRef("scheduler"), " requires Dask: pip install 'qloom[cluster]'")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Found no Dask scheduler at {address!r} ({error}). Use the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    if not (thread_counts := client.nthreads().values()):
        log.warning("The cluster has no workers yet; the trials will wait for them.")
    elif max(thread_counts) > 1:
        log.warning("A Dask worker runs one trial at a time. Start more, each with one thread.")
    return client


class _Opaque[T]:
    """Prevents Dask from searching a value's tuples, dicts and dataclasses for tasks."""

    def __init__(self, value: T) -> None:
        self.value = value


def _run_in_worker(job: _Opaque[Job], dataset: Dataset, state: EncoderState | None) -> JobOutput:
    with _process_lock:
        return run_job(job.value._replace(encoder_state=state), dataset)
