"""Review of a cohort's cases: acceptance, correction and re-measurement. The model's result is never lost."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.cohort.case_directory import CaseDirectory, list_extra_keys
from oncoslice.cohort.summary import write_summary
from oncoslice.cohort.table import CaseRow, read_rows
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import open_staging_directory
from oncoslice.core.hashing import hash_file
from oncoslice.core.task_spec import PLACEHOLDER_KEY
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cohort_directory import (
    CaseRecord,
    CohortManifest,
    ReviewDecision,
    acquire_cohort_lock,
    get_finished_record,
)
from oncoslice.datasets.files import REPORT, SEGMENTATION
from oncoslice.datasets.sequence_classifier import PREOP_PREFIX
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.io.read import MaskSource, read_image, read_mask
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.imaging.segmentation import Segmentation, resample_mask_to_scan
from oncoslice.registry import get_cohort_task
from oncoslice.reports.folder import publish_result, read_measurements, read_report, read_result_file_names
from oncoslice.results import EditedResult, Result

CORRECTED = "The corrected segmentation"
OTHER_STUDY_PREFIXES = (PREOP_PREFIX, "prior_")


def list_cases(output: str | Path) -> list[CaseRow]:
    """List the cases of a cohort.

    Args:
        output: The cohort's output directory.

    Returns:
        A row for each case, with failed and flagged ones first.

    Raises:
        InputError: `output` has no valid manifest.
    """
    return sorted(read_rows(CohortManifest.read(Path(output)), Path(output)), key=CaseRow.get_sort_key)


def load_case(output: str | Path, case: str) -> tuple[dict[str, sitk.Image], Segmentation | None]:
    """Read a case for display.

    Args:
        output: The cohort's output directory.
        case: The case's name.

    Returns:
        The scans of the segmented study by input name, the reference input first, and the segmentation.
        For a case without a segmentation, no scans and `None`.

    Raises:
        InputError: The cohort has no such case, or a file cannot be read.
    """
    manifest, record, directory = _open_case(output, case)
    if record is None or not (spec := get_cohort_task(manifest.task)).has_segmentation:
        return {}, None
    images = {
        name: read_image(path, name, [])
        for name, path in record.resolve_input_paths(directory.output).items()
        if not (name.endswith("mask") or name.startswith(OTHER_STUDY_PREFIXES))
    }
    return images, read_mask(directory.segmentation, "The segmentation", [], keep_overlaps=spec.keep_overlaps)


def load_extra_segmentations(
    output: str | Path, case: str
) -> dict[str, tuple[Segmentation, str, sitk.Image | None]]:
    """Read a case's further segmentations for display.

    Args:
        output: The cohort's output directory.
        case: The case's name.

    Returns:
        By key, the segmentation, the name of the input that it lies on, and that scan if the case has it.
        `X_segmentation` lies on the reference input with the prefix `X_`.

    Raises:
        InputError: The cohort has no such case, or a file cannot be read.
    """
    manifest, record, directory = _open_case(output, case)
    if record is None:
        return {}
    paths, extras = record.resolve_input_paths(directory.output), {}
    for key in list_extra_keys(read_result_file_names(directory.path)):
        name = key.removesuffix("segmentation") + next(iter(paths))
        keep_overlaps = get_cohort_task(manifest.task).keep_overlaps
        mask = read_mask(directory.path / f"{key}.seg.nrrd", key, [], keep_overlaps=keep_overlaps)
        extras[key] = mask, name, read_image(paths[name], name, []) if name in paths else None
    return extras


def accept_case(
    output: str | Path,
    case: str,
    segmentation: MaskSource | None = None,
    extra_segmentations: Mapping[str, MaskSource] | None = None,
    comment: str | None = None,
) -> list[CaseRow]:
    """Mark a case as reviewed and not rejected, and update its report and the cohort's tables.

    Args:
        output: The cohort's output directory.
        case: The case's name.
        segmentation: The corrected segmentation. By default, the stored one is accepted.
        extra_segmentations: Corrections of the further segmentations by key. Others stay as they are.
        comment: The reviewer's comment. `None` keeps the stored one.

    Returns:
        The result of `list_cases`. Warnings of this call are among the case's flags.

    Raises:
        InputError: The case has no complete result, a segmentation is invalid, or a run is in progress.
    """

    def accept(task_name: str, record: CaseRecord | None, directory: CaseDirectory) -> list[TaskWarning]:
        if record is None or not directory.is_complete(record):
            raise InputError(f"{case} has no result, or its files have changed. Run the cohort again first.")
        edits = dict(extra_segmentations or {})
        if unknown := edits.keys() - list_extra_keys(read_result_file_names(directory.path)):
            raise InputError(f"{case} has no segmentation '{min(unknown)}' to correct.")
        if segmentation is not None and record.segmentation:
            edits["segmentation"] = segmentation
        if record.review is None:
            directory.discard_original(directory.original)
        directory.preserve_original()
        with open_staging_directory(directory.path) as staging:
            accepted = {SEGMENTATION: directory.segmentation} if record.segmentation else {}
            for key, source in edits.items():
                keep_overlaps = get_cohort_task(task_name).keep_overlaps
                path = accepted[f"{key}.seg.nrrd"] = staging / f"{key}.seg.nrrd"
                write_segmentation(read_mask(source, CORRECTED, [], keep_overlaps=keep_overlaps), path)
            # An invalid correction fails here, before any change.
            result = _measure_correction(task_name, directory, record, accepted) if edits else None
            directory.store_review(list(accepted.values()))
        _store_decision(directory, record, False, comment)
        return update_case_files(task_name, directory, result=result)

    return _update_review(output, case, accept)


def reject_case(output: str | Path, case: str, comment: str | None = None) -> list[CaseRow]:
    """Exclude a case from the summaries and from training, until it is accepted or its review withdrawn.

    Args:
        output: The cohort's output directory.
        case: The case's name.
        comment: The reviewer's comment. `None` keeps the stored one.

    Returns:
        The result of `list_cases`.

    Raises:
        InputError: The cohort has no such case, or a run is in progress.
    """
    return _update_review(output, case, lambda _, record, path: _store_decision(path, record, True, comment))


def comment_case(output: str | Path, case: str, comment: str) -> list[CaseRow]:
    """Store a comment on a case, without accepting or rejecting it.

    Args:
        output: The cohort's output directory.
        case: The case's name.
        comment: The text. An empty one removes the comment.

    Returns:
        The result of `list_cases`.

    Raises:
        InputError: The cohort has no such case, or a run is in progress.
    """
    return _update_review(output, case, lambda _, record, path: _store_decision(path, record, None, comment))


def withdraw_review(output: str | Path, case: str) -> list[CaseRow]:
    """Undo a rejection, and restore the model's result. A reviewed segmentation moves to `withdrawn-TIME/`.

    Args:
        output: The cohort's output directory.
        case: The case's name.

    Returns:
        The result of `list_cases`. Warnings of this call are among the case's flags.

    Raises:
        InputError: The case has not been reviewed, or a run is in progress.
    """

    def withdraw(_: str, record: CaseRecord | None, directory: CaseDirectory) -> list[TaskWarning]:
        is_accepted = directory.review.path.is_dir()
        if not (is_accepted or ReviewDecision.read(directory.path).rejected):
            raise InputError(f"{case} has not been reviewed.")
        warnings = _restore_original(directory) if is_accepted else []
        _store_decision(directory, record, False, None)
        return warnings

    return _update_review(output, case, withdraw)


def _update_review(
    output: str | Path,
    case: str,
    update: Callable[[str, CaseRecord | None, CaseDirectory], list[TaskWarning] | None],
) -> list[CaseRow]:
    """Call `update` under the cohort's lock, rewrite the summary, and return the result of `list_cases`."""
    warnings: list[TaskWarning] = []
    _open_case(output, case)  # Fails before the lock creates any directory.
    with acquire_cohort_lock(Path(output), warnings):
        manifest, record, directory = _open_case(output, case)
        warnings += update(manifest.task, record, directory) or []
        rows = read_rows(manifest, directory.output)
        write_summary(manifest, directory.output, rows)
    rows.sort(key=CaseRow.get_sort_key)
    next(row for row in rows if row.name == case).flags += warnings
    return rows


def _store_decision(
    directory: CaseDirectory, record: CaseRecord | None, rejected: bool | None, comment: str | None
) -> None:
    """Update the stored decision. `None` keeps the stored value of `rejected` or `comment`."""
    decision = ReviewDecision.read(directory.path)
    if rejected is not None:
        result = record.hash_result() if record and rejected else ""
        decision = replace(decision, rejected=rejected, result=result)
    replace(decision, comment=decision.comment if comment is None else comment.strip()).write(directory.path)


def _restore_original(directory: CaseDirectory) -> list[TaskWarning]:
    original, writer = directory.original, directory.open_directory()
    record, original_record = CaseRecord.read(directory.path), CaseRecord.read(original.path)
    directory.review.path.rename(directory.path / f"withdrawn-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")
    if not (record and original_record):
        writer.remove([SEGMENTATION])
        return []
    restored = replace(original_record, stamp="" if record.outdated else record.stamp, inputs=record.inputs)
    with open_staging_directory(directory.path) as staging:
        warnings = original.stage_copy(staging, restored)
        publish_result(staging, writer)
    directory.discard_original(original)
    return warnings


def adopt_edits(directory: CaseDirectory) -> None:
    """Store the segmentations that another program edited as the case's review.

    Args:
        directory: The case's directory. Nothing is stored if a segmentation is unreadable.
    """
    record, digest = CaseRecord.read(directory.path), hash_file(directory.segmentation)
    if record is None or digest is None:
        return
    edited_extras = directory.list_edited_files(directory.list_extra_segmentations())
    # Without a report, a killed run may have replaced the segmentation: only the ownership record can tell.
    if edited_extras or (
        digest != record.segmentation
        and ((directory.path / REPORT).exists() or directory.list_edited_files([directory.segmentation]))
    ):
        try:
            for path in (paths := [directory.segmentation, *edited_extras]):
                read_mask(path, "The segmentation", [])
        except InputError:
            return  # A corrupt file moves to `kept-TIME/` when the case is written again.
        directory.store_review(paths)


def update_case_files(
    task_name: str, directory: CaseDirectory, exports: Sequence[str] = (), result: Result | None = None
) -> list[TaskWarning]:
    """Rewrite a case's files if they do not reflect its review, or lack an export.

    Args:
        task_name: The cohort's task.
        directory: The case, which has a record.
        exports: The export formats that the case must have.
        result: The measured review, if the caller has it already.

    Returns:
        A warning for each export that failed.
    """
    record = CaseRecord.read(directory.path)
    assert record is not None
    if (is_complete := directory.is_complete(record)) and {*exports} <= {*record.exports}:
        return []
    record = replace(record, exports=sorted({*exports, *record.exports}), review=directory.hash_review())
    if not is_complete:
        directory.preserve_original()
    with open_staging_directory(directory.path) as staging:
        if is_complete:
            errors = directory.stage_copy(staging, record)
        elif record.review and (result := result or _measure_correction(task_name, directory, record, {})):
            errors = directory.stage_result(result, replace(record, corrected=True), staging)
        else:
            record = replace(record, corrected=False, segmentation=hash_file(directory.original.segmentation))
            errors = directory.original.stage_copy(staging, record)
        publish_result(staging, directory.open_directory())
    return errors


def _measure_correction(
    task_name: str, directory: CaseDirectory, record: CaseRecord, edits: Mapping[str, Path]
) -> Result | None:
    """Measure the review, with the files that `edits` replaces. Return `None` if it equals the original."""
    spec, original, review = get_cohort_task(task_name), directory.original, directory.review
    masks, warnings, is_changed = dict[str, Segmentation](), list[TaskWarning](), False
    for file in (original.segmentation, *original.list_extra_segmentations()):
        mask = predicted = read_mask(file, "The model's segmentation", [], keep_overlaps=spec.keep_overlaps)
        if (edited := edits.get(file.name, review.path / file.name)).exists():
            mask = read_mask(edited, CORRECTED, warnings, keep_overlaps=spec.keep_overlaps)
            mask = _conform_segmentation(mask, predicted)
            is_changed |= not _is_equal(mask, predicted)
        masks[file.name.removesuffix(".seg.nrrd")] = mask
    report = read_report(original.path)
    if not (is_changed or report["settings"].get(PLACEHOLDER_KEY)):  # An accepted placeholder has no lesion.
        return None
    if spec.remeasure is None:
        raise InputError(f"A {task_name} result can be accepted, but not corrected. Withdraw its review.")
    inputs = record.resolve_input_paths(directory.output)
    stored = (read_measurements(report), report["warnings"], report["model"], report["settings"])
    main = masks.pop("segmentation")
    edit = EditedResult(main, *stored, inputs, with_figures=True, extra_segmentations=masks)
    result: Result = pkgutil.resolve_name(spec.remeasure)(edit)
    return replace(result, model=edit.model, settings=edit.settings, warnings=result.warnings + warnings)


def _is_equal(*masks: Segmentation) -> bool:
    first, second = (({*m.segments}, {k: sitk.Hash(v) for k, v in m.overlapping.items()}) for m in masks)
    return first == second and np.array_equal(*(sitk.GetArrayViewFromImage(mask.labels) for mask in masks))


def _conform_segmentation(mask: Segmentation, original: Segmentation) -> Segmentation:
    """Resample `mask` to the grid of `original`, and give segments of the same name their original values."""
    overlapping = mask.overlapping
    mask = resample_mask_to_scan(mask, CORRECTED, original.labels, "the scan")
    by_name, by_value = {s.name: s for s in original.segments}, {s.value: s for s in original.segments}
    unused_values = iter(range(max(by_value, default=0) + 1, 2**16))
    lookup_table, segments = np.zeros(2**16, np.uint16), set(original.segments)
    for segment in mask.segments:
        is_unnamed = segment.name == f"Label {segment.value}"  # The file's format stores no names.
        match = by_name.get(segment.name) or (by_value.get(segment.value) if is_unnamed else None)
        if match and segment.role and segment.role != match.role:
            segments.discard(match)
            match = match.with_role(segment.role)
        segments.add(target := match or replace(segment, value=next(unused_values)))
        lookup_table[segment.value] = target.value
    dtype = np.min_scalar_type(lookup_table.max())
    labels = lookup_table.astype(dtype)[sitk.GetArrayViewFromImage(mask.labels)]
    overlapping = {int(lookup_table[value]): image for value, image in overlapping.items()}
    ordered = tuple(sorted(segments, key=lambda segment: segment.value))
    return Segmentation(from_array(labels, original.labels), ordered, overlapping)


def _open_case(output: str | Path, name: str) -> tuple[CohortManifest, CaseRecord | None, CaseDirectory]:
    """Return the manifest, the case's record if the case is finished, and its directory."""
    manifest = CohortManifest.read(output := Path(output))
    if (entry := next((entry for entry in manifest.cases if entry.name == name), None)) is None:
        raise InputError(f"The cohort in {output} has no case '{name}'.")
    return manifest, get_finished_record(output, entry), CaseDirectory(output, entry.directory)
