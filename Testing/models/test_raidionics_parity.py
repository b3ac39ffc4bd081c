"""OncoSlice's labels compared with the raidionicsseg library's, on exported AGU-Nets."""

import importlib
import shutil

import pytest
import SimpleITK as sitk
from models.foreign_models import (
    compute_dice,
    create_phantom,
    save_scans,
    write_raidionics,
    write_raidionics_config,
)
from scipy.spatial.transform import Rotation

from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.request import SegmentRequest

peer = importlib.import_module("raidionicsseg.fit")


@pytest.fixture(autouse=True)
def disabled_onnx_runtime(monkeypatch):
    monkeypatch.setattr(
        "oncoslice.inference.backends.onnx._create_session", lambda *_: pytest.fail("fallback")
    )


PATCHES = {"new_axial_size": "", "patch_size": "24, 32, 28", "patch_offset": "8, 8, 4"}
TORCH_STYLE = {"channels_order": "channels_first", "activation_layer_included": "false"}
CASES = {
    "whole": {},
    "pre-op mask": {"sequences": ("T1-CE", "preop", "mask"), "background_cropping": "brain_clip"},
    "patches": PATCHES
    | TORCH_STYLE
    | {"diffloader_pairs": "0,1", "normalization_method": "zeromean_nonzero"},
    "swapped": PATCHES
    | {"size": (28, 24, 32), "swap_training_input": "true", "background_cropping": "minimum"},
    "slabs": {
        "size": (24, 32, 8),
        "new_axial_size": "24, 32",
        "slab_size": 8,
        "slicing_plane": "coronal",
        "normalization_method": "default",
    },
    "folds": {"folds": ("fold_0", "fold_1")},
}


def compute_peer_dice(tmp_path, model, spacing, tilt=0, own_model=None, best=False, precision="fp32"):
    count = (model / "pre_processing.ini").read_text().partition("number_inputs=")[2][0]
    images = [create_phantom(spacing=spacing, seed=seed) for seed in range(int(count))]
    images[2:] = [image > 480 for image in images[2:]]
    images.append(images[0] > 0)
    for image in images:
        image.SetDirection(Rotation.from_euler("xz", (tilt, tilt), degrees=True).as_matrix().ravel())
    *paths, brain = save_scans([sitk.DICOMOrient(i, "PSL") for i in images], tmp_path, "input{}.nii.gz")
    peer.run_model(str(write_raidionics_config(model, tmp_path, brain, best)))
    expected = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "labels_Tumor.nii.gz")) > 0
    inputs = {str(index): path for index, path in enumerate(paths)}
    inputs |= {"brain": brain} if "cropping=brain" in (model / "pre_processing.ini").read_text() else {}
    result = SegmentRequest(
        str(own_model or model), inputs, InferenceOptions("best" if best else "fast", precision)
    ).run()
    assert 100 < expected.sum() < 0.5 * expected.size, "the comparison needs mixed labels"
    return compute_dice(sitk.GetArrayFromImage(result.segmentation.labels) > 0, expected)


@pytest.mark.parametrize("case", CASES)
def test_labels_match(tmp_path, case):
    model = write_raidionics(tmp_path / "model", **CASES[case])
    assert compute_peer_dice(tmp_path, model, (1.5, 0.75, 0.875), best=case == "folds") >= 0.999


@pytest.mark.parametrize("case", ["whole", "patches"])
def test_default_precision_labels_match(tmp_path, case):
    model = write_raidionics(tmp_path / "model", **CASES[case])
    assert compute_peer_dice(tmp_path, model, (1.5, 0.75, 0.875), precision="auto") >= 0.99


def test_oblique_scan_matches(tmp_path):
    assert (
        compute_peer_dice(tmp_path, write_raidionics(tmp_path / "model"), (1.3, 0.9, 0.8), tilt=12) >= 0.999
    )


def test_version_1_2_layout_matches_without_resampling(tmp_path):
    model = write_raidionics(tmp_path / "model")
    old = shutil.copytree(model, tmp_path / "old")
    (old / "fold_0" / "model.onnx").rename(old / "model.onnx")
    assert compute_peer_dice(tmp_path, model, (1.0, 1.0, 1.0), own_model=old) >= 0.999
