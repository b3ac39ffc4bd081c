"""Recognizing the normal uptake of the brain, heart, liver and bladder, by location and pattern.

Locations are relative to the skull, the lungs, the hips and the body outline on the CT. An organ whose
landmarks are outside the scan is never reported, and neither is one by an outline's size alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.headneck.aorta import locate_aorta
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box, get_foreground_points, resample

SPACING_MM = 6.0
VOXEL_ML = SPACING_MM**3 / 1000
AIR_HU, FAT_HU, URINE_HU, BONE_HU = -400, -40, 25, 180
"""The upper limits of air or lung, of fat and of urine, and the lower limit of bone."""
FOCAL_RATIO = 1.4
"""An outline whose median SUV exceeds its organ's by this factor is a lesion in that organ."""
NOISE_RATIO = 1.2
"""In the liver, it must also exceed it by this factor after smoothing, which a few noisy voxels do not."""
MAX_LIVER_SUV = 5.0
MIN_LIVER_DEPTH_MM = 24.0
"""The minimum distance from the center of the reference sphere to the liver's surface."""
AORTA_HEIGHTS_MM = (40, 60, 80, 100)
"""The levels above the diaphragm's dome at which the descending aorta is searched."""


@dataclass(frozen=True)
class _Thorax:
    """Landmarks in LPS millimeters."""

    minimum: np.ndarray
    maximum: np.ndarray
    """The corners of the lungs' bounding box."""
    dome: float
    """The S coordinate of the diaphragm under the right lung."""

    def normalize(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return right to left as -1 to 1, front to back as 0 to 1, and millimeters above the dome."""
        fractions = (points - self.minimum) / (self.maximum - self.minimum)
        return 2 * fractions[..., 0] - 1, fractions[..., 1], points[..., 2] - self.dome


class OrganDetector:
    """Classifies outlines and locates organs on one PET/CT. Its landmarks are computed when first needed."""

    def __init__(self, pet: sitk.Image, ct: sitk.Image) -> None:
        self._pet, self._ct = pet, ct
        self._grid = Grid.from_points(Grid.from_image(ct).get_corners(), [SPACING_MM] * 3)

    def find_organ(self, mask: sitk.Image) -> str | None:
        """Find the organ whose normal uptake makes up most of a mask.

        Args:
            mask: Non-empty mask of a candidate lesion.

        Returns:
            "brain", "heart", "liver" or "bladder", or `None` if there is no such organ.
        """
        points = get_foreground_points(mask)
        volume_ml = len(points) * np.prod(mask.GetSpacing()) / 1000
        points = points[:: len(points) // 5000 + 1]
        suv = _sample_nearest(self._pet, points, 0)
        if self._is_brain(points, suv):
            return "brain"
        if volume_ml >= 20 and self._is_heart(points):
            return "heart"
        if self._is_liver(points, suv):
            return "liver"
        return "bladder" if volume_ml >= 8 and self._is_bladder(points, suv) else None

    def locate_liver(self) -> np.ndarray | None:
        """Return the LPS point deep in the right lobe with the most uniform uptake, if the scan shows it."""
        if self._liver is None or (thorax := self._thorax) is None:
            return None
        liver, _ = self._liver
        box = get_bounding_box(liver, margin=1) or ()
        suv = sitk.GetArrayViewFromImage(self._smoothed_pet)[box].astype(float)
        is_tissue = liver[box] & (self._hounsfield[box] > FAT_HU) & (suv > 0)
        depth = ndimage.distance_transform_edt(np.pad(is_tissue, 1), SPACING_MM)[1:-1, 1:-1, 1:-1]
        indices = np.argwhere(depth >= max(MIN_LIVER_DEPTH_MM, 0.75 * depth.max()))
        points = self._grid.crop(box).to_points(indices[:, ::-1])
        if not (is_right := thorax.normalize(points)[0] < -0.2).any():
            return None
        variance = ndimage.uniform_filter(suv**2, 7) - ndimage.uniform_filter(suv, 7) ** 2
        return np.asarray(points[is_right][variance[tuple(indices[is_right].T)].argmin()])

    def locate_blood_pool(self) -> np.ndarray | None:
        """Return an LPS point on the axis of the descending thoracic aorta, if the scan shows it."""
        if (thorax := self._thorax) is None:
            return None
        left, posterior, _ = (thorax.minimum + thorax.maximum) / 2
        centers = [np.array((left, posterior, thorax.dome + height)) for height in AORTA_HEIGHTS_MM]
        half_depth = (thorax.maximum[1] - thorax.minimum[1]) / 2
        matches = list(filter(None, (locate_aorta(self._ct, center, half_depth) for center in centers)))
        # A match counts only if the vessel continues at another level.
        confirmed = [
            (point, score)
            for point, score in matches
            if sum(np.linalg.norm((point - other)[:2]) < 10 for other, _ in matches) > 1
        ]
        return max(confirmed, key=lambda match: match[1])[0] if confirmed else None

    def _is_brain(self, points: np.ndarray, suv: np.ndarray) -> bool:
        """Test for a wide cavity, enclosed by bone, whose uptake is similar to that at `points`."""
        directions = np.random.default_rng(0).standard_normal((300, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        radii = np.arange(0, 190, 1.5)
        rays = points.mean(axis=0) + directions[:, None] * radii[:, None]
        hounsfield = _sample_nearest(self._ct, rays, -1000)
        end_indices = ((hounsfield > BONE_HU) | (hounsfield < FAT_HU)).argmax(axis=1)
        ray_indices = np.arange(len(rays))
        end_points = rays[ray_indices, end_indices]
        limits = Grid.from_image(self._ct).get_corners()[:, 2]
        is_imaged = (end_points[:, 2] > limits.min()) & (end_points[:, 2] < limits.max())
        is_bone = (hounsfield[ray_indices, end_indices] > BONE_HU)[is_imaged]
        if not is_imaged.any() or is_bone.mean() < 0.8 or np.ptp(end_points[:, :2], axis=0).min() < 85:
            return False
        inside = np.arange(len(radii)) < end_indices[:, None]
        weights = np.broadcast_to(radii**2, inside.shape)[inside]
        cavity_suv = _sample_nearest(self._pet, rays[inside], 0)
        median, gray_matter = np.quantile(cavity_suv, (0.5, 0.85), weights=weights, method="inverted_cdf")
        return bool(median >= 2 and np.median(suv) <= FOCAL_RATIO * gray_matter)

    def _is_liver(self, points: np.ndarray, suv: np.ndarray) -> bool:
        """Test for the uniform uptake under the right lung, without a focal increase at `points`."""
        if np.median(suv) > FOCAL_RATIO * MAX_LIVER_SUV or self._liver is None:
            return False
        liver, liver_suv = self._liver
        is_noise = np.median(_sample_nearest(self._smoothed_pet, points, 0)) <= NOISE_RATIO * liver_suv
        is_focal = np.median(suv) > FOCAL_RATIO * liver_suv and not is_noise
        return bool(self._sample_mask(liver, points).mean() > 0.4 and not is_focal)

    def _is_heart(self, points: np.ndarray) -> bool:
        """Test for a ventricle's width, in the lower left anterior mediastinum, not surrounded by lung."""
        if np.ptp(points, axis=0)[:2].min() < 45 or (thorax := self._thorax) is None:
            return False
        lateral, depth, height = thorax.normalize(points)
        is_near = (np.abs(lateral - 0.25) < 0.65) & (np.abs(depth - 0.25) < 0.45) & (np.abs(height - 20) < 80)
        if is_near.mean() < 0.6 or np.median(lateral) < 0.05 or not -30 < np.median(height) < 75:
            return False
        center = points.mean(axis=0)
        midline = np.linspace(center, ((thorax.minimum[0] + thorax.maximum[0]) / 2, *center[1:]), 20)
        offsets = points - center
        directions = offsets / np.linalg.norm(offsets + 1e-6, axis=1)[:, None]
        shell = center + 0.6 * np.ptp(points, axis=0) * directions
        return bool(
            np.median(depth) > 0.05
            and not self._sample_mask(self._lungs, midline).any()
            and self._sample_mask(self._lungs, shell).mean() < 0.55
        )

    def _is_bladder(self, points: np.ndarray, suv: np.ndarray) -> bool:
        """Test for fluid with high uptake on the pelvic midline, anterior to the rectum and the sacrum."""
        hot_points = points[suv >= np.median(suv)]
        if (
            np.median(suv) < 3
            or not FAT_HU < np.median(_sample_nearest(self._ct, hot_points, -1000)) < URINE_HU
        ):
            return False
        center = hot_points.mean(axis=0)
        max_indices = np.subtract(self._grid.size, 1)
        column, row, index = np.rint(self._grid.to_indices(center)).astype(int).clip(0, max_indices)
        for body in self._body[index : index + 20 : 4]:  # The 10 cm above must be as wide as a trunk.
            sections, _ = ndimage.label(ndimage.binary_opening(body, iterations=2))
            rows, columns = np.nonzero(sections == sections[row, column])
            if not sections[row, column] or np.ptp(columns) * SPACING_MM < 175:
                return False
            if abs(column - columns.mean()) * SPACING_MM > 30 or (row - rows.mean()) * SPACING_MM > 30:
                return False
        if self._thorax is not None:
            return bool(200 < self._thorax.dome - center[2] < 480)
        if self._lungs.any():
            return False
        slab = self._hounsfield[max(index - 4, 0) : index + 5, max(row - 8, 0) : row + 9]
        bone_offsets = (np.nonzero(slab > BONE_HU)[2] - column) * SPACING_MM
        return all((np.abs(bone_offsets - sign * 90) < 45).sum() * VOXEL_ML > 15 for sign in (-1, 1))

    @cached_property
    def _hounsfield(self) -> np.ndarray:
        return sitk.GetArrayFromImage(resample(self._ct, self._grid, fill=-1000))

    @cached_property
    def _smoothed_pet(self) -> sitk.Image:
        suv = sitk.GetArrayFromImage(resample(self._pet, self._grid))
        return from_array(ndimage.gaussian_filter(suv, 0.8), self._grid)

    @cached_property
    def _body(self) -> np.ndarray:
        """Tissue, and the gas that it encloses in each axial slice."""
        in_plane = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]
        gas, _ = ndimage.label(np.pad(self._hounsfield < AIR_HU, 1, constant_values=True), in_plane)
        return np.asarray((gas != gas[:, :1, :1])[1:-1, 1:-1, 1:-1])

    @cached_property
    def _lungs(self) -> np.ndarray:
        is_lung = self._body & (self._hounsfield < AIR_HU) & (self._hounsfield > -980)
        components, sizes = label_components(ndimage.binary_erosion(is_lung), fully_connected=False)
        cores = (sizes * VOXEL_ML > 100)[components]
        return np.asarray(ndimage.binary_dilation(cores, iterations=2, mask=is_lung))

    @cached_property
    def _thorax(self) -> _Thorax | None:
        """`None` unless the scan contains both lungs, at least in part, and the base of the right one."""
        points = self._grid.to_points(np.argwhere(self._lungs)[:, ::-1])
        if not len(points) or np.ptp(points[:, 0]) < 160:
            return None
        minimum, maximum = points.min(axis=0), points.max(axis=0)
        right = self._lungs[..., : round(self._grid.to_indices((minimum + maximum) / 2)[0])]
        thickness = right.sum(axis=0)
        base_index = np.percentile(right.argmax(axis=0)[thickness > thickness.max() / 2], 75)
        if base_index == 0:
            return None
        return _Thorax(minimum, maximum, float(self._grid.to_points((0, 0, base_index))[2]))

    @cached_property
    def _liver(self) -> tuple[np.ndarray, float] | None:
        """The mask of liver-like uptake, and the liver's median SUV."""
        if (thorax := self._thorax) is None:
            return None
        suv = sitk.GetArrayViewFromImage(self._smoothed_pet)
        indices = np.argwhere((self._hounsfield > FAT_HU) & (self._hounsfield < BONE_HU) & (suv > 1))
        lateral, depth, height = thorax.normalize(self._grid.to_points(indices[:, ::-1]))
        in_lobe = (np.abs(lateral + 0.5) < 0.3) & (np.abs(depth - 0.5) < 0.3) & (np.abs(height + 60) < 40)
        lobe = tuple(indices[in_lobe].T)
        if in_lobe.sum() * VOXEL_ML < 100 or (liver_suv := float(np.median(suv[lobe]))) > MAX_LIVER_SUV:
            return None
        similar = np.zeros(suv.shape, bool)
        below_heart = (height > -230) & (height < np.where(lateral < -0.2, 30, -20))
        similar[tuple(indices[below_heart].T)] = True
        similar &= (suv > 0.7 * liver_suv) & (suv < 1.5 * liver_suv)
        components, _ = label_components(ndimage.binary_erosion(similar, iterations=2), fully_connected=False)
        if not (labels := components[lobe]).any():
            return None
        core = components == np.bincount(labels[labels > 0]).argmax()
        return ndimage.binary_dilation(core, iterations=4), liver_suv

    def _sample_mask(self, array: np.ndarray, points: np.ndarray) -> np.ndarray:
        indices = self._grid.to_indices(points).T[::-1]
        return np.asarray(ndimage.map_coordinates(array.view(np.uint8), indices, order=0) > 0)


def _sample_nearest(image: sitk.Image, points: np.ndarray, fill: float) -> np.ndarray:
    """Return the value of the voxel nearest to each point, and `fill` outside the image."""
    indices = np.moveaxis(Grid.from_image(image).to_indices(points), -1, 0)[::-1]
    voxels = sitk.GetArrayViewFromImage(image)
    return np.asarray(ndimage.map_coordinates(voxels, indices, np.float32, 0, "grid-constant", fill))
