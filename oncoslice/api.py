"""The functions that `oncoslice` exports: one for each task. Coordinates are RAS millimeters."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.core.filesystem import require_path
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.io.export_formats import EXPORT_FORMATS
from oncoslice.registry import TASKS, get_cohort_task
from oncoslice.results import Request, Result

if TYPE_CHECKING:
    from oncoslice.imaging.io.read import ImageSource

type PathLike = str | os.PathLike[str]
type ProgressCallback = Callable[[ProgressEvent], None]


def run_task(
    task: str,
    /,
    *,
    output: PathLike | None = None,
    export: str | Sequence[str] = (),
    identifiers: bool = False,
    progress: ProgressCallback | None = None,
    **values: Any,
) -> Result:
    """Run any task by name.

    Args:
        task: The name of its command, such as "glioma".
        output: A directory for the files that the command writes. By default, nothing is written.
        export: Further formats to write to `output`: "seg", "rtstruct" or "nifti".
        identifiers: Whether DICOM paths appear in the result instead of pseudonyms.
        progress: Called with each `ProgressEvent`. It cancels the run by raising `CancelledError`.
        **values: The task's inputs and options, named as its flags.

    Returns:
        The result.

    Raises:
        InputError: An argument or a file is invalid.
        ModelError: The model cannot be used.
    """
    from oncoslice.core.deidentification import deidentify

    if task not in TASKS:
        raise InputError(f"Invalid task {task!r}: expected one of {', '.join(TASKS)}.")
    spec, exports, listener = TASKS[task], _check_exports(export), _create_progress(progress)
    directory = None if output is None else _check_path(output, "output")
    if exports and not spec.has_segmentation:
        raise InputError(f"{task} has no segmentation to export.")
    if directory is None and (exports or "output" in spec.undeclared_fields):
        raise InputError(f"The output directory is missing: {'export' if exports else task} requires output.")
    shared = {"output": directory, "identifiers": identifiers}
    request = spec.build_request(
        values | {key: shared[key] for key in shared.keys() & spec.undeclared_fields}
    )
    with deidentify(request.get_input_paths(), directory, identifiers):
        if directory is None:
            return _run_request(request, listener)
        result, export_error = execute_request(task, request, directory, exports, listener)
        if export_error:
            raise export_error
        return result


def _document_options[F: Callable[..., Result]](task: str) -> Callable[[F], F]:
    """Append the task's parameters to a function's docstring."""

    def decorate(function: F) -> F:
        lines = [f"    {name}: {item.help}" for name, item in TASKS[task].parameters.items()]
        shared = "    output, export, identifiers, progress: See `run_task`, also for the errors."
        function.__doc__ = "\n".join([str(function.__doc__), "", "Args:", *lines, shared])
        return function

    return decorate


@_document_options("glioma")
def segment_glioma(t1ce: ImageSource, **options: Any) -> Result:
    """Segment a glioma, and measure the residual tumor and the extent of resection."""
    return run_task("glioma", t1ce=t1ce, **options)


@_document_options("headneck")
def segment_headneck(pet: ImageSource, ct: ImageSource, **options: Any) -> Result:
    """Segment lesions on PET/CT, and measure their uptake."""
    return run_task("headneck", pet=pet, ct=ct, **options)


@_document_options("blur")
def detect_blur(images: ImageSource | Sequence[ImageSource], **options: Any) -> Result:
    """Detect and map motion blur in mammograms."""
    return run_task("blur", images=images, **options)


@_document_options("segment")
def run_model(model: PathLike, inputs: ImageSource | Mapping[str, ImageSource], **options: Any) -> Result:
    """Run any OncoSlice, nnU-Net v2, MONAI or Raidionics model on one scan, or on scans by input name."""
    return run_task("segment", model=model, inputs=inputs, **options)


@_document_options("adaptation")
def apply_adapted_model(model: PathLike, image: ImageSource, **options: Any) -> Result:
    """Segment and measure a scan with a model from `adapt_model`."""
    return run_task("adaptation", model=model, image=image, **options)


@_document_options("evaluate")
def evaluate_masks(reference: PathLike, prediction: PathLike, **options: Any) -> Result:
    """Score a data set of predicted masks against references."""
    return run_task("evaluate", reference=reference, prediction=prediction, **options)


@_document_options("compare")
def compare_models(runs: Sequence[PathLike] | Mapping[str, PathLike], **options: Any) -> Result:
    """Test models against each other and against raters."""
    return run_task("compare", runs=runs, **options)


@_document_options("train")
def train_model(data: PathLike, output: PathLike, **options: Any) -> Result:
    """Train and validate a segmentation model in `output`, or resume its run."""
    return run_task("train", data=data, output=output, **options)


@_document_options("adapt")
def adapt_model(source: PathLike, target: PathLike, output: PathLike, **options: Any) -> Result:
    """Train a model in `output` for the unlabeled `target` cases, from the labels of the `source` cases."""
    return run_task("adapt", source=source, target=target, output=output, **options)


@_document_options("blur-train")
def train_blur_model(directory: PathLike, output: PathLike, **options: Any) -> Result:
    """Train a blur model in `output` on mammograms and contours."""
    return run_task("blur-train", directory=directory, output=output, **options)


def run_cohort(
    task: str,
    cases: PathLike,
    output: PathLike,
    *,
    take: Mapping[str, str] | None = None,
    export: str | Sequence[str] = (),
    identifiers: bool = False,
    scheduler: str | None = None,
    plan_only: bool = False,
    columns: str | Sequence[str] = (),
    group_by: str | Sequence[str] = (),
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Run a task on every case, or resume an earlier run.

    Args:
        task: "glioma", "headneck", "blur" or "segment".
        cases: A directory of cases, a DICOM export or a case list.
        output: The output directory, which gets a subdirectory for each case.
        take: By input, the words or the series number that select its scan, or "none".
        export: Further formats to write for each case: "seg", "rtstruct" or "nifti".
        identifiers: Whether patients' names and IDs may name the cases.
        scheduler: The address of a Dask scheduler to run on.
        plan_only: Whether to only return the selected inputs, as the table "plan".
        columns: The headings of the case list's columns to copy into the tables.
        group_by: The case-list columns or measurements by which the summaries are grouped.
        progress: Called with each `ProgressEvent`.
        **options: The task's options.

    Returns:
        The cohort's summary.

    Raises:
        InputError: An argument is invalid, or no case could be processed.
    """
    from oncoslice.cohort.request import CohortRequest

    request = CohortRequest(
        task,
        _check_path(cases, "cases"),
        _check_path(output, "output"),
        get_cohort_task(task).normalize_options(options),
        {name: str(words) for name, words in (take or {}).items()},
        _check_exports(export),
        identifiers,
        scheduler,
        plan_only,
        columns,
        group_by,
    )
    return request.run(_create_progress(progress))


def execute_request(
    command: str, request: Request, output: Path, exports: Sequence[str], progress: Progress
) -> tuple[Result, OncoSliceError | None]:
    """Run a request while its output directory is locked, and write the result there.

    Args:
        command: The task's name, which identifies the writer of the files.
        request: The request to run.
        output: The output directory.
        exports: The formats to export the segmentation in.
        progress: Receives the progress.

    Returns:
        The result, and the error to raise if it was written without one of the exports.

    Raises:
        OncoSliceError: The run failed.
    """
    from oncoslice.datasets.files import REPORT
    from oncoslice.reports.folder import reserve_result_directory, write_result

    if not request.writes_report:
        return request.run(), None
    errors: dict[str, TaskWarning] = {}

    def write_exports(staging: Path) -> None:
        if exports and result.segmentation is not None:
            errors.update(stage_exports(result.segmentation, staging, exports, source, result.model))
            result.warnings += errors.values()

    with reserve_result_directory(output, command, request, exports):
        if exports:
            from oncoslice.imaging.io.export import check_export
            from oncoslice.reports.exports import stage_exports

            check_export(exports, source := request.find_export_source())
        result = request.run(progress)
        if failure := request.get_failure(result):
            if not (output / REPORT).exists():  # It explains the failure, but replaces no earlier result.
                write_result(result, output, writer=command)
            raise InputError(failure)
        result.warnings += write_result(result, output, write_exports, command)
    message = f"The result was written without an export. {' '.join(errors.values())}"
    return result, OncoSliceError(message) if errors else None


def _run_request(request: Request, progress: Progress) -> Result:
    result = request.run(progress)
    if failure := request.get_failure(result):
        raise InputError(failure)
    return result


def _check_path(value: Any, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"Invalid {name} {value!r}: expected a path.")
    return require_path(os.fspath(value), name)


def _check_exports(export: str | Sequence[str]) -> list[str]:
    formats = export.replace(" ", "").split(",") if isinstance(export, str) else list(export or ())
    if not {*formats} <= {*EXPORT_FORMATS}:
        raise InputError(f"Invalid export {export!r}: expected any of {', '.join(EXPORT_FORMATS)}.")
    return formats


def _create_progress(callback: ProgressCallback | None) -> Progress:
    if callback is not None and not callable(callback):
        raise InputError(f"Invalid progress {callback!r}: expected a function that takes a ProgressEvent.")
    return Progress(callback)
