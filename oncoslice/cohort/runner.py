"""Executes a plan into an output directory, and resumes an interrupted run."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from oncoslice.cohort import execution, review
from oncoslice.cohort.batches import get_series_directory, reconcile_cases
from oncoslice.cohort.case_directory import CaseDirectory
from oncoslice.cohort.execution import CaseJob, JobOutcome
from oncoslice.cohort.plan import CohortPlan, PlannedCase
from oncoslice.cohort.summary import SUMMARY_FILES, WRITER, write_summary
from oncoslice.cohort.task import CohortTask
from oncoslice.cohort.user_columns import UserColumns
from oncoslice.core import hashing
from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.core.filesystem import remove_staging_directories
from oncoslice.core.output_directory import OutputDirectory, track_outputs
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cohort_directory import (
    RECORD,
    CaseRecord,
    CohortManifest,
    ManifestEntry,
    acquire_cohort_lock,
    get_finished_record,
)
from oncoslice.datasets.files import COHORT, REPORT, SEGMENTATION
from oncoslice.imaging.dicom.series_list import SERIES_LIST_FILENAME, write_series_list
from oncoslice.imaging.io.export_formats import EXPORT_FILENAMES
from oncoslice.reports.folder import PAGE, list_result_files, publish_result
from oncoslice.results import Result


def run_plan(plan: CohortPlan, columns: UserColumns, scheduler: str | None, progress: Progress) -> Result:
    """Run the cases that are not up to date. The cases of earlier batches stay in the table.

    Args:
        plan: The cases, their inputs and the output directory.
        columns: The case-list columns to copy, and those to group by.
        scheduler: The address of a Dask scheduler, or `None` to run on this computer.
        progress: Reports the progress, and cancels by raising.

    Returns:
        The cohort's summary, which has been written to the output directory.

    Raises:
        InputError: The run conflicts with the output directory's content, or no case could be processed.
    """
    output, inputs = plan.output, [plan.source, *plan.iter_input_files()]
    batch, warnings = hashing.hash_values(plan.source.resolve()), list[TaskWarning]()
    with track_outputs(output, inputs=inputs):
        OutputDirectory(output, WRITER).check_inputs(SUMMARY_FILES)
    with acquire_cohort_lock(output, warnings, inputs):
        earlier = CohortManifest.try_read(output)
        if earlier and earlier.task != plan.task.name:
            raise InputError(f"{output} holds a {earlier.task} cohort. Choose another folder.")
        summary = OutputDirectory(output, WRITER)
        retained = reconcile_cases(earlier.cases if earlier else [], plan, batch, output)
        entries, jobs = list[ManifestEntry](), dict[str, CaseJob]()
        for case in plan.cases:
            progress(0, "Checking for finished cases")
            entries.append(entry := case.to_manifest_entry(batch))
            entry.columns = columns.cells.get(case.cells.get("case", ""), {})
            try:
                if not entry.error and (job := _prepare_case(plan, case, entry)):
                    jobs[entry.directory] = job
            except (OncoSliceError, FileNotFoundError, PermissionError) as error:
                entry.error = case.redactor.format_error(error)
        if earlier and all(entry.error for entry in entries):
            raise _create_failure_error(entries[0])
        manifest = CohortManifest(plan.task.name, retained + entries, plan.warnings, columns.group_by)
        # If this run were killed, the earlier summary would be mistaken for its summary.
        summary.remove(summary.list_unchanged(list_result_files(summary)), last=REPORT)
        _save_manifest(manifest, output)
        try:
            computed_count = _run_jobs(manifest, jobs, scheduler, progress, warnings) if jobs else 0
        except BaseException:
            with suppress(OSError):
                write_summary(_save_manifest(manifest, output), output)
            raise
        result = write_summary(_save_manifest(manifest, output), output)
        if not any(get_finished_record(output, entry) for entry in entries):
            raise _create_failure_error(entries[0])
    if (reused_count := result.measurements["cases_ok"] - computed_count) > 0:
        result.finding += f" {reused_count} had been done before."
    result.warnings += warnings
    return result


def _prepare_case(plan: CohortPlan, case: PlannedCase, entry: ManifestEntry) -> CaseJob | None:
    """Set the stamp of `entry`, and return the case's job unless its result is up to date."""
    directory = CaseDirectory(plan.output, case.directory)
    if directory.path.is_file():
        raise InputError("A file in the output folder has the case's name. Move that file.")
    exported = [name for key in plan.exports for name in EXPORT_FILENAMES[key]]
    OutputDirectory(directory.path, WRITER).check_inputs([REPORT, PAGE, RECORD, SEGMENTATION, *exported])
    has_result = any((directory.path / name).exists() for name in (REPORT, SEGMENTATION))
    if has_result and not (directory.path / RECORD).exists():
        raise InputError("The case's folder has a result that no cohort wrote. Move that result.")
    job = _create_job(plan.task, case, directory, plan.exports)
    entry.stamp = job.record.stamp
    review.adopt_edits(directory)
    record = get_finished_record(plan.output, entry)
    return None if record and directory.is_complete(record) and {*plan.exports} <= {*record.exports} else job


def _create_job(
    task: CohortTask, case: PlannedCase, directory: CaseDirectory, exports: Sequence[str]
) -> CaseJob:
    paths, stored = {}, {}
    for name, source in case.inputs.items():
        paths[name], stored[name] = source.paths, case.get_stored_paths(source)
        if not source.paths:
            series_directory = get_series_directory(stored[name])
            if not (directory.output / series_directory / SERIES_LIST_FILENAME).exists():
                write_series_list(directory.output / series_directory, stored[name])
            paths[name], stored[name] = [directory.output / series_directory], [series_directory]
    models = task.list_models(frozenset(paths), case.settings)
    model_option = {"model": str(models[0].directory.absolute())} if case.settings.get("model") else {}
    request = task.build_request(paths, case.settings | model_option)
    stored = dict(sorted(stored.items(), key=lambda item: paths[item[0]] != [request.get_reference_image()]))
    cards = [model.card.to_json() for model in models]
    recipe = hashing.hash_values(task.spec.select_hashed_settings(case.settings), cards)
    files = {name: source.files for name, source in case.inputs.items()}
    weights = [path.absolute() for model in models for path in model.weights]
    file_stats = {name: hashing.hash_file_stats(files[name]) for name in files}
    stamp = hashing.hash_values(recipe, file_stats, stored, hashing.hash_file_stats(weights))
    record = CaseRecord(stamp, stored, {}, recipe, sorted(exports))
    return CaseJob(request, directory, record, files, weights, case.redactor)


def _run_jobs(
    manifest: CohortManifest,
    jobs: dict[str, CaseJob],
    scheduler: str | None,
    progress: Progress,
    warnings: list[TaskWarning],
) -> int:
    """Run and publish `jobs`, update their entries in `manifest`, and return the number of computed cases."""
    entries, start_time = {entry.directory: entry for entry in manifest.cases}, time.monotonic()
    finished_count = computed_count = failed_count = 0
    time_left = ""

    def report(fraction: float, delay: str) -> None:
        parts = [f"{finished_count} of {len(jobs)} cases done"]
        parts += filter(None, [f"{failed_count} failed" * bool(failed_count), delay or time_left])
        progress((finished_count + fraction) / len(jobs), ", ".join(parts))

    report(0, "")
    run = partial(execution.run_on_dask, address=scheduler) if scheduler else execution.run_locally
    with closing(run(jobs, report)) as outcomes:
        for key, outcome in outcomes:
            if outcome.is_fatal:
                cause = str(outcome.error).rstrip(".")
                raise OncoSliceError(f"{cause}. The finished cases are kept: run it again to resume.")
            entry, job = entries[key], jobs[key]
            entry.error = outcome.error
            try:
                export_errors = [] if outcome.error else _publish_outcome(manifest.task, job, outcome)
                entry.warnings = [*entry.warnings, *export_errors]
                warnings += [warning.with_message(f"{entry.name}: {warning}") for warning in export_errors]
            except InputError as error:
                entry.error = job.redactor.format_error(error)
            finished_count += 1
            computed_count += outcome.staging is not None
            failed_count += bool(entry.error)
            seconds = (time.monotonic() - start_time) / max(computed_count, 1) * (len(jobs) - finished_count)
            time_left = _format_time_left(seconds) if computed_count and finished_count < len(jobs) else ""
            report(0, "")
    return computed_count


def _publish_outcome(task_name: str, job: CaseJob, outcome: JobOutcome) -> list[TaskWarning]:
    """Move the outcome into the case's directory, and return a warning for each export that failed."""
    directory = job.directory
    review.adopt_edits(directory)  # The user may have saved an edit while the job ran.
    if outcome.staging is not None:
        directory.discard_original(directory.original)
        publish_result(outcome.staging, directory.open_directory())
        outcome.staging.rmdir()
    elif outcome.record is not None and outcome.record != CaseRecord.read(directory.path):
        with directory.open_directory().write_files() as staging:
            outcome.record.write(staging)
    return job.redactor.redact(review.update_case_files(task_name, directory, job.record.exports))


def _save_manifest(manifest: CohortManifest, output: Path) -> CohortManifest:
    """Remove the staging directories of killed runs and workers, then write and return `manifest`."""
    case_directories = (output / entry.directory for entry in manifest.cases)
    for directory in (output, output / COHORT, *output.glob(f"{COHORT}/series/*"), *case_directories):
        remove_staging_directories(directory)
    manifest.write(output)
    return manifest


def _format_time_left(seconds: float) -> str:
    if seconds < 90:
        return f"about {max(round(seconds), 1)} s left"
    return f"about {seconds / 60:.0f} min left" if seconds < 5400 else f"about {seconds / 3600:.1f} h left"


def _create_failure_error(entry: ManifestEntry) -> InputError:
    return InputError(f"No case could be processed. {entry.name}: {entry.error}")
