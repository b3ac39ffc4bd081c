"""Validation of every case before training. Only compact statistics of each case stay in memory."""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError, describe_error
from oncoslice.core.parallel import map_in_threads
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import MASK, Case, format_list
from oncoslice.datasets.files import get_stem, is_image_name
from oncoslice.evaluation.masks import PackedMask
from oncoslice.imaging.checks import check_overlap, has_hounsfield_values, sample_voxels
from oncoslice.imaging.geometry import Grid, get_bounding_box, is_same_grid
from oncoslice.inference.layout import Axes
from oncoslice.models.card import Input, Preprocessing
from oncoslice.training.inputs import read_inputs

PERCENTILES = np.linspace(1, 99, 15)
FOREGROUND_SAMPLE_COUNT = 500
SCANNER_KEYWORDS = {
    "manufacturer": "Manufacturer",
    "field_strength": "MagneticFieldStrength",
    "acquisition": "MRAcquisitionType",
}
"""The keyword in DICOM headers and BIDS sidecars, by case list column."""


@dataclass(frozen=True)
class ScanStatistics:
    """A scan's summary: `percentiles` of its non-zero voxels, and a sample of the values under the mask."""

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    scanner: dict[str, str]
    percentiles: np.ndarray
    foreground_values: np.ndarray
    is_ct: bool
    digest: int


@dataclass(frozen=True)
class CaseStatistics:
    """A validated case.

    Attributes:
        case: Its files.
        scans: The statistics of each scan, by the model's input name.
        mask: The compressed mask.
        body: The bounding box of the first scan's non-zero voxels.
        shape: The shape of `body`, in the network's axis order.
        spacing: The spacing of `body`, in the same order.
        body_fraction: The volume of `body`, relative to the first scan.
    """

    case: Case
    scans: dict[str, ScanStatistics]
    mask: PackedMask
    body: Grid
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    body_fraction: float

    @property
    def first_scan(self) -> ScanStatistics:
        """The scan that defines the grid."""
        return next(iter(self.scans.values()))


def validate_cases(
    cases: Sequence[Case],
    inputs: dict[str, Input],
    skip_faulty: bool,
    warnings: list[TaskWarning],
    progress: Progress,
    registered: bool = True,
    labeled: bool = True,
) -> list[CaseStatistics]:
    """Read and check every case.

    Args:
        cases: The cases.
        inputs: The model's inputs, by their names in the data set.
        skip_faulty: Whether to omit invalid cases.
        warnings: Receives the readers' warnings and the omitted cases.
        progress: Receives the progress.
        registered: Whether the scans of a case must overlap.
        labeled: Whether masks are required. If false, no mask is opened.

    Returns:
        The statistics of the valid cases.

    Raises:
        InputError: A case is invalid and `skip_faulty` is false, or all are invalid.
    """

    def validate_case(case: Case, case_warnings: list[TaskWarning]) -> CaseStatistics:
        if message := case.get_input_error(*inputs, *[MASK] * labeled):
            raise InputError(message)
        return inspect_case(case if labeled else replace(case, mask=None), inputs, case_warnings, registered)

    valid_cases = collect_cases(validate_case, cases, skip_faulty, warnings, progress)
    if names := format_list((c.case.name for c in valid_cases if not _is_mask_on_scan_grid(c)), 30):
        message = f"The mask is on another grid than the first scan, and is resampled, in {names}."
        warnings.append(TaskWarning("mask_resampled", message))
    return valid_cases


def collect_cases(
    inspect: Callable[[Case, list[TaskWarning]], CaseStatistics],
    cases: Sequence[Case],
    skip_faulty: bool,
    warnings: list[TaskWarning],
    progress: Progress,
    parallel: bool = True,
) -> list[CaseStatistics]:
    """Process all cases before raising, so that one message names every failure.

    Args:
        inspect: Processes a case and appends its warnings.
        cases: The cases.
        skip_faulty: Whether to omit the cases that fail.
        warnings: Receives the warnings of the other cases, and the omitted cases.
        progress: Receives the progress.
        parallel: Whether to use threads.

    Returns:
        The statistics of the cases that did not fail.

    Raises:
        InputError: A case fails and `skip_faulty` is false, or all fail.
    """

    def try_case(case: Case) -> tuple[CaseStatistics | str, list[TaskWarning]]:
        case_warnings: list[TaskWarning] = []
        try:
            return inspect(case, case_warnings), case_warnings
        except (InputError, OSError) as error:
            return describe_error(error).rstrip("."), []

    valid_cases, names_by_error = [], defaultdict(list)
    outcomes = map_in_threads(try_case, cases) if parallel else map(try_case, cases)
    for index, (outcome, case_warnings) in enumerate(outcomes):
        progress(index / len(cases), "Checking every case")
        warnings += case_warnings
        if isinstance(outcome, str):
            names_by_error[outcome].append(cases[index].name)
        else:
            valid_cases.append(outcome)
    if names_by_error and not (skip_faulty and valid_cases):
        errors = format_list((f"{format_list(names, 30)} ({e})" for e, names in names_by_error.items()), 30)
        remedy = " Fix them, or leave them out with --skip-faulty." if valid_cases else ""
        error_count = len(cases) - len(valid_cases)
        raise InputError(f"{error_count} of {len(cases)} cases cannot be used: {errors}.{remedy}")
    for error, names in names_by_error.items():
        message = f"Left out of training and validation: {', '.join(names)} ({error})."
        warnings.append(TaskWarning("cases_skipped", message))
    return valid_cases


def inspect_case(
    case: Case, inputs: dict[str, Input], warnings: list[TaskWarning], registered: bool = True
) -> CaseStatistics:
    """Read a case and compute its statistics.

    Args:
        case: The case. Without a mask, it gets an empty one.
        inputs: The model's inputs, by their names in the data set.
        warnings: Receives the readers' warnings.
        registered: Whether the scans must overlap.

    Returns:
        The statistics.

    Raises:
        InputError: A file is invalid, or the mask or a scan lies outside the first scan.
    """
    images = read_inputs(case, inputs, warnings)
    first_name, first_image = next(iter(images.items()))
    for name, image in images.items():
        if registered and not is_same_grid(image, first_image):
            check_overlap(image, name, first_image, first_name)
    grid, array = Grid.from_image(first_image), sitk.GetArrayViewFromImage(first_image)
    if case.mask:
        mask = PackedMask.read(case.mask, f"The mask of {case.name}", warnings)
    else:
        mask = PackedMask(grid, grid.crop((slice(0, 1),) * 3), zlib.compress(bytes(2)), ((),), ())
    if (box := get_bounding_box(array != 0)) is None:
        raise InputError(f"Every voxel of {first_name} is zero.")
    body, axes = grid.crop(box), Axes.from_image(first_image, Preprocessing())
    voxels = np.argwhere(mask.select(None, mask.box))
    indices = np.linspace(0, len(voxels) - 1, min(FOREGROUND_SAMPLE_COUNT, len(voxels))).astype(int)
    points = mask.box.to_points(voxels[indices, ::-1])
    if len(points) and body.contains(points).mean() < 0.5:
        raise InputError(f"most of its mask lies outside its {first_name}")
    scans = {item.name: _inspect_scan(images[item.name], points, case, name) for name, item in inputs.items()}
    shape, spacing = axes.get_view(array[box]).shape, axes.get_spacing(first_image)
    return CaseStatistics(case, scans, mask, body, shape, spacing, array[box].size / array.size)


def _is_mask_on_scan_grid(case: CaseStatistics) -> bool:
    indices = case.mask.grid.to_indices(case.body.get_corners())
    return case.mask.grid.size == case.first_scan.size and np.abs(indices - indices.round()).max() < 0.01


def _inspect_scan(image: sitk.Image, mask_points: np.ndarray, case: Case, name: str) -> ScanStatistics:
    grid, array, values = Grid.from_image(image), sitk.GetArrayViewFromImage(image), sample_voxels(image)
    indices = np.clip(grid.to_indices(mask_points).round().astype(int), 0, np.subtract(grid.size, 1))
    return ScanStatistics(
        grid.size,
        image.GetSpacing(),
        _read_scanner(case.get_image_path(name) or Path(), case),
        np.percentile(values[values != 0] if values.any() else values, PERCENTILES),
        array[tuple(indices.T[::-1])].astype(np.float32),
        has_hounsfield_values(image),
        int.from_bytes(hashlib.sha256(values.tobytes()).digest()[:8]),
    )


def _read_scanner(path: Path, case: Case) -> dict[str, str]:
    """Describe the scanner from the case list, or else from a DICOM header or a dcm2niix sidecar."""
    header = {}
    if path.is_dir() or path.suffix.lower() == ".dcm" or not is_image_name(path.name):
        import pydicom

        files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        if file := next((f for f in files if f.is_file() and pydicom.misc.is_dicom(f)), None):
            tags = pydicom.dcmread(file, specific_tags=list(SCANNER_KEYWORDS.values()))
            header = {element.keyword: element.value for element in tags}
    else:
        with suppress(OSError, ValueError, TypeError):
            header = {**json.loads(path.with_name(f"{get_stem(path)}.json").read_bytes())}
    return {key: str(case.fields.get(key) or header.get(tag) or "") for key, tag in SCANNER_KEYWORDS.items()}
