"""Resampling of both domains and of the user's corrections to the network's grid, as inference does it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from oncoslice.adaptation.cache import MEDIAN_INDEX, CachedScan
from oncoslice.adaptation.click_estimation import estimate_clicked_structure, get_network_grid
from oncoslice.adaptation.hints import UserHints
from oncoslice.adaptation.plan import AdaptationPlan
from oncoslice.adaptation.prior import StructurePrior, fit_priors
from oncoslice.adaptation.pseudo_labels import Guidance
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import write_atomically
from oncoslice.core.progress import Progress
from oncoslice.datasets.cases import format_list
from oncoslice.evaluation.masks import PackedMask, Selection
from oncoslice.imaging.geometry import Grid, convert_lps_ras, from_array
from oncoslice.inference.preprocessing import preprocess
from oncoslice.models.card import Input
from oncoslice.training.cache import fill_cache
from oncoslice.training.dataset_validation import CaseStatistics
from oncoslice.training.inputs import get_name_on_disk, read_inputs
from oncoslice.training.network_planning import get_resampled_shapes
from oncoslice.training.structures import Structures
from oncoslice.training.workspace import Workspace

BYTES_PER_VOXEL = 12
"""Disk space for a cached scan and its translated or pseudo-labeled copy."""


@dataclass(frozen=True)
class AdaptationData:
    """The cached scans.

    Attributes:
        source: The labeled scans.
        target: The unlabeled scans.
        corrected: The target scans with the user's labels, by their index.
        clicks: By the indices of a target scan and a structure, the file with the click and its estimate.
        priors: The source's statistics for each structure.
        hints_digest: Identifies the corrections and clicks.
    """

    source: list[CachedScan]
    target: list[CachedScan]
    corrected: dict[int, CachedScan]
    clicks: dict[int, dict[int, Path]]
    priors: list[StructurePrior]
    hints_digest: str

    def get_guidance(self, index: int, spacing: Sequence[float]) -> Guidance:
        """Read the clicks of a target scan.

        Args:
            index: The scan's index.
            spacing: The spacing of the cached scans.

        Returns:
            The priors and the clicks.
        """
        clicks = {}
        for structure, path in self.clicks.get(index, {}).items():
            with np.load(path) as arrays:
                clicks[structure] = tuple(arrays["voxel"].tolist()), arrays["estimate"]
        return Guidance(self.priors, spacing, clicks)


def cache_scans(
    plan: AdaptationPlan, hints: UserHints, workspace: Workspace, progress: Progress
) -> AdaptationData:
    """Preprocess the scans that an earlier run has not cached.

    Args:
        plan: Provides the cases and the preprocessing.
        hints: The corrections and clicks.
        workspace: Receives the cache.
        progress: Receives the progress.

    Returns:
        The cached scans.

    Raises:
        InputError: The disk is too small, or a correction has unknown segments or lies outside its scan.
    """
    data, root = AdaptationData([], [], {}, {}, [], hints.digest), workspace.directory
    hints_directory = root / f"corrected-{hints.digest}"
    jobs: list[tuple[CachedScan, CaseStatistics, Input, Path | None]] = []
    for index, case in enumerate(plan.target.cases):
        if path := hints.corrections.get(get_name_on_disk(case.case)):
            data.corrected[index] = CachedScan(hints_directory / str(index))
            jobs.append((data.corrected[index], case, plan.target.input, path))
    for role, domain, scans in ("source", plan.source, data.source), ("target", plan.target, data.target):
        scans += (CachedScan(root / role / str(i)) for i in range(len(domain.cases)))
        jobs += ((scan, case, domain.input, None) for scan, case in zip(scans, domain.cases, strict=True))
    jobs = [job for job in jobs if not job[0].directory.exists()]
    shapes = get_resampled_shapes([job[1] for job in jobs], plan.sampling.spacing)
    byte_count = BYTES_PER_VOXEL * sum(shape.prod() for shape in shapes)
    fill_cache(lambda job: _cache_scan(plan, *job), jobs, byte_count, workspace.output, progress)
    data.priors.extend(fit_priors(data.source, plan.structures.members, plan.sampling.spacing))
    for (index, structure), point in hints.clicks.items():
        path = data.clicks.setdefault(index, {})[structure] = hints_directory / f"{index}-{structure}.npz"
        if not path.exists():
            progress(1, "Outlining the clicked structures")
            _cache_click(plan, data, index, convert_lps_ras(point), data.priors[structure], path)
    return data


def _cache_click(
    plan: AdaptationPlan,
    data: AdaptationData,
    index: int,
    point: np.ndarray,
    prior: StructurePrior,
    path: Path,
) -> None:
    item, scan = plan.target.input, data.target[index]
    images = read_inputs(plan.target.cases[index].case, {item.name: item}, [])
    grid = get_network_grid(images[item.name], preprocess(plan.card, images).grid)
    voxel = grid.to_indices(point).round().clip(0, np.subtract(grid.size, 1)).astype(int)[::-1]
    is_bright = ndimage.uniform_filter(scan.read()[0])[tuple(voxel)] > scan.quantiles[0][MEDIAN_INDEX]
    estimate = estimate_clicked_structure(images[item.name], grid, point, prior, is_bright)
    with write_atomically(path) as staged_path, staged_path.open("wb") as file:
        np.savez(file, voxel=voxel, estimate=estimate)


def _cache_scan(
    plan: AdaptationPlan, scan: CachedScan, case: CaseStatistics, item: Input, correction: Path | None
) -> None:
    images = read_inputs(case.case, {item.name: item}, [])
    prepared, grid = (
        preprocess(replace(plan.card, inputs=(item,)), images),
        Grid.from_image(images[item.name]),
    )
    mask, structures = case.mask, plan.structures
    if correction is not None:
        mask = PackedMask.read(correction, f"The correction of {case.case.name}", [])
        structures = _match_correction_segments(plan, mask, case.case.name)
    labels = np.zeros(prepared.grid.shape, np.uint8)
    if mask.present:
        labels = prepared.grid.resample_labels(from_array(structures.encode_mask(mask, grid), grid)).numpy()
        if correction is not None and not labels.any():
            raise InputError(f"The correction of {case.case.name} lies outside its {item.name}.")
    scan.write(prepared.channels[0].numpy(), labels)


def _match_correction_segments(plan: AdaptationPlan, mask: PackedMask, case_name: str) -> Structures:
    """Select the model's segments in a correction by name or, in a file without names, by value."""
    names = {segment.value: segment.name for segment in plan.card.segments}
    valid_names = {name.casefold() for name in (*names.values(), *(f"Label {value}" for value in names))}
    if unknown := format_list(s.name for s in mask.present if s.name.strip().casefold() not in valid_names):
        expected = format_list(names.values())
        raise InputError(f"The correction of {case_name} has {unknown}, and the model has {expected}.")
    selections: list[Selection] = [
        tuple(name for value in values for name in (names[int(value)], f"Label {value}"))
        for values in plan.structures.predicted_labels.values()
    ]
    return replace(plan.structures, selections=selections)
