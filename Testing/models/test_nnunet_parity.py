"""OncoSlice's labels compared with nnU-Net's own predictor, with the same random weights."""

import numpy as np
import pytest
import SimpleITK as sitk
from models.foreign_models import BRATS_REGIONS, create_phantom, predict_with_nnunet, save_scans, write_nnunet

from oncoslice.inference import sliding_window
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.request import SegmentRequest

THICK = {"strides": [[1, 1, 1], [1, 2, 2], [2, 2, 2]], "kernels": [[1, 3, 3], [3, 3, 3], [3, 3, 3]]}
CT = {"channels": ("CT",), "scheme": "CTNormalization", "masked": False}
THICK_SCANS = {"shape": (16, 44, 40), "spacing": (5, 0.7, 0.7)}
TORCH = ("resample_torch_fornnunet", {"force_separate_z": False, "memefficient_seg_resampling": False})
NO_SEPARATE_Z = ("resample_data_or_seg_to_shape", {"force_separate_z": False})
CASES = {  # The model's settings, then the scans'.
    "plain": ({}, {}),
    "wide": ({"widths": (32, 64, 128), "patch": (24, 32, 32)}, {}),
    "residual": ({"blocks": (1, 2, 2), "widths": (16, 32, 32)}, {}),
    "old plans": ({"old_plans": True, **CT}, {"ct": True}),
    "regions": ({"labels": BRATS_REGIONS, "masked": False}, {"spacing": (1.3, 0.8, 0.9)}),
    "thick slices": (THICK | {"spacing": (3.5, 0.9, 0.9)}, THICK_SCANS),
    "thick model": (THICK | {"spacing": (4.0, 1.0, 1.0)}, {"spacing": (2.0, 0.8, 0.8)}),
    "transposed": ({"transpose": (2, 0, 1), "spacing": (2.0, 1.0, 1.1)}, {"spacing": (0.9, 0.8, 4.0)}),
    "smaller than the patch": ({"patch": (32, 32, 32)}, {"shape": (19, 44, 23)}),
    "2d": (
        {"patch": (24, 32), "spacing": (0.9, 0.9), "name": "2d"},
        {"shape": (8, 44, 40), "spacing": (4, 1, 1)},
    ),
    "reoriented": ({"reader": "NibabelIOWithReorient", "scheme": "RescaleTo01Normalization"}, {}),
    "torch resampler": (THICK | {"spacing": (3.5, 0.9, 0.9), "resampler": TORCH}, THICK_SCANS),
    "interpolated slices": (THICK | {"spacing": (3.5, 0.9, 0.9), "resampler": NO_SEPARATE_Z}, THICK_SCANS),
    "batch norm": ({"norm": "BatchNorm", **CT}, {"ct": True, "spacing": (1.5, 0.7, 0.7)}),
}


def measure_agreement(tmp_path, model, scans, quality="fast", precision="fp32"):
    directory = write_nnunet(tmp_path, **model)
    images = [create_phantom(seed=seed, **scans) for seed in range(len(model.get("channels", "12")))]
    if "reader" in model:
        images = [sitk.DICOMOrient(image, "PIL") for image in images]
    paths = save_scans(images, tmp_path, "case_{:04}.nii.gz")
    options = InferenceOptions(quality, precision, "cpu")
    result = SegmentRequest(str(directory), {str(i): path for i, path in enumerate(paths)}, options).run()
    actual = sitk.GetArrayFromImage(result.segmentation.labels)
    expected = predict_with_nnunet(directory, paths, quality == "best")
    inside = sitk.GetArrayFromImage(images[0]) != images[0][0, 0, 0]
    assert np.sort(np.bincount(expected[inside]))[-2] > 0.02 * inside.sum(), (
        "the comparison needs mixed labels"
    )
    assert (actual == expected).mean() > 0.97
    return (actual == expected)[inside].mean()


@pytest.mark.parametrize("case", CASES)
def test_float32_labels_match(tmp_path, case):
    assert measure_agreement(tmp_path, *CASES[case]) >= 0.998


@pytest.mark.parametrize("case", ["wide", "residual", "regions"])
def test_default_precision_labels_match(tmp_path, case):
    assert measure_agreement(tmp_path, *CASES[case], precision="auto") >= 0.985


@pytest.mark.parametrize("case", ["smaller than the patch", "2d"])
def test_best_quality_matches_folds_and_mirroring(tmp_path, case):
    model, scans = CASES[case]
    assert measure_agreement(tmp_path, model | {"folds": (0, 1)}, scans, "best") >= 0.998


def test_float16_accumulator_matches(tmp_path, monkeypatch):
    monkeypatch.setattr(sliding_window, "MAX_FLOAT32_BYTES", 0)
    assert measure_agreement(tmp_path, *CASES["regions"]) >= 0.998
