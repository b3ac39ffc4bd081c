"""Simulated resections for validation, on whole scans.

This shares no code and no settings with the simulator used in training: it works from exact distances,
takes its intensities from the patient, and creates residuals of a specified volume.
"""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.imaging.geometry import from_array, resample

Scans = dict[str, sitk.Image]


def simulate_postop_scans(
    scans: Scans, labels: sitk.Image, residual_ml: float, seed: int
) -> tuple[Scans, sitk.Image]:
    """Simulate a resection.

    Args:
        scans: Skull-stripped pre-operative scans at 1 mm, by sequence.
        labels: Their BraTS 2021 labels.
        residual_ml: The volume of enhancing tumor that remains.
        seed: The random seed.

    Returns:
        The post-operative scans, and the mask of the enhancing residual.
    """
    rng = np.random.default_rng(seed)
    arrays = {name: sitk.GetArrayFromImage(scan).astype(np.float32) for name, scan in scans.items()}
    label_array = sitk.GetArrayFromImage(labels)
    brain, enhancing, core = arrays["t1ce"] > 0, label_array == 4, (label_array == 4) | (label_array == 1)
    residual = _select_residual(enhancing, core, round(1000 * residual_ml), rng)
    cavity = _create_cavity(core, residual, brain, rng)
    normal = brain & (label_array == 0)
    _fill_cavity(arrays, cavity, normal, rng)

    wall = ndimage.binary_dilation(cavity) & brain & ~cavity & ~residual
    wall &= _sample_wave_field(brain.shape, 40, rng) > rng.uniform(-1.2, 0.6)
    tumor_excess = np.median(arrays["t1ce"][enhancing]) - np.median(arrays["t1ce"][normal])
    reactive_line = ndimage.gaussian_filter(wall.astype(np.float32), 0.5)
    arrays["t1ce"] += rng.uniform(0.25, 0.8) * max(tumor_excess, 0) * reactive_line * brain

    brain_shift = _create_brain_shift(labels, cavity, rng)
    postop_scans = {}
    for name, array in arrays.items():
        array = array * np.exp(0.1 * _sample_wave_field(brain.shape, 300, rng))
        array += 0.03 * np.median(array[normal]) * rng.standard_normal(array.shape, np.float32)
        postop_scans[name] = resample(from_array(np.maximum(array, 0.5) * brain, labels), labels, brain_shift)
    return postop_scans, resample(from_array(residual, labels), labels, brain_shift) > 0.5


def _select_residual(
    enhancing: np.ndarray, core: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the `count` enhancing voxels that are nearest to a random point on the tumor's surface."""
    surface = np.argwhere(enhancing & ~ndimage.binary_erosion(ndimage.binary_fill_holes(core)))
    voxels = np.argwhere(enhancing)
    distances = np.linalg.norm(voxels - surface[rng.integers(len(surface))], axis=1)
    residual = np.zeros_like(enhancing)
    residual[tuple(voxels[np.argsort(distances)[:count]].T)] = True
    return residual


def _create_cavity(
    core: np.ndarray, residual: np.ndarray, brain: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the core with a margin and a tract to the nearest surface, except behind the residual."""
    removed = core & ~residual
    center = np.argwhere(core).mean(axis=0)
    surface = np.argwhere(brain & ~ndimage.binary_erosion(brain))
    entry = surface[np.linalg.norm(surface - center, axis=1).argmin()]
    tract = np.zeros_like(core)
    tract[tuple(np.linspace(center, entry, 100).astype(int).T)] = True
    distance = ndimage.distance_transform_edt(~removed)
    cavity = distance <= rng.uniform(1, 4) + 0.8 * _sample_wave_field(core.shape, 25, rng)
    cavity |= ndimage.distance_transform_edt(~tract) <= rng.uniform(3, 8)
    if residual.any():
        cavity &= ndimage.distance_transform_edt(~residual) > np.minimum(distance + 1, 4)
    return np.asarray((cavity | removed) & brain)


def _fill_cavity(
    arrays: dict[str, np.ndarray], cavity: np.ndarray, normal: np.ndarray, rng: np.random.Generator
) -> None:
    """Fill `cavity` with turbid CSF, clots, a posterior layer of blood, and anterior air."""
    fluid = normal & (arrays["t2"] > np.percentile(arrays["t2"][normal], 97))
    posterior = np.arange(cavity.shape[1])[:, None]
    front, back = np.quantile(
        np.nonzero(cavity)[1], np.clip((rng.uniform(-0.1, 0.25), rng.uniform(0.7, 1.1)), 0, 1)
    )
    blood = (posterior > back) | (_sample_wave_field(cavity.shape, 22, rng) > rng.uniform(0.8, 2.2))
    tissue_fraction, blood_intensity = rng.uniform(0, 0.4), rng.uniform(1.2, 1.8)
    clot = {
        "t1ce": blood_intensity,
        "t1": blood_intensity,
        "flair": rng.uniform(1.0, 1.7),
        "t2": rng.uniform(0.6, 1.3),
    }
    texture = 1 + 0.06 * _sample_wave_field(cavity.shape, 9, rng)
    weight = ndimage.gaussian_filter(cavity.astype(np.float32), 0.5)
    for name, array in arrays.items():
        tissue = np.median(array[normal])
        contents = np.where(
            blood,
            clot[name] * tissue,
            (1 - tissue_fraction) * np.median(array[fluid]) + tissue_fraction * tissue,
        )
        contents = np.where(posterior < front, 0.04 * tissue, contents * texture).astype(np.float32)
        array += weight * (ndimage.gaussian_filter(contents, 0.6) - array)


def _create_brain_shift(
    reference: sitk.Image, cavity: np.ndarray, rng: np.random.Generator
) -> sitk.Transform:
    """Return a displacement of up to 6 mm around the cavity."""
    axes = np.ogrid[tuple(slice(n) for n in cavity.shape)]
    squared = sum(
        (axis - center) ** 2 for axis, center in zip(axes, np.argwhere(cavity).mean(axis=0), strict=True)
    )
    shift = np.array([rng.uniform(-3, 3), rng.uniform(-5, -1), rng.uniform(-2, 2)])
    weight = np.exp(-squared / 45**2)
    return sitk.DisplacementFieldTransform(from_array(np.multiply.outer(weight, shift), reference))


def _sample_wave_field(shape: tuple[int, ...], length: float, rng: np.random.Generator) -> np.ndarray:
    """Return a sum of random plane waves, with unit variance."""
    axes = [axis.astype(np.float32) for axis in np.ogrid[tuple(slice(n) for n in shape)]]
    total = np.zeros(shape, np.float32)
    for _ in range(6):
        z, y, x = (rng.normal(size=3) * 3.6 / length).tolist()
        total += np.sin(z * axes[0] + y * axes[1] + rng.uniform(0, 6.3) + x * axes[2])
    return total / 3**0.5
