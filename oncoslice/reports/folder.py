"""Writes a result to a directory, which is complete once it contains `report.json`."""

import functools
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from oncoslice import __version__
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import open_staging_directory, require_path
from oncoslice.core.output_directory import OutputDirectory, list_input_paths, reserve_directory
from oncoslice.core.versioned_json import read_versioned_json, write_json
from oncoslice.core.warnings import TaskWarning, deserialize_warnings, get_review_reasons, serialize_warnings
from oncoslice.datasets.files import COHORT, REPORT, SEGMENTATION
from oncoslice.imaging.io.export_formats import EXPORT_FILENAMES
from oncoslice.imaging.io.write import write_image, write_segmentation
from oncoslice.reports.page import Page
from oncoslice.reports.text import write_csv
from oncoslice.results import Request, Result

FORMAT = 1
PAGE = "report.html"
NOTICE = "For research only. OncoSlice is not a medical device."
REVIEW_KEYS = ("needs_review", "review_reasons", "warning_details")
_CONTENT_KEYS = ("finding", "warnings", "model", "settings", *REVIEW_KEYS)
_METADATA_KEYS = (*_CONTENT_KEYS, "files", "created", "notice", "version", "libraries", "format")
LIBRARIES = ("numpy", "scipy", "SimpleITK", "torch")
_VARIABLE_NAMES = ("*.csv", "*.nrrd", "figure-*")
"""The files whose names depend on the run, so that no check before it can reserve them."""
DEFAULT_WRITER = "report"
"""The writer of a result that a panel or a script saves."""
_SCORING_COMMANDS, _TRAINING_COMMANDS = ("evaluate", "compare"), ("train", "adapt")


@contextmanager
def reserve_result_directory(
    directory: Path, command: str, request: Request, exports: Sequence[str] = ()
) -> Iterator[None]:
    """Lock `directory` for a command, and reject a conflict before the run starts.

    Args:
        directory: The output directory.
        command: The command's name, which `write_result` has to get as its `writer`.
        request: Its paths are protected as inputs.
        exports: The formats that will be exported.

    Raises:
        InputError: Another run has the directory, the result would replace an input, or the directory
            belongs to a cohort, a training run or a result that `command` is not a repetition of.
    """
    with reserve_directory(directory, inputs=list_input_paths(request.get_input_paths())):
        _check_not_in_cohort(directory)
        output, earlier_files = OutputDirectory(directory, command), read_result_file_names(directory)
        if (directory / ".training/run.json").exists() and command not in _TRAINING_COMMANDS:
            raise InputError("The output folder holds a training run. Choose another folder.")
        is_training = command in _TRAINING_COMMANDS or command.endswith("-train")
        is_segmenting = not is_training and command not in _SCORING_COMMANDS
        is_scored = any(path.exists() and path.samefile(directory) for path in output.reservation.inputs)
        is_other_writer = command in _SCORING_COMMANDS and output.read_writers().get(REPORT) != command
        if (SEGMENTATION in earlier_files and not is_segmenting) or (
            earlier_files and is_scored and is_other_writer
        ):
            raise InputError("The output folder holds the result of another command. Choose another folder.")
        exported = [name for key in exports for name in EXPORT_FILENAMES[key]]
        output.check_inputs([REPORT, PAGE, *[SEGMENTATION] * is_segmenting, *exported])
        yield


def _check_not_in_cohort(directory: Path) -> None:
    is_case = (directory.resolve().parent / COHORT).is_dir() and (directory / "case.json").exists()
    if is_case or (directory / COHORT).is_dir():
        raise InputError("The output folder belongs to a cohort. Choose another folder.")


def write_result(
    result: Result,
    directory: str | Path,
    add_files: Callable[[Path], object] | None = None,
    writer: str = DEFAULT_WRITER,
    page: Page | None = None,
) -> list[TaskWarning]:
    """Replace the result in `directory`, once every new file is complete.

    Args:
        result: What to write.
        directory: The output directory.
        add_files: Writes further files into the staging directory that it gets.
        writer: Only unchanged files of this writer are replaced. Others are moved to `kept-TIME/`.
        page: The page, if it is not that of a single result.

    Returns:
        The messages about moved files, unless an enclosing reservation has taken them.

    Raises:
        InputError: `directory` is not writable, is in use by another run, or belongs to a cohort.
    """
    directory, warnings = require_path(directory, "the output"), list[TaskWarning]()
    if writer == DEFAULT_WRITER:
        _check_not_in_cohort(directory)
    with reserve_directory(directory, warnings), open_staging_directory(directory) as staging:
        output = OutputDirectory(directory, writer)

        def finish_staging(_: Path) -> None:
            if add_files is not None:
                add_files(staging)
            for path in [p for pattern in _VARIABLE_NAMES for p in staging.glob(pattern)]:
                if path.name != SEGMENTATION and output.reservation.is_input(directory / path.name):
                    renamed = path.rename(path.with_name(f"oncoslice-{path.name}"))
                    message = f"{path.name} is an input, so the new file is {renamed.name}."
                    result.warnings.append(TaskWarning("output_renamed", message, "info"))

        stage_result(result, staging, finish_staging, page)
        publish_result(staging, output)
    return warnings


def publish_result(staging: Path, output: OutputDirectory) -> None:
    """Replace the result in `output` with the one in `staging`. `report.json` is absent in between.

    Args:
        staging: The directory with the new result.
        output: The output directory.
    """
    output.publish(staging, REPORT, list_result_files(output))


def list_result_files(output: OutputDirectory) -> list[str]:
    """List the files of the result in `output`.

    Args:
        output: The output directory.

    Returns:
        The sorted names in its `report.json`, and all that are recorded for `output.writer`.
    """
    recorded = {name for name, writer in output.read_writers().items() if writer == output.writer}
    return sorted(recorded | read_result_file_names(output.path))


def stage_result(
    result: Result,
    directory: Path,
    add_files: Callable[[Path], object] | None = None,
    page: Page | None = None,
) -> None:
    """Write a result's files.

    Args:
        result: What to write.
        directory: An empty staging directory.
        add_files: Adds further files, such as exports, which the report lists.
        page: The page, if it is not that of a single result.
    """
    created = datetime.now(UTC).isoformat(timespec="seconds")
    model = result.model or {}
    tags = {"OncoSlice.Model": model.get("name"), "OncoSlice.ValidatedOn": model.get("validated_on")}
    set_tags = {key: str(value) for key, value in tags.items() if value}
    for key, segmentation in {"segmentation": result.segmentation, **result.extra_segmentations}.items():
        if segmentation is not None:
            write_segmentation(segmentation, directory / f"{key}.seg.nrrd", set_tags)
    for key, image in result.maps.items():
        write_image(image, directory / f"{key}.nrrd")
    for key, table in result.tables.items():
        write_csv(table, directory / f"{key}.csv")
    for number, figure in enumerate(result.figures, start=1):
        (directory / f"figure-{number}.{figure.mime_type.removeprefix('image/')}").write_bytes(figure.image)
        if figure.svg:
            (directory / f"figure-{number}.svg").write_bytes(figure.svg)
    if add_files is not None:
        add_files(directory)
    reasons = get_review_reasons(result.warnings)  # `add_files` may have added warnings.
    footer = {"created": created, "notice": NOTICE, "version": __version__}
    (page or Page()).write(directory / PAGE, result=result, review_reasons=reasons, **footer)
    report = {
        "finding": result.finding,
        **result.measurements,
        "warnings": result.warnings,
        **dict(zip(REVIEW_KEYS, (bool(reasons), reasons, serialize_warnings(result.warnings)), strict=True)),
        "model": result.model,
        "settings": result.settings,
        "files": sorted(path.name for path in directory.iterdir()),
        **footer,
        "libraries": _get_library_versions(),
        "format": FORMAT,
    }
    write_report(report, directory)


def write_report(report: dict[str, Any], directory: Path) -> None:
    """Write `report` as the `report.json` of `directory`.

    Args:
        report: The JSON content.
        directory: The result directory.

    Raises:
        ValueError: If `report` contains NaN or infinity.
    """
    write_json(directory / REPORT, report, indent=2, allow_nan=False)


def read_report(directory: Path) -> dict[str, Any]:
    """Read the `report.json` of a result.

    Args:
        directory: The result directory.

    Returns:
        The content, with its `warnings` as `TaskWarning` objects.

    Raises:
        InputError: The file is corrupt or has a newer format.
    """
    report = read_versioned_json(directory / REPORT, FORMAT)
    return report | {"warnings": deserialize_warnings(report["warnings"], report.get("warning_details", ()))}


def read_measurements(report: dict[str, Any]) -> dict[str, Any]:
    """Extract `Result.measurements` from a report.

    Args:
        report: The content of a `report.json`.

    Returns:
        The entries that are not metadata.
    """
    return {key: value for key, value in report.items() if key not in _METADATA_KEYS}


def read_result_file_names(directory: Path) -> set[str]:
    """Read the file names that `report.json` lists.

    Args:
        directory: The result directory.

    Returns:
        The names that have no directory part. Empty if `directory` has no valid report.
    """
    try:
        report = read_versioned_json(directory / REPORT, FORMAT)
        names = report["files"] if report["notice"] == NOTICE else ()
        return {name for name in names if name == Path(name).name and name.strip(".")}
    except (OSError, InputError, KeyError, TypeError):
        return set()


@functools.cache
def _get_library_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # Slicer's own process may have no torch.
            versions[name] = metadata.version(name)
    return versions
