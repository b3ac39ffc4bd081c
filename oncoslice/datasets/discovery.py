"""Finds the cases in a directory or a case list, for training and evaluation."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from oncoslice.core.deidentification import decode_paths
from oncoslice.core.errors import InputError
from oncoslice.datasets import layouts
from oncoslice.datasets.case_list import read_case_list
from oncoslice.datasets.cases import MASK, Case, CaseCollection
from oncoslice.datasets.cohort_directory import read_cohort_cases
from oncoslice.datasets.files import (
    COHORT,
    check_source,
    is_volume_name,
    iter_files,
    list_entries,
    list_volume_files,
)
from oncoslice.datasets.pseudonyms import pseudonymize_cases


def find_cases(source: str | Path) -> CaseCollection:
    """Find the images and the mask of each case.

    Args:
        source: A directory in any supported layout, a case list, or a cohort, whose reviewed cases are used.

    Returns:
        The cases, with pseudonyms for those that are DICOM.

    Raises:
        InputError: `source` cannot be read or has no cases.
    """
    path = _resolve_source(source)
    return pseudonymize_cases(_discover_cases(path, masks=False), path)


def find_masks(source: str | Path) -> CaseCollection:
    """Like `find_cases`, but a file named after its case, or a case's only file, is the mask.

    Args:
        source: A directory in any supported layout, a case list, or a cohort.

    Returns:
        The cases, with pseudonyms for those that are DICOM.

    Raises:
        InputError: `source` cannot be read or has no masks.
    """
    path = _resolve_source(source)
    return pseudonymize_cases(_discover_masks(path), path, _discover_masks)


def _resolve_source(source: str | Path) -> Path:
    """Return an absolute path, which messages can redact. A stored evaluation has its paths encoded."""
    return decode_paths([str(source)])[0].expanduser().absolute()


def _discover_masks(source: Path) -> CaseCollection:
    collection = _discover_cases(source, masks=True)
    if any(case.mask for case in collection.cases):
        return collection
    cases = [_use_only_file_as_mask(case) for case in collection.cases]
    if not any(case.mask for case in cases):
        raise InputError(f"There are no masks in {source}. Name them CASE.nii.gz, or CASE/CASE_seg.nii.gz.")
    return replace(collection, cases=cases)


def _use_only_file_as_mask(case: Case) -> Case:
    files = [path for path in case.images.values() if not path.is_dir()]
    return replace(case, images={}, mask=files[0]) if len(files) == 1 else case


def _discover_cases(path: Path, masks: bool) -> CaseCollection:
    check_source(path)
    if path.is_file():
        return CaseCollection(read_case_list(path), "case list")
    if (path / COHORT).is_dir():
        return read_cohort_cases(path, only_reviewed=not masks)
    if (path / "imagesTr").is_dir():
        return layouts.read_nnunet_layout(path)
    files = list_volume_files(path)
    flat = layouts.group_flat_masks(files) if masks else layouts.group_flat_files(files)
    directories = layouts.read_case_directories(path)
    if not any(case.mask for case in (*flat, *directories)):
        if masks:
            flat += layouts.group_flat_masks(_find_dicom_masks(filter(Path.is_file, list_entries(path))))
        directories = [_with_dicom_mask(case, path / case.name) for case in directories]
    if len(flat) > sum(bool(case.images or case.mask) for case in directories):
        return CaseCollection(flat, "flat files")
    if not any(case.images or case.mask for case in directories):
        raise InputError(
            f"There are no cases in {path}. Give a folder for each case, holding files such as "
            "CASE_t1ce.nii.gz and CASE_seg.nii.gz, or a CSV with a 'case' column and paths."
        )
    return CaseCollection(directories, "case folders")


def _with_dicom_mask(case: Case, directory: Path) -> Case:
    """Use a SEG or RTSTRUCT at any depth as the mask. A directory with only such files is not an image."""
    if not (masks := _find_dicom_masks(iter_files(directory))):
        return case
    images = {n: p for n, p in case.images.items() if p.is_file() or not {*iter_files(p)} <= {*masks}}
    duplicates = {name: paths for name, paths in case.duplicates.items() if name in images}
    duplicates |= {MASK: masks[1:]} if masks[1:] else {}
    return replace(case, images=images, mask=masks[0], duplicates=duplicates)


def _find_dicom_masks(files: Iterable[Path]) -> list[Path]:
    if not (files := [path for path in files if not is_volume_name(path.name)]):
        return []
    from oncoslice.datasets.dicom_index import index_series  # pydicom takes 0.2 s to import.

    indexed = index_series(files).series
    return [path for series in indexed if series["Modality"] in ("SEG", "RTSTRUCT") for path in series.files]
