"""The orientation and the channels of imported models, and what a catalog file name implies."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import SimpleITK as sitk
import torch
from models.foreign_models import create_phantom, write_nnunet

from oncoslice.cli.main import main
from oncoslice.core.errors import InputError, ModelError
from oncoslice.headneck.model_selection import select_petct_model
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.request import SegmentRequest
from oncoslice.models import catalog
from oncoslice.models.card import NOT_STATED, Input, Normalization
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import open_model
from oncoslice.models.vocabulary import detect_pet_channel

SMALL = {"channels": ("MR",), "widths": (4, 8), "patch": (16, 16, 16)}
PET = SMALL | {"scheme": "CTNormalization", "masked": False, "labels": {"background": 0, "tumor": 1}}
SUV_STATISTICS = {"mean": 7.0, "std": 7.0, "percentile_00_5": 1.04, "percentile_99_5": 51.0}
SCAN = create_phantom((16, 20, 18))
LION_FILE_STEM = "clin_pt_fdg_5235_17122025"


def write_model(root, mirror_axes=(0, 1, 2), suv_channel=None, **settings):
    directory = write_nnunet(root, **SMALL | settings)
    for path in directory.glob("fold_*/*.pth"):
        checkpoint = torch.load(path, weights_only=False)
        torch.save(checkpoint | {"inference_allowed_mirroring_axes": mirror_axes}, path)
    if suv_channel:
        plans = json.loads((directory / "plans.json").read_bytes())
        plans["foreground_intensity_properties_per_channel"][suv_channel] = SUV_STATISTICS
        (directory / "plans.json").write_text(json.dumps(plans))
    return directory


def run_model(model, stored="LPS", **options):
    request = SegmentRequest(str(model), {"": sitk.DICOMOrient(SCAN, stored)}, InferenceOptions(**options))
    return request.run()


def predict_labels(model, stored="LPS", **options):
    labels = run_model(model, stored, **options).segmentation.labels
    return sitk.GetArrayFromImage(sitk.DICOMOrient(labels, "LPS"))


@pytest.mark.parametrize(
    ("mirror_axes", "stored", "cause"),
    [((0, 1, 2), "PSL", "x, y, z order"), (None, "LPS", "every axis"), ((0, 1), "RAS", "every axis")],
)
def test_unstated_orientation_is_requested(tmp_path, mirror_axes, stored, cause):
    model = write_model(tmp_path, mirror_axes)
    sitk.WriteImage(sitk.DICOMOrient(SCAN, stored), tmp_path / "scan.nii.gz")
    request = SegmentRequest(str(model), {"": tmp_path / "scan.nii.gz"})
    for call in request.validate, request.run:
        with pytest.raises(InputError, match=f"{cause}.*--orientation stored"):
            call()
    assert run_model(model, stored, orientation="stored").settings["orientation"] == stored


@pytest.mark.parametrize("settings", [{}, {"patch": (16, 16), "spacing": (1, 1), "mirror_axes": (0, 1)}])
def test_fully_mirrored_model_runs_on_flipped_axes(tmp_path, settings):
    result = run_model(write_model(tmp_path, **settings), "RAI")
    assert (result.settings["orientation"], result.warnings) == ("RAI", [])


def test_stated_orientation_makes_labels_independent_of_storage(tmp_path):
    model = write_model(tmp_path, None)
    expected = predict_labels(model, "RAS", orientation="stored")
    assert not np.array_equal(predict_labels(model, "LPS", orientation="stored"), expected)
    assert np.array_equal(predict_labels(model, "PSL", orientation="RAS"), expected)
    assert main(["models", "install", str(model), "--name", "site", "--orientation", "lps"]) == 0
    assert np.array_equal(predict_labels("site", "PSL", orientation="RAS"), expected)
    assert main(["models", "install", "site", "--orientation", "RAS"]) == 0
    assert np.array_equal(predict_labels("site", "IRA"), expected)


def test_orientation_in_plans_takes_precedence(tmp_path):
    model = write_model(tmp_path, None, reader="NibabelIOWithReorient")
    assert run_model(model, "PSL", orientation="stored").settings["orientation"] == "RAS"
    with pytest.raises(ModelError, match="states the orientation RAS"):
        InstallRequest(str(model), orientation="LPS").run()


def test_card_json_has_no_new_fields_by_default(tmp_path):
    fields = json.loads(open_model(write_model(tmp_path)).card.to_json())["preprocessing"]
    assert (
        " ".join(fields) == "method orientation transpose spacing crop mask_input patch_size overlap options"
    )


def test_unfinished_folds_are_all_used(tmp_path):
    model = write_model(tmp_path, None, folds=(0, 1, 2))
    for fold in "fold_0", "fold_1":
        (model / fold / "checkpoint_final.pth").rename(model / fold / "checkpoint_best.pth")
    result = run_model(model, quality="best", orientation="stored")
    assert result.settings["folds"] == 3 and "fold_0, fold_1" in result.warnings[0]
    assert open_model(model).weights[0].parent.name == "fold_2"


def test_safetensors_checkpoint_matches_pth(tmp_path):
    model = write_model(tmp_path)
    expected, path = predict_labels(model), model / "fold_0/checkpoint_final.pth"
    tensors = {
        key: value.clone() for key, value in torch.load(path, weights_only=False)["network_weights"].items()
    }
    items = [[key, {"$type": "tensor", "name": key}] for key in tensors]
    state = {
        "network_weights": {"$type": "OrderedDict", "items": items},
        "init_args": {"configuration": "3d_fullres", "device": {"$type": "torch.device", "value": "cpu"}},
        "inference_allowed_mirroring_axes": {"$type": "tuple", "items": [0, 1, 2]},
    }
    tensors["__nnunet_checkpoint_state__"] = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path.with_suffix(".safetensors"))
    shutil.move(path, tmp_path / "unused.pth")
    assert np.array_equal(predict_labels(model), expected)


def test_pet_channel_named_ct_takes_only_suv(tmp_path):
    model = str(write_model(tmp_path, suv_channel="1", **PET | {"channels": ("CT", "CT")}))
    assert [item.modality for item in select_petct_model(model, False).card.inputs] == ["ct", "pet"]
    ct, suv = create_phantom((16, 20, 18), ct=True), SCAN * 0.01
    by_name, by_index = (
        SegmentRequest(model, dict(zip(names, (suv, ct), strict=True))).run()
        for names in (("pet", "ct"), "10")
    )
    assert by_name.measurements == by_index.measurements
    with pytest.raises(InputError, match="not in SUV"):
        SegmentRequest(model, {"0": ct, "1": suv * 5000}).run()
    with pytest.raises(InputError, match="CT_0"):
        SegmentRequest(model, {"0": suv, "1": ct}).run()


@pytest.mark.parametrize(
    ("mean", "clip", "expected"),
    [
        (7, (1.04, 51), "pet"),
        (15, (0.6, 210), "pet"),
        (55, (20, 90), "ct"),
        (25, (4, 45), "ct"),
        (99, (-17, 201), "ct"),
    ],
)
def test_pet_channel_is_detected_from_training_statistics(mean, clip, expected):
    assert (
        detect_pet_channel(Input("CT", "ct", True, Normalization("fixed", mean, 1, clip))).modality
        == expected
    )


def test_install_binds_channels(tmp_path, capsys):
    model = str(write_model(tmp_path, **PET | {"channels": ("CT", "CT")}))
    with pytest.raises(ModelError, match="--input 0=ct --input 1=pet"):
        select_petct_model(model, False)
    assert main(["models", "install", model, "--input", "2=pet"]) == 1
    assert "no channel '2'" in capsys.readouterr().err
    assert main(["models", "install", model, "--name", "site", "--input", "CT_0=ct", "--input", "1=pet"]) == 0
    assert [(i.name, i.modality) for i in select_petct_model("site", False).card.inputs] == [
        ("ct", "ct"),
        ("pet", "pet"),
    ]


def test_catalog_file_name_gives_run_settings_and_only_checksum_gives_validation(
    tmp_path, store, monkeypatch
):
    model = write_model(tmp_path / "model", None, **PET | {"channels": ("CT",)})
    archive = shutil.make_archive(tmp_path / LION_FILE_STEM, "zip", model)
    assert "no published checksum" in InstallRequest(archive).run().warnings[0]
    for card in open_model("lion-fdg").card, open_model(archive).card:
        assert (card.validated_on, card.license, "LION" in card.title) == (NOT_STATED, NOT_STATED, False)
        assert (card.preprocessing.declared_orientation, card.inputs[0].modality) == ("LAS", "pet")
    assert not (store.parent / "checksums").exists()
    digest = hashlib.sha256(Path(archive).read_bytes()).hexdigest()
    entry = replace(catalog.find_entry("lion-fdg"), sha256=digest)
    monkeypatch.setattr(catalog, "CATALOG", (entry,))
    InstallRequest(archive, "verified").run()
    assert open_model("verified").card.validated_on == entry.validated_on


def test_catalog_model_installed_by_first_release_gets_run_settings(tmp_path, store):
    InstallRequest(str(write_model(tmp_path, None, **PET | {"channels": ("CT",)})), "old").run()
    entry, card = catalog.find_entry("lion-fdg"), open_model("old").card
    (store / "old/card.json").write_text(replace(card, title=entry.title, credit=entry.credit).to_json())
    card = open_model("old").card
    assert (card.preprocessing.declared_orientation, card.inputs[0].modality) == ("LAS", "pet")
