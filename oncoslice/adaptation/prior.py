"""The size and position of the source's structures, as a prior for those in the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from oncoslice.adaptation.cache import CachedScan
from oncoslice.adaptation.conspicuity import LATERAL_AXIS, AsymmetryMap

MAX_SCAN_COUNT = 40
MAX_LOCALIZED_RADIUS_MM, MAX_LOCALIZED_SPREAD_MM = 15.0, 15.0
"""A structure has a position prior if its radius, and its position's deviation per axis, are below these."""
MIN_POSITION_SIGMA_MM, MIN_LOG_VOLUME_SIGMA = 9.0, 0.7
SUPPORT_SIGMAS = 2.0
"""Positions within this Mahalanobis distance are plausible."""


@dataclass(frozen=True)
class StructurePrior:
    """The statistics of one structure in the source. The field names are stored keys.

    Attributes:
        median_ml: The median volume.
        log_volume_sigma: The standard deviation of the volume's logarithm.
        symmetry: The mean of `measure_symmetry`.
        conspicuity: The median of `AsymmetryMap.measure_conspicuity`.
        extent_mm: The median (z, y, x) field of view.
        center_mm: The mean offset from the scan's center, with left and right folded onto each other. It is
            None if the structure is large or its position varies.
        sigma_mm: The standard deviation of that offset.
    """

    median_ml: float
    log_volume_sigma: float
    symmetry: float
    conspicuity: float
    extent_mm: list[float]
    center_mm: list[float] | None
    sigma_mm: list[float]

    @property
    def radius_mm(self) -> float:
        """The radius of a sphere of the median volume."""
        return float((750 * self.median_ml / np.pi) ** (1 / 3))

    def compute_distances(
        self, indices: Iterable[np.ndarray], shape: Sequence[int], spacing: Sequence[float]
    ) -> np.ndarray:
        """Compute how far voxels are from the structure's usual position.

        Args:
            indices: The voxel indices along z, y and x, as arrays that broadcast.
            shape: The scan's shape. If its field of view differs from the source's, the prior is wider.
            spacing: The scan's spacing in mm.

        Returns:
            The Mahalanobis distances, which are 0 without a position prior.
        """
        offsets = _to_offsets(indices, shape, spacing)
        if self.center_mm is None:
            return np.zeros(np.broadcast(*offsets).shape, np.float32)
        sigmas = np.hypot(self.sigma_mm, (np.multiply(shape, spacing) - self.extent_mm) / 2)
        z, y, x = (
            np.square((offset - center) / sigma, dtype=np.float32)
            for offset, center, sigma in zip(offsets, self.center_mm, sigmas, strict=True)
        )
        return np.asarray(np.sqrt(z + y + x))

    def compute_likelihoods(self, components: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
        """Weigh connected components by their position and size.

        Args:
            components: The (z, y, x) component numbers, which are consecutive from 1.
            spacing: The spacing in mm.

        Returns:
            A value from 0 to 1 for each component.
        """
        counts, centroids = _measure_components(components)
        log_ratios = np.log(counts * np.prod(spacing) / 1000 / self.median_ml) / self.log_volume_sigma
        distances = self.compute_distances(centroids.T, components.shape, spacing)
        return np.asarray(np.exp(-(log_ratios**2 + distances**2) / 2))


def fit_priors(
    scans: Sequence[CachedScan], members: Sequence[Sequence[int]], spacing: Sequence[float]
) -> list[StructurePrior]:
    """Measure the structures of labeled scans.

    Args:
        scans: The source scans, of which at most `MAX_SCAN_COUNT` are read.
        members: For each structure, the indices of the structures that make it up.
        spacing: The spacing of `scans` in mm.

    Returns:
        The prior of each structure.
    """
    extents, voxel_ml = [], float(np.prod(spacing)) / 1000
    samples: list[list[tuple[float, float, float, np.ndarray]]] = [[] for _ in members]
    for scan in scans[:: (len(scans) - 1) // MAX_SCAN_COUNT + 1]:
        image, labels, body = scan.read()
        asymmetry = AsymmetryMap(image, body)
        extents.append(np.multiply(labels.shape, spacing))
        for rows, indices in zip(samples, members, strict=True):
            if (mask := np.isin(labels, np.add(indices, 1))).any():
                counts, centroids = _measure_components(ndimage.label(mask)[0])
                offsets = np.transpose(
                    _to_offsets(centroids[counts >= counts.max() / 5].T, labels.shape, spacing)
                )
                conspicuity = asymmetry.measure_conspicuity(mask)
                rows.append((counts.sum() * voxel_ml, measure_symmetry(mask), conspicuity, offsets))
    extent_mm, priors = np.median(extents, axis=0).tolist(), []
    for rows in samples:  # A structure that is smaller than a voxel has no rows.
        default_rows = [(voxel_ml, 1.0, 1.0, np.zeros((1, 3)))]
        volumes, symmetries, conspicuities, offset_groups = zip(*rows or default_rows, strict=True)
        offsets, median_ml = np.concatenate(offset_groups), float(np.median(volumes))
        is_localized = (
            bool(rows)
            and median_ml < np.pi / 750 * MAX_LOCALIZED_RADIUS_MM**3
            and offsets.std(axis=0).max() < MAX_LOCALIZED_SPREAD_MM
        )
        priors.append(
            StructurePrior(
                median_ml,
                max(float(np.log(volumes).std()), MIN_LOG_VOLUME_SIGMA),
                float(np.mean(symmetries)),
                float(np.median(conspicuities)),
                extent_mm,
                offsets.mean(axis=0).tolist() if is_localized else None,
                np.hypot(offsets.std(axis=0), MIN_POSITION_SIGMA_MM).tolist(),
            )
        )
    return priors


def compute_support(
    priors: Sequence[StructurePrior], shape: Sequence[int], spacing: Sequence[float]
) -> np.ndarray:
    """Find where any of the structures may be.

    Args:
        priors: The structures' priors.
        shape: The scan's shape.
        spacing: The scan's spacing in mm.

    Returns:
        A mask in `shape`.
    """
    indices = np.indices(shape, sparse=True)
    return np.any([p.compute_distances(indices, shape, spacing) < SUPPORT_SIGMAS for p in priors], axis=0)


def measure_symmetry(mask: np.ndarray) -> float:
    """Measure the overlap of a mask with its mirror image, which is high for normal anatomy.

    Args:
        mask: A (z, y, x) mask.

    Returns:
        The overlapping fraction, or 0 for an empty mask.
    """
    return int(np.count_nonzero(mask & np.flip(mask, LATERAL_AXIS))) / (int(np.count_nonzero(mask)) or 1)


def _measure_components(components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxel count and the centroid of each component."""
    indices = np.nonzero(components)
    counts = np.bincount(numbers := components[indices] - 1)
    return counts, np.stack([np.bincount(numbers, axis) / counts for axis in indices], axis=-1)


def _to_offsets(
    indices: Iterable[np.ndarray], shape: Sequence[int], spacing: Sequence[float]
) -> list[np.ndarray]:
    z, y, x = (
        (index - (size - 1) / 2) * step for index, size, step in zip(indices, shape, spacing, strict=True)
    )
    return [z, y, np.abs(x)]
