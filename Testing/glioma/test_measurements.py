import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.glioma.masks import convert_mask_labels
from oncoslice.glioma.measurements import measure_segmentation, remeasure_segmentation
from oncoslice.glioma.resection import classify_resection, compute_extent_of_resection
from oncoslice.glioma.study import StudyRecord
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation

ALL_SEGMENTS = tuple(COMPARTMENTS.values())
INPUTS = ["t1ce", "t1", "flair"]


def create_labels(**counts):
    """Return a 1 mm label map with `counts` voxels of each value, as in `create_labels(v3=175)`."""
    values = np.concatenate([np.full(n, int(key[1:])) for key, n in counts.items()] or [[]])
    return sitk.GetImageFromArray(
        np.pad(values, (0, 27000 - len(values))).astype(np.uint8).reshape(30, 30, 30)
    )


def create_study(stage="postop", inputs=INPUTS, **fields):
    return StudyRecord(stage, "model", inputs, inputs, cavity_detected=True, **fields)


@pytest.mark.parametrize(
    ("enhancing", "core", "flair", "extent", "expected"),
    [
        (0, 0, 5, None, "1"),
        (0.175, 2, 3, 99, "1"),
        (0, 5.1, 0, None, "2A"),
        (0, 2, 3.1, None, "1 or 2A"),
        (0, None, None, None, "1 or 2A"),
        (0.176, 0, 0, None, "2B"),
        (1, 0, 0, 90, "2B"),
        (1.01, 0, 0, 90, "3A"),
        (5, 0, 0, 90, "3A"),
        (5.01, 0, 0, 1, "3B"),
        (30, 0, 0, 0, "4"),
    ],
)
def test_rano_classes(enhancing, core, flair, extent, expected):
    assert classify_resection(enhancing, core, flair, extent) == expected


def test_extent_of_resection_requires_preop_tumor():
    assert compute_extent_of_resection(40, 2) == 95
    assert compute_extent_of_resection(None, 2) is None and compute_extent_of_resection(0, 0) is None


@pytest.mark.parametrize(
    ("voxels", "residual", "borderline"),
    [(0, False, False), (175, False, True), (176, True, True), (900, True, False)],
)
def test_residual_tumor_threshold_is_175_microliters(voxels, residual, borderline):
    result = measure_segmentation(Segmentation(create_labels(v3=voxels), ALL_SEGMENTS), create_study())
    assert (result.measurements["residual_tumor"], result.measurements["borderline"]) == (
        residual,
        borderline,
    )
    assert result.measurements["volumes_ml"]["enhancing"] == voxels / 1000
    assert any("borderline" in warning for warning in result.warnings) == borderline


def test_unmeasured_values_are_null():
    measured = measure_segmentation(
        Segmentation(create_labels(v3=500), (COMPARTMENTS["enhancing"],)), create_study()
    ).measurements
    assert [key for key, value in measured["volumes_ml"].items() if value is not None] == ["enhancing"]
    assert measured["extent_of_resection_percent"] is None
    preop = measure_segmentation(
        Segmentation(create_labels(v1=100, v2=200, v3=500), ALL_SEGMENTS[:3]), create_study("preop")
    ).measurements
    assert preop["residual_tumor"] is None and preop["rano_class"] is None
    assert (preop["volumes_ml"]["tumor_core"], preop["volumes_ml"]["whole_tumor"]) == (0.6, 0.8)


def test_missing_t1_warns_and_missing_flair_leaves_class_ambiguous():
    result = measure_segmentation(Segmentation(create_labels(), ALL_SEGMENTS), create_study(inputs=["t1ce"]))
    assert result.measurements["rano_class"] == "1 or 2A" and result.measurements["configuration"] == "A"
    assert any("blood" in warning for warning in result.warnings)
    assert (
        measure_segmentation(Segmentation(create_labels(), ALL_SEGMENTS), create_study()).measurements[
            "rano_class"
        ]
        == "1"
    )


def test_components_have_volume_laterality_and_ras_centroid():
    array = np.zeros((30, 30, 60), np.uint8)
    array[2:5, 2:5, 2:5] = array[10:15, 10:15, 50:55] = 3
    result = measure_segmentation(
        Segmentation(sitk.GetImageFromArray(array), ALL_SEGMENTS), create_study(midline_r_mm=-30)
    )
    assert result.tables["residual_pieces"].rows == [
        (1, 0.125, "left", -52, -12, 12, None),
        (2, 0.027, "right", -3, -3, 3, None),
    ]


def test_remeasure_matches_segments_by_name():
    first = measure_segmentation(
        Segmentation(create_labels(v3=2000), ALL_SEGMENTS), create_study(preop_volume_ml=20.0)
    )
    names = (Segment.from_value(1, "Enhancing tumor"), Segment.from_value(3, "My notes"))
    edited = remeasure_segmentation(
        Segmentation(create_labels(v1=500, v3=70), names), json.loads(json.dumps(first.measurements))
    )
    assert edited.measurements["extent_of_resection_percent"] == 97.5
    assert edited.measurements["study"]["source"] == "edited"
    assert any("'My notes' is not counted" in warning for warning in edited.warnings)


def test_remeasure_does_not_count_only_segment_as_tumor():
    first = measure_segmentation(Segmentation(create_labels(v3=2000), ALL_SEGMENTS), create_study())
    edited = remeasure_segmentation(
        Segmentation(create_labels(v4=900), (COMPARTMENTS["cavity"],)), first.measurements
    )
    assert edited.measurements["residual_tumor"] is None


@pytest.mark.parametrize(
    ("counts", "stage", "enhancing"),
    [
        ({"v255": 300}, "postop", 0.3),
        ({"v4": 300}, "preop", 0.3),
        ({"v1": 9, "v3": 300, "v4": 7}, "postop", 0.3),
        ({"v1": 9, "v2": 9, "v4": 300}, "preop", 0.3),
        ({}, "postop", 0),
    ],
)
def test_unambiguous_unnamed_masks_are_accepted(counts, stage, enhancing):
    mask = convert_mask_labels(read_mask(create_labels(**counts), "mask", []), stage, "mask", [])
    assert mask.compute_volumes_ml()[3] == pytest.approx(enhancing)


@pytest.mark.parametrize("counts", [{"v1": 9, "v2": 9, "v4": 9}, {"v1": 9, "v2": 9}, {"v3": 9, "v9": 9}])
def test_ambiguous_masks_are_rejected(counts):
    with pytest.raises(InputError, match="which is enhancing"):
        convert_mask_labels(read_mask(create_labels(**counts), "mask", []), "postop", "mask", [])


def test_measurements_do_not_import_torch():
    program = "import sys; from oncoslice.glioma import measurements, synthetic; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
