"""Cropped and compressed masks, with which a data set is read once and needs little memory."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError, describe_error
from oncoslice.core.parallel import map_in_threads
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import MASK, Case, get_first_cases
from oncoslice.evaluation.metrics import get_occupied_box
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.io.read import MaskSource, load_mask, read_layers
from oncoslice.imaging.io.seg_nrrd import SYNTHETIC_GRID_KEY, read_reference_diagonal
from oncoslice.imaging.limits import check_size
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation

Selection = tuple[int | str, ...] | None
"""Label values and segment names. `None` is the whole foreground."""


def is_selected(selection: Selection, segment: Segment) -> bool:
    """Return whether `selection` includes `segment`, by its value or its case-insensitive name.

    Args:
        selection: Label values or names, or `None` for all.
        segment: The segment.

    Returns:
        True if included.
    """
    return selection is None or any(
        item == segment.value or str(item).casefold() == segment.name.strip().casefold() for item in selection
    )


@dataclass(frozen=True)
class PackedMask:
    """A mask whose layers are cropped to their labels and compressed."""

    grid: Grid
    box: Grid
    """The bounding box of the labels."""
    packed: bytes
    layers: tuple[tuple[Segment, ...], ...]
    present: tuple[Segment, ...]
    """The segments that have voxels."""
    contour_source: tuple[MaskSource, str] | None = None
    """The file and name of contours whose scan was not found. See `rasterize_on`."""
    scan_diagonal_mm: float | None = None
    """The diagonal of the scan, if the file records it."""

    @classmethod
    def read(
        cls, source: MaskSource, name: str, warnings: list[TaskWarning], like: Grid | None = None
    ) -> "PackedMask":
        """Read and compress a mask.

        Args:
            source: A segmentation, a label image or a mask file.
            name: The name of the input in messages.
            warnings: Receives the warnings.
            like: The grid for contours whose source series is not found.

        Returns:
            The mask.

        Raises:
            InputError: `source` is unreadable or not a mask.
        """
        read_warnings: list[TaskWarning] = []
        stored = source if isinstance(source, Segmentation) else load_mask(source, name, read_warnings, like)
        is_synthetic = isinstance(stored, sitk.Image) and stored.HasMetaDataKey(SYNTHETIC_GRID_KEY)
        warnings += [] if is_synthetic else read_warnings  # `rasterize_on` will replace a synthetic grid.
        layers = read_layers(stored, name, warnings)
        arrays = [sitk.GetArrayViewFromImage(layer.labels) for layer in layers]
        box = get_occupied_box(arrays[0] if len(arrays) == 1 else np.any(arrays, axis=0))
        cropped = np.stack([array[box] for array in arrays]).astype(np.uint16)
        values = [set(np.flatnonzero(np.bincount(array[array > 0])).tolist()) for array in cropped]
        present = [s for i, layer in enumerate(layers) for s in layer.segments if s.value in values[i]]
        grid = Grid.from_image(layers[0].labels)
        segments = tuple(layer.segments for layer in layers)
        packed = zlib.compress(cropped.tobytes(), 1)
        diagonal = read_reference_diagonal(stored) if isinstance(stored, sitk.Image) else None
        contour_source = (source, name) if is_synthetic else None
        return cls(grid, grid.crop(box), packed, segments, tuple(present), contour_source, diagonal)

    @property
    def diagonal_mm(self) -> float:
        """The diagonal of the scan if it is recorded, and otherwise of the mask's own grid."""
        return max(self.scan_diagonal_mm or 0, float(np.linalg.norm(self.grid.spacing * self.grid.size)))

    @property
    def is_cropped(self) -> bool:
        """Whether the scan's extent is unknown, because the grid ends within a voxel of the labels."""
        return not self.scan_diagonal_mm and bool(np.subtract(self.grid.size, self.box.size).min() <= 2)

    def rasterize_on(self, other: "PackedMask", warnings: list[TaskWarning]) -> "PackedMask":
        """Return this mask, read again on the grid of `other` if it consists of contours without a scan.

        Args:
            other: The mask that provides the grid.
            warnings: The list to append warnings to.

        Returns:
            The rasterized mask, or this mask.
        """
        return self.read(*self.contour_source, warnings, other.grid) if self.contour_source else self

    @property
    def segments(self) -> list[Segment]:
        """The segments of all layers."""
        return [segment for layer in self.layers for segment in layer]

    def select(self, selection: Selection, onto: Grid) -> np.ndarray:
        """Return the union of the segments in `selection` as a boolean array on the grid `onto`.

        Args:
            selection: Label values or names, or `None` for all.
            onto: The output grid.

        Returns:
            A (k, j, i) array.
        """
        shape = self.box.size[::-1]
        arrays = np.frombuffer(zlib.decompress(self.packed), np.uint16).reshape(-1, *shape)
        selected = np.zeros(shape, bool)
        for array, segments in zip(arrays, self.layers, strict=True):
            for segment in segments:
                if is_selected(selection, segment):
                    selected |= array == segment.value
        if onto is self.box:
            return selected
        return sitk.GetArrayFromImage(resample(from_array(selected, self.box), onto, labels=True)).view(bool)


def get_common_grid(masks: Sequence[PackedMask]) -> Grid:
    """Crop or extend the grid of the first non-empty mask to the labels of all masks.

    Args:
        masks: At least one mask.

    Returns:
        The grid.

    Raises:
        InputError: It exceeds the size limit.
    """
    nonempty = [mask for mask in masks if mask.present] or masks[:1]
    base_grid = nonempty[0].grid
    edges = [m.box.to_points(list(product(*((-0.49, n - 0.51) for n in m.box.size)))) for m in nonempty]
    indices = np.round(base_grid.to_indices(np.concatenate(edges))).astype(int)
    box = [slice(int(low), int(high) + 1) for low, high in zip(indices.min(0), indices.max(0), strict=True)]
    grid = base_grid.crop(box[::-1])
    check_size(grid.size, "The bounding box of the masks")
    return grid


def get_slice_axis(grid: Grid) -> int:
    """Return the array axis with the coarsest spacing. Among similar ones, the most axial.

    Args:
        grid: The grid.

    Returns:
        An axis index in (k, j, i) array order.
    """
    spacing = grid.spacing
    is_coarse = spacing > 0.9 * spacing.max()
    return 2 - int(np.argmax(np.where(is_coarse, np.abs(grid.direction[2]), -1)))


@dataclass
class MaskSet:
    """The masks of one role, such as "reference", by case, and the error of each unreadable case."""

    role: str
    masks: dict[str, PackedMask] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    declared_labels: Mapping[str, Selection] = field(default_factory=dict)
    """The structures that the data set's own description declares."""
    patients: dict[str, str] = field(default_factory=dict)
    """For each case, the name of its patient's first case."""

    @property
    def segments(self) -> list[Segment]:
        """The segments of all masks, with repetitions."""
        return [segment for mask in self.masks.values() for segment in mask.segments]

    def read(self, cases: Sequence[Case], warnings: list[TaskWarning], progress: Progress) -> "MaskSet":
        """Read the masks of cases in parallel, and record the failures in `errors`.

        Args:
            cases: The cases.
            warnings: Receives the warnings.
            progress: Receives progress updates.

        Returns:
            This set.
        """

        def read_case(case: Case) -> tuple[PackedMask | str, list[TaskWarning]]:
            read_warnings: list[TaskWarning] = []
            if case.mask is None or MASK in case.ambiguous:
                return case.ambiguous.get(MASK, f"there is no {self.role}"), read_warnings
            try:
                return PackedMask.read(
                    case.mask, f"The {self.role} of {case.name}", read_warnings
                ), read_warnings
            except (InputError, OSError) as error:
                return describe_error(error).rstrip("."), read_warnings

        self.patients |= get_first_cases(cases)
        for index, (outcome, read_warnings) in enumerate(map_in_threads(read_case, cases)):
            progress(index / len(cases), f"Reading each {self.role}")
            warnings += read_warnings
            if isinstance(outcome, PackedMask):
                self.masks[cases[index].name] = outcome
            else:
                self.errors[cases[index].name] = outcome
        return self
