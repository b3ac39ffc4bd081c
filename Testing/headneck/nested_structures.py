"""A small PET/CT with nested box-shaped structures, whose measures are exact."""

import numpy as np

from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.seg_nrrd import to_segmentation, with_segments
from oncoslice.imaging.segment import Segment

GRID = Grid((30, 30, 20), np.diag([2.0, 2.0, 2.5, 1]))
"""A voxel has 0.01 mL."""
BLOCKS = {
    "BODY": np.s_[1:19, 2:28, 2:28],
    "PTV": np.s_[3:17, 4:20, 4:20],
    "GTV": np.s_[5:15, 6:16, 6:16],
    "GTV_PET50": np.s_[7:11, 8:13, 8:13],
    "Node": np.s_[5:15, 14:18, 6:16],
    "Parotid_L": np.s_[5:10, 21:26, 21:26],
}
EXPECTED_MTV_ML = {"GTV": 10, "GTV_PET50": 1, "Node": 4}
UNION_ML = 12


def create_scans():
    noise = np.random.default_rng(0).uniform(0, 1, GRID.size[::-1])
    suv, hounsfield = 0.1 * noise, noise - 1000
    suv[BLOCKS["BODY"]] += 1
    hounsfield[BLOCKS["BODY"]] = 20 + 40 * noise[BLOCKS["BODY"]]
    suv[BLOCKS["Node"]], suv[BLOCKS["GTV"]], suv[BLOCKS["GTV_PET50"]] = 3, 4, 10
    return {"pet": from_array(suv.astype("f4"), GRID), "ct": from_array(hounsfield.astype("f4"), GRID)}


def create_segmentation(names=tuple(BLOCKS)):
    layers = np.zeros((*GRID.size[::-1], len(names)), np.uint8)
    for index, name in enumerate(names):
        layers[..., index][BLOCKS[name]] = index + 1
    segments = [Segment.from_value(index + 1, name) for index, name in enumerate(names)]
    image = with_segments(from_array(layers, GRID), segments, range(len(names)))
    return to_segmentation(image, "mask", [], keep_overlaps=True)


def get_mtv_by_name(measurements, key="lesions"):
    return {item["name"]: item["mtv_ml"] for item in measurements[key]}
