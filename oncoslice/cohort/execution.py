"""The job that computes one case, and its execution in a worker process or on Dask.

A job only stages files. The run that holds the output's lock publishes them. A crash fails one case.
"""

import gc
import os
import queue
import threading
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oncoslice import __version__
from oncoslice.cohort.case_directory import CaseDirectory
from oncoslice.core import hashing
from oncoslice.core.deidentification import Redactor, deidentify
from oncoslice.core.errors import CancelledError, InputError, OncoSliceError, describe_error
from oncoslice.core.filesystem import create_staging_directory
from oncoslice.core.progress import SILENT, Progress
from oncoslice.datasets.cohort_directory import CaseRecord
from oncoslice.jobs import pool
from oncoslice.jobs.run import Run
from oncoslice.jobs.worker import Interpreter
from oncoslice.models.store import get_data_directory
from oncoslice.results import Request

CONNECT_TIMEOUT_S = 15
_worker_lock = threading.Lock()


@dataclass(frozen=True)
class JobOutcome:
    """A staged result, an updated record for the existing result, or an error message."""

    staging: Path | None = None
    record: CaseRecord | None = None
    error: str | None = None
    is_fatal: bool = False
    """Whether the cause, such as a full disk, would fail every other case too."""


type Outcomes = Generator[tuple[str, JobOutcome], None, None]
type ProgressCallback = Callable[[float, str], None]
"""Takes the completed fraction of the current case, and the cause of any delay. It raises to cancel."""


@dataclass(frozen=True)
class CaseJob:
    """The computation of one case. It is pickled and sent to a worker."""

    request: Request
    directory: CaseDirectory
    record: CaseRecord
    """Has no `digests` yet, and its `recipe` covers only the settings and the model cards."""
    input_files: dict[str, list[Path]]
    weight_files: list[Path]
    redactor: Redactor

    def run(self, progress: Progress) -> JobOutcome:
        """Compute and stage the result unless it is up to date.

        Args:
            progress: Receives progress events.

        Returns:
            The outcome, with a redacted error message if the case failed.

        Raises:
            CancelledError: The run was canceled. No other error is raised.
        """
        try:
            with deidentify(self.redactor.inputs, self.directory.output, not self.redactor.enabled):
                return self._compute(progress)
        except CancelledError:
            raise
        except Exception as error:
            return JobOutcome(error=self.redactor.format_error(error))
        finally:
            gc.collect(0)  # Workers have a high gc threshold, and reference cycles retain a case's images.

    def _compute(self, progress: Progress) -> JobOutcome:
        record = replace(
            self.record,
            digests={name: hashing.hash_contents(self.input_files[name]) for name in self.record.inputs},
            recipe=hashing.hash_values(self.record.recipe, hashing.hash_contents_cached(self.weight_files)),
        )
        if reused_record := self._reuse_result(record):
            return JobOutcome(record=reused_record)
        result = self.request.run(progress)
        if failure := self.request.get_failure(result):
            raise InputError(failure)
        try:
            staging = create_staging_directory(self.directory.output)
            self.directory.stage_result(result, record, staging)
        except (OSError, OncoSliceError) as error:
            is_fatal = not isinstance(error, InputError)
            return JobOutcome(error=self.redactor.format_error(error), is_fatal=is_fatal)
        return JobOutcome(staging)

    def _reuse_result(self, new: CaseRecord) -> CaseRecord | None:
        """Return the updated record of an existing result that is reviewed, or has the same inputs."""
        if (old := CaseRecord.read(self.directory.path)) is None:
            return None
        is_current = (old.digests, old.recipe) == (new.digests, new.recipe)
        if self.directory.review.path.is_dir():
            if next(iter(old.digests.items())) != next(iter(new.digests.items())):
                raise InputError(
                    f"The case's {next(iter(new.inputs))} has changed since it was reviewed. The reviewed "
                    "result is kept. Withdraw the review to run the case again."
                )
            if not self.directory.original.path.is_dir():
                return None
        elif not (is_current and self.directory.is_complete(old)):
            return None
        moved = {name: new.inputs[name] for name in old.inputs if old.digests[name] == new.digests.get(name)}
        return replace(old, stamp=new.stamp, inputs=old.inputs | moved, outdated=not is_current)


def run_locally(jobs: Mapping[str, CaseJob], on_progress: ProgressCallback) -> Outcomes:
    """Run jobs one after another in a worker process.

    Args:
        jobs: The jobs by key.
        on_progress: Called with the current job's completed fraction and an empty message.

    Yields:
        The key and outcome of each job.

    Raises:
        CancelledError: The run was canceled.
    """
    for key, job in jobs.items():
        run = Run(pool.run_in_worker(job, Interpreter()))
        try:
            outcome = run.on_update(lambda event: on_progress(event.fraction, "")).wait()
        except CancelledError:
            raise
        except OncoSliceError as error:
            outcome = JobOutcome(error=job.redactor.format_error(error))
        yield key, outcome
        gc.collect(0)  # Each job leaves reference cycles, and the gc threshold is high.


def run_on_dask(jobs: Mapping[str, CaseJob], on_progress: ProgressCallback, address: str) -> Outcomes:
    """Run `jobs` on a Dask cluster.

    Args:
        jobs: The jobs by key, in order of priority.
        on_progress: Called each second while no job finishes.
        address: The scheduler's address, or the path of its scheduler file.

    Yields:
        The key and outcome of each job, in order of completion.

    Raises:
        OncoSliceError: Dask is not installed, or the scheduler cannot be reached.
    """
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise OncoSliceError("A scheduler needs Dask. Run: pip install distributed") from error
    try:
        target = {"scheduler_file" if os.path.isfile(address) else "address": address}  # noqa: PTH113
        client: Any = distributed.Client(**target, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OncoSliceError(f"No Dask scheduler answers at {address}.") from error
    with client:
        arguments, pending = (__version__, str(get_data_directory().absolute())), {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for index, (key, job) in enumerate(jobs.items()):
            future = client.submit(_run_on_dask_worker, job, *arguments, pure=False, priority=-index)
            future.add_done_callback(finished.put)
            pending[future] = key
        while pending:
            try:
                future = finished.get(timeout=1)
            except queue.Empty:
                is_waiting = client.status == "running" and not client.nthreads()
                on_progress(0, "waiting for Dask workers" * is_waiting)
                continue
            if future.cancelled():
                raise OncoSliceError(f"The Dask scheduler at {address} was lost. Run again to resume.")
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = JobOutcome(error="Each Dask worker that ran it died, as when memory runs out.")
            except Exception as error:
                raise OncoSliceError(f"The Dask worker is unusable. {describe_error(error)}") from error
            yield pending.pop(future), outcome


def _run_on_dask_worker(job: CaseJob, version: str, data_directory: str) -> JobOutcome:
    if version != __version__:
        raise OncoSliceError(f"The worker has version {__version__}, and this computer has {version}.")
    if not job.directory.output.is_dir():
        raise OncoSliceError("The worker does not see the output folder. Put it on a shared file system.")
    with _worker_lock:  # A case uses all cores, so a worker with several threads runs one case at a time.
        os.environ["ONCOSLICE_HOME"] = data_directory
        return job.run(SILENT)
