"""Reconciles a plan with the cases that earlier runs stored in the same output directory."""

from contextlib import suppress
from pathlib import Path

from oncoslice.cohort.plan import CohortPlan, PlannedCase
from oncoslice.core import hashing
from oncoslice.core.deidentification import encode_paths
from oncoslice.core.errors import InputError
from oncoslice.core.versioned_json import read_versioned_json
from oncoslice.datasets.cohort_directory import RECORD, CaseRecord, ManifestEntry
from oncoslice.datasets.files import COHORT
from oncoslice.imaging.dicom import series_list


def reconcile_cases(
    entries: list[ManifestEntry], plan: CohortPlan, batch: str, output: Path
) -> list[ManifestEntry]:
    """Rename the stored cases whose names `plan` changes, and select the entries that stay in the table.

    Args:
        entries: The entries of the earlier run's manifest.
        plan: The plan that is about to run.
        batch: The digest of the plan's source path.
        output: The output directory, whose lock the caller holds.

    Returns:
        The entries that `plan` lacks, except failed cases that the user removed from the same batch.

    Raises:
        InputError: A case of `plan` would replace the result of another batch's case of the same name.
    """
    cases = {case.directory: case for case in plan.cases}
    obsolete = _rename_directories({entry.directory for entry in entries} - cases.keys(), plan, output)
    if any(case.is_deidentified for case in plan.cases):
        _encode_series_lists(output)
    cases_by_folded_name, retained = {name.casefold(): case for name, case in cases.items()}, []
    for entry in (entry for entry in entries if entry.directory not in obsolete):
        directory, case = output / entry.directory, cases.get(entry.directory)
        if case is None and (similar := cases_by_folded_name.get(entry.directory.casefold())):
            other = output / similar.directory  # It is the same directory on a case-insensitive file system.
            case = similar if directory.exists() and other.exists() and directory.samefile(other) else None
        if case is None:
            retained += [entry] * (entry.batch != batch or (directory / RECORD).exists())
        elif entry.batch != batch and (record := CaseRecord.read(directory)) and _is_other_case(case, record):
            raise InputError(
                f"The output folder has a case '{entry.name}' from another batch, with other scans. Rename "
                "the new case, remove the earlier one's folder, or choose another output folder."
            )
    return retained


def get_series_directory(stored_paths: list[str]) -> str:
    """Return the directory of the file list of a DICOM series.

    Args:
        stored_paths: The series' paths, as the case's record stores them.

    Returns:
        A POSIX path relative to the output directory.
    """
    return f"{COHORT}/series/{hashing.hash_values(stored_paths)}"


def _rename_directories(former_names: set[str], plan: CohortPlan, output: Path) -> set[str]:
    """Move each DICOM case that is stored under an alias, and return the names that are now obsolete."""
    obsolete = set[str]()
    for case in plan.cases:
        for alias in former_names.intersection(case.aliases) - obsolete:
            source, target = output / alias, output / case.directory
            if not source.exists():
                obsolete.add(alias)
            elif not target.exists() and (record := CaseRecord.read(source)) and _has_same_scan(case, record):
                source.rename(target)
                obsolete.add(alias)
    return obsolete


def _encode_series_lists(output: Path) -> None:
    """Encode the plain paths that earlier runs stored, including those of lists that no record uses."""
    for path in (output / COHORT).glob(f"series/*/{series_list.SERIES_LIST_FILENAME}"):
        with suppress(InputError):  # An unreadable list fails only the case that uses it.
            files = read_versioned_json(path, series_list.FORMAT_VERSION)["files"]
            if not any("<" in file for file in files):
                series_list.write_series_list(path.parent, encode_paths(map(Path, files)))


def _has_same_scan(case: PlannedCase, record: CaseRecord) -> bool:
    """Compare by content, because a directory of another export can have the same name."""
    scans = [source.files for source in case.inputs.values()] + case.series_files
    return any(hashing.hash_contents(files) in record.digests.values() for files in scans)


def _is_other_case(case: PlannedCase, record: CaseRecord) -> bool:
    """Return whether `case` shares no path and no content with the inputs in `record`."""
    stored = {paths[0] for paths in record.inputs.values()}
    planned = map(case.get_stored_paths, case.inputs.values())
    has_same_path = any(not stored.isdisjoint((*paths, get_series_directory(paths))) for paths in planned)
    return bool(case.inputs) and not has_same_path and not _has_same_scan(case, record)
