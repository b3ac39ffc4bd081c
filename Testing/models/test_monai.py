"""MONAI bundles and Auto3DSeg checkpoints, compared with MONAI's own classes on the same random weights."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from models.foreign_models import create_phantom, save_scans
from models.monai_models import (
    SEGRESNET,
    create_config,
    create_inversion,
    create_network,
    create_step,
    predict_bundle_with_monai,
    predict_with_monai,
    write_brats_bundle,
    write_bundle,
)

from oncoslice.core.errors import InputError, ModelError
from oncoslice.glioma.model_selection import select_glioma_model
from oncoslice.inference import monai
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import segment_images
from oncoslice.inference.request import SegmentRequest
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import open_model

FLOAT32 = InferenceOptions(precision="fp32", device="cpu")
RAS, CROP = create_step("Orientationd", axcodes="RAS"), create_step("CropForegroundd", source_key="image")
SPACING = create_step("Spacingd", pixdim=[1.4, 1.1, 2.0], mode="bilinear")
WINDOW = create_step("ScaleIntensityRanged", a_min=-150, a_max=200, b_min=0, b_max=1, clip=True)
SOFTMAX, ARGMAX = (
    create_step("Activationsd", "pred", softmax=True),
    create_step("AsDiscreted", "pred", argmax=True),
)
LINEAR = create_inversion(nearest_interp=False)
CHANNELS = {"in_channels": 1, "out_channels": 3}
UNET = {"_target_": "UNet", "spatial_dims": 3, "channels": [8, 8, 16], "strides": [2, 2], "num_res_units": 2}
CONFIGS = {
    "unet": create_config(UNET | CHANNELS, [RAS, SPACING, WINDOW], [SOFTMAX, LINEAR, ARGMAX]),
    "cropped": create_config(
        SEGRESNET | CHANNELS | {"upsample_mode": "deconv", "norm": "instance"},
        [WINDOW, CROP, RAS, SPACING],
        [LINEAR, ARGMAX],
        mode="gaussian",
    ),
    "nearest labels": create_config(
        SEGRESNET | CHANNELS,
        [RAS, SPACING, create_step("NormalizeIntensityd"), create_step("ScaleIntensityd", minv=-1, maxv=1)],
        [SOFTMAX, ARGMAX, create_inversion()],
    ),
}


def get_labels(result):
    return sitk.GetArrayFromImage(result.segmentation.labels)


def assert_labels_match(actual, expected, minimum=0.998):
    assert np.sort(np.bincount(expected.ravel()))[-2] > 0.01 * expected.size, "expected mixed labels"
    assert (actual == expected).mean() >= minimum


@pytest.fixture
def ct(tmp_path):
    image = create_phantom(spacing=(1.31, 0.87, 1.03), ct=True)
    return save_scans([sitk.DICOMOrient(image, "PIL")], tmp_path, "ct{}.nii")[0]


@pytest.fixture
def brats(tmp_path):
    return write_brats_bundle(tmp_path / "bundle")


@pytest.mark.parametrize("name", CONFIGS)
def test_bundle_labels_match_monai(tmp_path, ct, name):
    bundle = write_bundle(tmp_path / "bundle", CONFIGS[name])
    actual = get_labels(SegmentRequest(str(bundle), {"ct": ct}, FLOAT32).run())
    assert_labels_match(actual, predict_bundle_with_monai(bundle, [ct]))


@pytest.mark.parametrize(("kernels", "precision"), [("on", "fp32"), ("on", "auto"), ("off", "fp32")])
def test_installed_brats_bundle_takes_lps_from_any_orientation(
    tmp_path, brats, monkeypatch, kernels, precision
):
    monkeypatch.setenv("ONCOSLICE_KERNELS", kernels)
    images = [create_phantom(seed=seed) for seed in range(4)]
    expected = predict_bundle_with_monai(brats, save_scans(images, tmp_path, "{}.nii"))
    InstallRequest(shutil.make_archive(tmp_path / "any name", "zip", brats)).run()
    model = select_glioma_model("preop", ["t1ce", "t1", "t2", "flair"])
    assert model.card.meanings == {"flair_hyperintensity": 2, "non_enhancing_core": 1, "enhancing": 4}
    assert model.card.preprocessing == open_model(brats).card.preprocessing
    scans = {
        i.name: sitk.DICOMOrient(image, "ASR") for i, image in zip(model.card.inputs, images, strict=True)
    }
    labels = segment_images(model, scans, InferenceOptions(precision=precision)).segmentation.labels
    actual = sitk.GetArrayFromImage(sitk.DICOMOrient(labels, "LPS"))
    assert_labels_match(actual, expected, 0.998 if precision == "fp32" else 0.985)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("network_def/init_filters", "$open('MARKER', 'w')", "expression .*open.* never evaluated"),
        ("network_def/_target_", "scripts.nets.SegResNet", "network scripts.nets.SegResNet"),
        ("network_def/act", "gelu", "layer gelu"),
        ("network_def/spatial_dims", 2, "spatial_dims=2 of SegResNet"),
        ("network_def/init_filters", 4096, "does not fit"),
        ("inferer/roi_size", "@inferer#roi_size", "cannot be used"),
        ("inferer/padding_mode", "reflect", "padding_mode=reflect"),
        ("preprocessing/transforms/1/_target_", "HistogramNormalized", "transform HistogramNormalized"),
        ("preprocessing/transforms/1/subtrahend", 3, "subtrahend=3 of NormalizeIntensityd"),
        ("postprocessing/transforms/3/func", "$lambda x: open('MARKER', 'w')", "Lambdad .* never evaluated"),
    ],
)
def test_unsupported_content_is_rejected_by_name(tmp_path, brats, monkeypatch, path, value, message):
    monkeypatch.chdir(tmp_path)
    node = config = json.loads((brats / "configs/inference.json").read_text())
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    for key in parents:
        node = node[key]
    node[last] = value
    (brats / "configs/inference.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=message):
        InstallRequest(str(brats)).run()
    assert not (tmp_path / "MARKER").exists()


def test_bundle_without_orientation_requires_one(tmp_path, ct):
    bundle = write_bundle(tmp_path / "bundle", create_config(SEGRESNET | CHANNELS, [WINDOW], [ARGMAX]))
    with pytest.raises(InputError, match="--orientation"):
        SegmentRequest(str(bundle), {"": ct}).run()


def test_auto3dseg_normalizes_each_modality(tmp_path):
    network = {"_target_": "SegResNetDS", "init_filters": 8, "blocks_down": [1, 1], "in_channels": 2}
    settings = {"network": network, "modality": "mri", "normalize_mode": "meanstdtanh", "roi_size": [24] * 3}
    settings |= {"extra_modalities": {"image2": "pet"}, "orientation_ras": True}
    (directory := tmp_path / "model").mkdir()
    torch.save(
        {"state_dict": create_network(network).state_dict(), "config": settings}, directory / "model.pt"
    )
    card, images = open_model(directory).card, {"mri": create_phantom(), "pet": create_phantom(seed=1) / 200}
    actual = monai.preprocess(card, images, monai.read_settings(card)).channels
    mri, pet = (
        torch.tensor(sitk.GetArrayFromImage(sitk.DICOMOrient(i, "RAS")).T).float() for i in images.values()
    )
    mri[mri != 0] = (mri[mri != 0] - mri[mri != 0].mean()) / mri[mri != 0].std(correction=0)
    expected = torch.stack([3 * (mri / 3).tanh(), ((pet - pet.min()) / pet.std()).sigmoid()])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    labels = segment_images(open_model(directory), images, InferenceOptions("draft")).segmentation.labels
    assert labels.GetSize() == images["mri"].GetSize()


@pytest.mark.parametrize("sigmoid", [False, True])
def test_auto3dseg_labels_match_monai(tmp_path, ct, sigmoid):
    spacing = [1.0, 1.2, 2.5]
    network = {
        "_target_": "SegResNetDS",
        "init_filters": 8,
        "blocks_down": [1, 1, 1],
        "dsdepth": 2,
        **CHANNELS,
    }
    network |= {"norm": "BATCH"} if sigmoid else {"norm": "INSTANCE", "resolution": spacing}
    settings = {
        **{"network": network, "modality": "ct", "normalize_mode": "range", "intensity_bounds": [-90, 130]},
        **{"resample_resolution": spacing, "orientation_ras": True, "roi_size": [32, 24, 16]},
        **{"sigmoid": sigmoid, "class_names": ["all", "inner", "middle"] if sigmoid else ["a", "b"]},
        "class_index": [[1, 2, 3], [2], [2, 3]] if sigmoid else None,
    }
    state = create_network(network).state_dict()
    (directory := tmp_path / "kidney-v1").mkdir()
    torch.save(
        {"state_dict": state, "config": settings, "best_metric": np.float64(1)}, directory / "model.pt"
    )
    (directory / "labels.csv").write_text("LabelValue,Name\n2,cyst\n")
    limits = {"min_pixdim": [0.75 * mm for mm in spacing], "max_pixdim": [1.25 * mm for mm in spacing]}
    preprocessing = [
        *(RAS, CROP | {"margin": 10, "allow_smaller": True}, SPACING | {"pixdim": spacing, **limits}),
        create_step("ScaleIntensityRanged", a_min=-90, a_max=130, b_min=-1, b_max=1),
        create_step("Lambdad", func="$torch.sigmoid"),
    ]
    rule = "$lambda x: torch.where(x[[1]] > 0.5, 2, torch.where(x[[2]] > 0.5, 3, (x[[0]] > 0.5) * 1))"
    regions = [
        create_step("Activationsd", "pred", sigmoid=True),
        LINEAR,
        create_step("Lambdad", "pred", func=rule),
    ]
    inferer = {"roi_size": settings["roi_size"], "overlap": 0.625, "mode": "gaussian"}
    config = create_config(
        network, preprocessing, regions if sigmoid else [SOFTMAX, LINEAR, ARGMAX], **inferer
    )
    result = SegmentRequest(str(directory / "model.pt"), {"ct": ct}, FLOAT32).run()
    assert_labels_match(get_labels(result), predict_with_monai(config, state, [ct]))
    expected_names = ["all without middle", "inner", "middle without inner"] if sigmoid else ["a", "cyst"]
    assert list(result.measurements["volumes_ml"]) == expected_names
