"""Simulate early post-operative MRI from labeled pre-operative glioma exams, for validation only.

    python Testing/benchmarks/resection_simulator.py DATA OUTPUT

DATA contains `glioma/` and `glioma-ucsf/`: one directory per patient with skull-stripped, axial, 1 mm
images and BraTS 2021 labels. OUTPUT gets one directory per case, with BraTS 2024 labels, and `cases.csv`.

This module shares no code or parameters with the simulator used in training. Do not train on its output.
Not simulated: infarcts, extra-axial collections, midline shift and misregistration between sequences.
"""

import argparse
import csv
import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

NONENHANCING, EDEMA, ENHANCING, CAVITY = 1, 2, 3, 4
RESIDUAL_KINDS = ("sector", "nodule", "shell", "two_foci")
MIN_PREOP_ENHANCING_ML = 4.0
CASES_PER_PATIENT = 4
STORED_BRAIN_MEDIAN = 250

Images = dict[str, np.ndarray]


@dataclass(frozen=True)
class ResectionPlan:
    """Parameters of one case. `kind` is "complete" or one of `RESIDUAL_KINDS`."""

    kind: str
    target_ml: float = 0.0
    clot: bool = False
    air: bool = False
    reactive_rim: bool = False
    collapsed: bool = False
    tract: bool = False
    thick_slices: tuple[str, ...] = ()


def sample_plan(rng: np.random.Generator, preop_enhancing_ml: float) -> ResectionPlan:
    """Draw a plan whose residual is log-uniform from 0.2 mL to 8 mL or 40% of `preop_enhancing_ml`."""
    kind = "complete" if rng.random() < 0.4 else str(rng.choice(RESIDUAL_KINDS))
    volume_ml = float(np.exp(rng.uniform(np.log(0.2), np.log(min(8, 0.4 * preop_enhancing_ml)))))
    return ResectionPlan(
        kind,
        target_ml=0.0 if kind == "complete" else volume_ml,
        clot=rng.random() < 0.65,
        air=rng.random() < 0.5,
        reactive_rim=rng.random() < 0.35,
        collapsed=rng.random() < 0.5,
        tract=rng.random() < 0.6,
        thick_slices=tuple(name for name, p in (("t1", 0.25), ("flair", 0.35)) if rng.random() < p),
    )


def smooth_array(array: np.ndarray, sigma: float) -> np.ndarray:
    """Return `array` as float32 after a Gaussian filter of `sigma` voxels."""
    return ndimage.gaussian_filter(array.astype(np.float32), sigma, truncate=2.5)


def compute_distance(mask: np.ndarray) -> np.ndarray:
    """Return the distance in voxels to the nearest voxel of `mask`."""
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    return sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(image, squaredDistance=False)).clip(0)


def sample_field(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Draw a smooth random field of unit variance whose features measure about `scale` voxels."""
    field = rng.standard_normal([int(size / scale) + 2 for size in shape], dtype=np.float32)
    for size in shape:
        offsets = np.arange(len(field))[:, None] - np.arange(size) / scale - rng.random()
        weights = np.exp(-(offsets**2))
        field = np.tensordot(field, (weights / np.linalg.norm(weights, axis=0)).astype(np.float32), (0, 0))
    return field


def get_bounds(mask: np.ndarray, margin: int) -> tuple[slice, ...]:
    """Return the bounding box of `mask`, enlarged by `margin` voxels."""
    bounds = ndimage.find_objects(mask.astype(np.uint8))[0]
    return tuple(slice(max(axis.start - margin, 0), axis.stop + margin) for axis in bounds)


def collapse_tumor(
    images: Images, labels: np.ndarray, surface_depth: np.ndarray, rng: np.random.Generator
) -> tuple[Images, np.ndarray]:
    """Contract the core anisotropically. The displacement is 0 at the brain surface and 20 mm away."""
    core = np.isin(labels, (NONENHANCING, ENHANCING))
    weight = (1 - compute_distance(core) / 20).clip(0) * (surface_depth / 14).clip(0, 1)
    grid = np.indices(labels.shape, dtype=np.float32)
    for axis, center in zip(grid, np.argwhere(core).mean(axis=0), strict=True):
        axis += 8 * np.tanh((axis - center) * rng.uniform(0.1, 0.5) / 8) * weight
    warped = {name: ndimage.map_coordinates(x, grid, order=1, mode="nearest") for name, x in images.items()}
    return warped, ndimage.map_coordinates(labels, grid, order=0, mode="nearest")


def select_residual(
    labels: np.ndarray, core: np.ndarray, depth: np.ndarray, plan: ResectionPlan, rng: np.random.Generator
) -> np.ndarray:
    """Select `plan.target_ml` of enhancing voxels at the outer wall of `core`, preferring large `depth`."""
    residual = np.zeros_like(core)
    if plan.kind == "complete":
        return residual
    mask = core & (labels == ENHANCING)
    points, wall_depth = np.argwhere(mask), compute_distance(~core)[mask]
    # Concave parts of the wall are excluded: a residual there would be surrounded by the cavity.
    concavity, wall = smooth_array(core, 5)[mask], wall_depth < 2
    wall &= concavity <= np.quantile(concavity[wall], 0.6)
    wall &= depth[mask] >= np.quantile(depth[mask][wall], 0.5)
    if plan.kind == "nodule":
        thickness = smooth_array(mask, 2)[mask]
        wall &= thickness >= np.quantile(thickness[wall], 0.7)
    distance = np.linalg.norm(points - rng.choice(points[wall]), axis=1)
    if plan.kind == "two_foci":
        remote = wall & (distance >= np.quantile(distance[wall], 0.7))
        second_distance = np.linalg.norm(points - rng.choice(points[remote]), axis=1)
        distance = np.minimum(distance, second_distance * rng.uniform(1, 1.4))
    free_depth, depth_penalty = {"shell": (2.0, 25.0), "sector": (3.0, 4.0)}.get(plan.kind, (0.0, 0.0))
    cost = distance * (1 + 0.12 * sample_field(rng, core.shape, 5)[mask])
    cost += depth_penalty * (wall_depth - free_depth).clip(0)
    residual[tuple(points[np.argsort(cost, kind="stable")[: round(plan.target_ml * 1000)]].T)] = True
    return residual


def create_tract(core: np.ndarray, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a funnel from the center of `core` to the nearest brain surface superior or lateral to it."""
    center = np.argwhere(core).mean(axis=0)
    points = np.argwhere(depth == 0)
    points = points[points[:, 0] >= center[0]]
    path = np.zeros_like(core)
    if not len(points):
        return path
    entry = points[np.linalg.norm(points - center, axis=1).argmin()]
    path[tuple(np.linspace(center, entry, 200).round().astype(int).T)] = True
    radius = rng.uniform(3, 7) + 4 * np.exp(-depth / 10) + sample_field(rng, core.shape, 6)
    return compute_distance(path) < radius


def fill_cavity(images: Images, cavity: np.ndarray, plan: ResectionPlan, rng: np.random.Generator) -> None:
    """Paint fluid, blood, air and reactive enhancement into `images`, in place. Axis 1 points posterior."""
    shape = cavity.shape
    soft_mask = smooth_array(cavity, 0.7)
    wall_proximity = 1 - smooth_array(cavity, 2)
    texture, patches = sample_field(rng, shape, 2.5), sample_field(rng, shape, 7)
    posterior = np.broadcast_to(np.arange(shape[1], dtype=np.float32)[:, None], shape)
    # Protein and blood raise the T1 signal of the fluid and prevent its suppression on FLAIR.
    protein = rng.random()
    t1_fluid = 0.42 + 0.36 * protein
    fluid = {"t1": t1_fluid, "t1ce": t1_fluid, "flair": 0.45 + 1.3 * protein, "t2": rng.uniform(2.1, 3)}
    layers = []
    if plan.clot:
        # The clot is a mixture of a dependent layer, a lining of the wall and free fragments.
        score = rng.uniform(0, 0.25) * posterior + rng.uniform(0, 9) * wall_proximity + patches
        clot = (score - np.quantile(score[cavity], rng.uniform(0.55, 0.92)) + 0.3 * texture + 0.5).clip(0, 1)
        t1_clot = rng.uniform(1.2, 1.75)
        signal = {"t1": t1_clot, "t1ce": t1_clot, "flair": rng.uniform(0.8, 1.9), "t2": rng.uniform(0.6, 1.7)}
        layers.append((clot, {name: value * (1 + 0.09 * texture) for name, value in signal.items()}))
    if plan.air:
        level = np.quantile(posterior[cavity], rng.uniform(0.03, 0.22))
        air = np.maximum(level - posterior + 0.5 * patches, 2 * (sample_field(rng, shape, 4) - 2.4))
        layers.append((air.clip(0, 1), dict.fromkeys(fluid, 0.08)))
    if plan.reactive_rim:
        rim = smooth_array(ndimage.binary_dilation(cavity) & ~cavity, 0.6)
        images["t1ce"] += rng.uniform(0.3, 0.6) * rim * (0.6 + 0.5 * sample_field(rng, shape, 10)).clip(0, 1)
    # Surgical injury: a discontinuous margin of increased T2 signal.
    injury = (1 - wall_proximity) * (0.6 + 0.4 * patches).clip(0, 1)
    for name, image in images.items():
        if name in ("flair", "t2"):
            image += injury * 1.5 * (1.7 - image).clip(0)
        content = fluid[name] * (1 + 0.025 * texture - 0.03 * patches)
        for fraction, signal in layers:
            content += fraction * (signal[name] - content)
        content += 0.02 * sample_field(rng, shape, 1.2)
        image += soft_mask * (content - image)


def simulate_resection(
    images: Images, labels: np.ndarray, plan: ResectionPlan, rng: np.random.Generator
) -> tuple[Images, np.ndarray]:
    """Resect the tumor core.

    Args:
        images: float32 arrays by sequence name, with normal brain at 1 and background at 0. Voxels
            are 1 mm, and the axes point superior, posterior and left.
        labels: Pre-operative BraTS 2024 labels.
        plan: Parameters of the case.
        rng: Source of all randomness.

    Returns:
        The post-operative images, before `simulate_acquisition`, and their labels.
    """
    output, truth = {name: image.copy() for name, image in images.items()}, labels.copy()
    bounds = get_bounds(np.isin(labels, (NONENHANCING, ENHANCING)), 20)
    crops, labels = {name: image[bounds].copy() for name, image in images.items()}, labels[bounds].copy()
    brain = crops["t1ce"] > 0
    depth = np.minimum(compute_distance(~brain), 100) * brain
    if plan.collapsed:
        crops, labels = collapse_tumor(crops, labels, depth, rng)
    core = np.isin(labels, (NONENHANCING, ENHANCING))

    # Satellites below 0.3 mL are inpainted as edema: a cavity of that size is implausible.
    components = ndimage.label(core, np.ones((3, 3, 3)))[0]
    satellites = core & (np.bincount(components.ravel()) < 300)[components]
    core &= ~satellites
    if satellites.any():
        labels[satellites] = EDEMA
        satellites = ndimage.binary_dilation(satellites) & ~core
        valid = brain & ~satellites & ~core
        weight = smooth_array(valid, 2)[satellites].clip(1e-6)
        crops["t1ce"][satellites] = smooth_array(crops["t1ce"] * valid, 2)[satellites] / weight
    core = ndimage.binary_fill_holes(core | (smooth_array(core, 2) > 0.45)) & brain

    residual = select_residual(labels, core, depth, plan, rng)
    margin = (rng.uniform(2, 3.5) + sample_field(rng, core.shape, 12)).clip(2)
    core_distance = compute_distance(core & ~residual)
    cavity = core_distance <= margin
    if plan.tract:
        cavity |= create_tract(core, depth, rng)
    if residual.any():
        # Tissue behind the residual is preserved, so that the residual stays attached to the brain.
        cavity &= (compute_distance(residual) > np.minimum(2 * core_distance, 8)) & ~residual
    cavity = ((smooth_array(cavity, 1.2) > 0.5) | core) & ~residual & brain
    fill_cavity(crops, cavity, plan, rng)
    labels[labels == ENHANCING] = EDEMA
    labels[cavity], labels[residual] = CAVITY, ENHANCING
    truth[bounds] = labels * brain
    for name, crop in crops.items():
        output[name][bounds] = crop.clip(0.01) * (images[name][bounds] > 0)
    return output, truth


def simulate_acquisition(image: np.ndarray, thick_slices: bool, rng: np.random.Generator) -> np.ndarray:
    """Return `image` as int16 with a bias field, noise and, if `thick_slices`, axial slices of 3 to 5 mm."""
    brain = image > 0
    if thick_slices:
        thickness = int(rng.integers(3, 6))
        starts = np.arange(0, len(image), thickness)
        offsets = np.arange(len(image))[:, None] - starts - (thickness - 1) / 2
        weights = (1 - np.abs(offsets) / thickness).clip(0).astype(np.float32)
        total, count = (
            np.tensordot(weights, np.add.reduceat(array, starts, dtype=np.float32), 1)
            for array in (image, brain)
        )
        image = total / count.clip(1e-3)
    values = image[brain] * np.exp(rng.uniform(0.02, 0.09) * sample_field(rng, image.shape, 70)[brain])
    values += rng.uniform(0.008, 0.03) * rng.standard_normal(len(values), dtype=np.float32)
    output = np.zeros(image.shape, np.int16)
    output[brain] = (values * STORED_BRAIN_MEDIAN).round().clip(1, 32767)
    return output


def read_patient(directory: Path) -> tuple[Images, np.ndarray, sitk.Image] | None:
    """Return normalized images, labels and the reference grid, cropped to the brain; None if unusable."""
    paths = {x: directory / f"{directory.name}_{x}.nii.gz" for x in ("seg", "t1ce", "t1", "flair", "t2")}
    if not all(path.exists() for name, path in paths.items() if name != "t2"):
        return None
    reference = sitk.DICOMOrient(sitk.ReadImage(paths.pop("seg"), sitk.sitkUInt8), "LPS")
    labels = sitk.GetArrayFromImage(reference)
    labels[labels == 4] = ENHANCING
    if np.count_nonzero(labels == ENHANCING) < MIN_PREOP_ENHANCING_ML * 1000:
        return None
    images = {
        name: sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path, sitk.sitkFloat32), "LPS"))
        for name, path in paths.items()
        if path.exists()
    }
    bounds = get_bounds(images["t1ce"] > 0, 3)
    images = {name: x[bounds] / np.median(x[(x > 0) & (labels == 0)]) for name, x in images.items()}
    return images, labels[bounds], reference[bounds[::-1]]


def write_image(array: np.ndarray, reference: sitk.Image, path: Path) -> None:
    """Write `array` on the grid of `reference` to `path` (.nii.gz) at compression level 1."""
    image = sitk.GetImageFromArray(array.astype(np.int16))
    image.CopyInformation(reference)
    uncompressed_path = path.with_suffix("")
    sitk.WriteImage(image, uncompressed_path)
    uncompressed_path.write_bytes(gzip.compress(uncompressed_path.read_bytes(), 1, mtime=0))
    uncompressed_path.replace(path)


def main() -> None:
    """Write `CASES_PER_PATIENT` cases for each usable patient, and `cases.csv`."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rows = []
    for source in ("glioma", "glioma-ucsf"):
        for directory in sorted((arguments.data_directory / source).iterdir()):
            if (patient := read_patient(directory)) is None:
                continue
            images, labels, reference = patient
            preop_enhancing_ml = np.count_nonzero(labels == ENHANCING) / 1000
            for index in range(CASES_PER_PATIENT):
                case = f"{directory.name}_{index}"
                rng = np.random.default_rng([arguments.seed, zlib.crc32(case.encode())])
                plan = sample_plan(rng, preop_enhancing_ml)
                postop_images, truth = simulate_resection(images, labels, plan, rng)
                case_directory = arguments.output_directory / case
                case_directory.mkdir(parents=True, exist_ok=True)
                for name, image in postop_images.items():
                    acquired = simulate_acquisition(image, name in plan.thick_slices, rng)
                    write_image(acquired, reference, case_directory / f"{name}.nii.gz")
                write_image(truth, reference, case_directory / "truth.nii.gz")
                rows.append(
                    {
                        "case": case,
                        "patient": directory.name,
                        "source_directory": directory.resolve(),
                        "residual_ml": np.count_nonzero(truth == ENHANCING) / 1000,
                        "preop_enhancing_ml": preop_enhancing_ml,
                        "kind": plan.kind,
                        "clot": int(plan.clot),
                        "reactive_rim": int(plan.reactive_rim),
                        "thick_slices": "+".join(plan.thick_slices),
                    }
                )
            temporary_path = arguments.output_directory / "cases.csv.tmp"
            with temporary_path.open("w", newline="") as stream:
                writer = csv.DictWriter(stream, rows[0])
                writer.writeheader()
                writer.writerows(rows)
            temporary_path.replace(arguments.output_directory / "cases.csv")


if __name__ == "__main__":
    main()
