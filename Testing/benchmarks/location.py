"""Compare the location of the annotators' masks with an ANTs registration of the atlas.

    PYTHONPATH=scripts python Testing/benchmarks/location.py DATA CACHE

`location_reference.py` fills CACHE. Each exam is also located mirrored, and tilted by 30 and 60 degrees.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from recipes.location.atlas import group_regions
from scipy import ndimage
from scipy.spatial.transform import Rotation

from oncoslice.glioma.columns import REGIONS
from oncoslice.glioma.lesions import VoxelSet
from oncoslice.glioma.location.measurements import measure_location
from oncoslice.glioma.location.regions import CLASSES
from oncoslice.glioma.location.registration import register_to_atlas
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.inference.brain_extraction import extract_brain
from oncoslice.inference.options import InferenceOptions

RIGHT_LABEL_COUNT = 51


def move_image(image, matrix):
    grid = Grid.from_image(image)
    return from_array(sitk.GetArrayViewFromImage(image), Grid(grid.size, matrix @ grid.affine))


def locate_by_reference(path, points, atlas_directory):
    """Return the share of `points` in each region and in the left hemisphere, in percent."""
    cerebra = sitk.Cast(sitk.ReadImage(path), sitk.sitkUInt8)
    indices = tuple(Grid.from_image(cerebra).to_indices(points).round().astype(int).T[::-1])
    classes = sitk.GetArrayFromImage(group_regions(cerebra, atlas_directory)[0])[indices]
    counts = Counter(CLASSES[index] if CLASSES[index] in REGIONS else "deep" for index in classes)
    labels = sitk.GetArrayFromImage(cerebra)
    filled = labels[tuple(ndimage.distance_transform_edt(labels == 0, None, False, True))]
    percents = {name: 100 * counts[name] / len(points) for name in REGIONS}
    return percents, 100 * (filled[indices] > RIGHT_LABEL_COUNT).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    totals, overlaps, seconds = Counter(), [], []
    for path in sorted(arguments.cache.glob("*.nii.gz")):
        directory = next(arguments.data.glob(f"glioma*/{path.name.removesuffix('.nii.gz')}"))
        scan = read_image(next(directory.glob("*_t1ce.nii.gz")), "T1ce", [])
        mask = read_mask(next(directory.glob("*_seg.nii.gz")), "Mask", [])
        brain = extract_brain(scan, "T1ce", InferenceOptions()).mask
        images = [resample(image, brain, labels=True) for image in (scan, mask.labels)]
        matrices = {"as it is": np.eye(4), "mirrored": np.diag([-1.0, 1, 1, 1])}
        for degrees in 30, 60:
            axis = rng.normal(size=3)
            rotation = Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True)
            matrices[f"{degrees} degrees"] = Grid.from_axes((), rotation.as_matrix(), np.zeros(3)).affine
        locations = {}
        for name, matrix in matrices.items():
            moved_scan, labels, moved_brain = (move_image(image, matrix) for image in (*images, brain))
            start_time = time.process_time()
            atlas = register_to_atlas(moved_scan, moved_brain)
            locations[name] = atlas and measure_location(VoxelSet.from_labels(labels), atlas)
            seconds.append(time.process_time() - start_time)
        own, voxels = locations["as it is"], VoxelSet.from_labels(images[1])
        site = voxels if own["compartment"].startswith("whole") else voxels.select(voxels.values != 2)
        percents, left_percent = locate_by_reference(path, site.points, arguments.data / "atlas")
        region = max(percents, key=percents.get)
        side = "bilateral" if 30 <= left_percent <= 70 else "left" if left_percent > 50 else "right"
        for name, location in locations.items():
            expected = {"left": "right", "right": "left"}.get(side, side) if name == "mirrored" else side
            totals[name, "side"] += bool(location) and location["side"] == expected
            totals[name, "main region"] += bool(location) and location["main_region"] == region
        overlaps.append(sum(min(percents[name], own["regions_percent"][name]) for name in REGIONS))
        results = [
            location and f"{location['side']} {location['main_region']}" for location in locations.values()
        ]
        print(
            f"{directory.name}: ANTs {side} ({left_percent:.0f}% left) {region} ({percents[region]:.0f}%);",
            results,
        )
    for (name, key), count in totals.items():
        print(f"{name}, {key}: {count} of {len(overlaps)}")
    print(f"Overlap of the shares: median {np.median(overlaps):.0f}%, minimum {min(overlaps):.0f}%")
    print(f"CPU time: median {np.median(seconds):.2f} s, maximum {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
