"""The structures that a model segments: their labels, nesting and spatial distribution.

Training uses class indices: 0 for the background, otherwise 1 plus the index of the innermost structure.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.evaluation.masks import MaskSet, PackedMask, Selection
from oncoslice.evaluation.request import Labels
from oncoslice.evaluation.targets import resolve_labels
from oncoslice.imaging.geometry import Grid
from oncoslice.models.card import Outputs
from oncoslice.training.dataset_validation import CaseStatistics

MAX_STRUCTURE_COUNT = 120
OVERLAP_TOLERANCE = 0.02
"""Fraction of a structure that may lie outside its parent, or inside a disjoint structure."""


@dataclass(frozen=True)
class Structures:
    """The structures, outer ones first.

    Attributes:
        names: Their names.
        selections: The mask labels that make up each.
        members: For each, its own index and the indices of the structures inside it.
        volumes_ml: The volumes, by case and structure.
        is_unilateral: Whether a structure is always on the same side, which rules out mirroring.
        is_scattered: Whether the position varies between cases, as for lesions and unlike organs.
    """

    names: list[str]
    selections: list[Selection]
    members: list[list[int]]
    volumes_ml: np.ndarray
    is_unilateral: bool
    is_scattered: bool

    @property
    def selections_by_name(self) -> dict[str, Selection]:
        """The mask labels of each structure."""
        return dict(zip(self.names, self.selections, strict=True))

    @property
    def values(self) -> list[int]:
        """The output label of each structure: the data set's own if these are unique, else 1, 2 and so on."""
        sets = [{item for item in selection or () if isinstance(item, int)} for selection in self.selections]
        values = []
        for index, members in enumerate(self.members):
            values += sorted(sets[index].difference(*(sets[i] for i in members if i != index)))[:1]
        return values if len(set(values)) == len(sets) else list(range(1, len(sets) + 1))

    @property
    def outputs(self) -> Outputs:
        """A softmax for several disjoint structures, otherwise a sigmoid for each region."""
        exclusive = len(self.names) > 1 and all(len(members) == 1 for members in self.members)
        return Outputs("softmax", (0, *self.values)) if exclusive else Outputs("regions", tuple(self.values))

    @property
    def predicted_labels(self) -> Labels:
        """The output labels that make up each structure."""
        values = self.values
        return {name: tuple(values[i] for i in self.members[index]) for index, name in enumerate(self.names)}

    def encode_mask(self, mask: PackedMask, grid: Grid) -> np.ndarray:
        """Convert a mask to class indices.

        Args:
            mask: Reference mask of a case.
            grid: Grid to resample to.

        Returns:
            A (z, y, x) uint8 array: 0 for background, or else 1 plus the index in `selections`.
        """
        labels = np.zeros(grid.size[::-1], np.uint8)
        for index, selection in enumerate(self.selections):
            np.putmask(labels, mask.select(selection, grid), index + 1)
        return labels

    def to_targets(self, labels: torch.Tensor) -> torch.Tensor:
        """Convert class indices to a boolean channel per network output.

        Args:
            labels: Class indices of shape (sample, z, y, x).

        Returns:
            A tensor of shape (sample, output, z, y, x). For softmax, output 0 is the background.
        """
        groups = [[-1]] * (self.outputs.kind == "softmax") + self.members
        targets = labels.new_zeros((len(labels), len(groups), *labels.shape[1:]), dtype=torch.bool)
        for channel, group in enumerate(groups):
            for index in group:
                targets[:, channel] |= labels == index + 1
        return targets


def find_structures(
    cases: Sequence[CaseStatistics], labels: Labels, dataset_labels: Labels, warnings: list[TaskWarning]
) -> Structures:
    """Derive the structures from the masks.

    Args:
        cases: The cases.
        labels: The requested structures. If empty, each label of the masks is one.
        dataset_labels: The structures that the data set declares.
        warnings: Receives the labels and structures that are omitted.

    Returns:
        The structures that occur in some case.

    Raises:
        InputError: All masks are empty, there are too many labels, or two structures overlap partially.
    """
    masks = MaskSet("mask", {c.case.name: c.mask for c in cases}, declared_labels=dataset_labels)
    selections = resolve_labels(masks, labels, warnings)
    if len(names := list(selections)) > MAX_STRUCTURE_COUNT:
        raise InputError(f"The masks have {len(names)} labels. Select at most {MAX_STRUCTURE_COUNT} of them.")
    volumes, offsets, overlaps = _measure_structures(cases, list(selections.values()))
    order = [int(i) for i in np.argsort(-volumes.sum(axis=0), kind="stable") if volumes[:, i].any()]
    if not order:
        raise InputError("Every mask is empty, so there is nothing to learn.")
    for name in (name for index, name in enumerate(names) if index not in order):
        warnings.append(TaskWarning("empty_structure", f"'{name}' is empty in every case, and is left out."))
    names, volumes, offsets = [names[i] for i in order], volumes[:, order], offsets[:, order]
    fractions = np.triu(overlaps[np.ix_(order, order)] / overlaps[order, order])
    for outer, inner in np.argwhere((fractions > OVERLAP_TOLERANCE) & (fractions < 1 - OVERLAP_TOLERANCE)):
        raise InputError(
            f"'{names[outer]}' and '{names[inner]}' overlap in part. Structures must be disjoint or nested."
        )
    members, is_present = [np.flatnonzero(row > 0.5).tolist() for row in fractions], volumes > 0
    radius_mm = (np.median(volumes[is_present[:, 0], 0]) * 1000 * 3 / 4 / np.pi) ** (1 / 3)
    is_scattered = bool(np.linalg.norm(offsets[is_present[:, 0], 0].std(axis=0)) > 0.75 * radius_mm)
    lateral_offsets = (offsets[is_present[:, index], index, 0] for index in range(len(names)))
    is_unilateral = any(len(x) >= 6 and max((x > 10).mean(), (x < -10).mean()) > 0.9 for x in lateral_offsets)
    return Structures(names, [selections[n] for n in names], members, volumes, is_unilateral, is_scattered)


def _measure_structures(cases: Sequence[CaseStatistics], selections: list[Selection]) -> list[np.ndarray]:
    """Return volumes, centroid offsets from the body's center, and pairwise overlaps of sampled voxels."""
    count = len(selections)
    volumes, offsets = np.zeros((len(cases), count)), np.zeros((len(cases), count, 3))
    overlaps = np.zeros((count, count))
    for row, case in enumerate(cases):
        box, samples = case.mask.box, []
        for index, selection in enumerate(selections):
            voxels = np.flatnonzero(case.mask.select(selection, box))
            volumes[row, index] = len(voxels) * box.spacing.prod() / 1000
            samples.append(voxels[:: len(voxels) // 1000 + 1].copy())
            if len(voxels):
                centroid = np.mean(np.unravel_index(samples[-1], box.size[::-1]), axis=1)[::-1]
                offsets[row, index] = box.to_points(centroid) - case.body.get_corners().mean(axis=0)
        for index, selection in enumerate(selections):
            is_inside = case.mask.select(selection, box).ravel()
            overlaps[index] += [np.count_nonzero(is_inside[sample]) for sample in samples]
    return [volumes, offsets, overlaps]
