"""Variants of the published formats, and limits of the platforms that they run on."""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from models.foreign_models import create_phantom, write_nnunet, write_raidionics

from oncoslice.imaging.io import paths
from oncoslice.inference import plan, predictor
from oncoslice.inference.options import InferenceOptions
from oncoslice.models.archive import extract_archive
from oncoslice.models.store import open_model
from oncoslice.models.weights import load_network


def edit_json(path, edit):
    edit(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


def test_batch_norm_trainer_and_auxiliary_heads_load_the_same_network(tmp_path):
    directory = write_nnunet(tmp_path, norm="BatchNorm")
    tile = torch.randn(1, 2, 8, 8, 8)
    expected = load_network(open_model(directory))(tile)
    plans, path = directory / "plans.json", directory / "fold_0/checkpoint_final.pth"
    plans.write_text(plans.read_text().replace("BatchNorm", "InstanceNorm"))  # As nnUNetTrainerBN leaves it.
    checkpoint = torch.load(path, weights_only=False)
    checkpoint["network_weights"]["decoder.organ_seg_layers.0.weight"] = torch.ones(11, 8, 1, 1, 1)
    torch.save(checkpoint, path)
    assert torch.equal(load_network(open_model(directory))(tile), expected)


@pytest.mark.parametrize("channels", [{"T2": "zscore", "ADC": "ADC"}, {"first": "T2", "another": "ADC"}])
def test_channel_keys_may_be_words(tmp_path, channels):
    directory = write_nnunet(tmp_path)
    edit_json(directory / "dataset.json", lambda dataset: dataset.update(channel_names=channels))
    assert [item.name for item in open_model(directory).card.inputs] == ["T2", "ADC"]


def test_tumor_class_of_tumor_core_model_is_the_core(tmp_path):
    directory = write_raidionics(tmp_path / "MRI_TumorCore" / "t1c", sequences=("preop",), size=(8, 8, 8))
    card = open_model(directory).card
    assert (card.task, card.meanings) == ("glioma", {"tumor_core": 1})


def test_shared_parent_directories_are_not_extracted(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        for name in ("plans.json", "fold_0/checkpoint_final.pth"):
            archive.writestr(f"results/Dataset1/trainer/{name}", "")
    extract_archive(tmp_path / "model.zip", tmp_path / "out")
    assert (tmp_path / "out/trainer/fold_0/checkpoint_final.pth").is_file()


def test_itk_copy_avoids_non_ascii_temporary_directory(tmp_path, monkeypatch):
    (user_directory := tmp_path / "Müller").mkdir()
    (user_directory / "scan.nii").write_text("voxels")
    monkeypatch.setattr(tempfile, "tempdir", str(user_directory))
    monkeypatch.setattr(paths, "sys", type("Windows", (), {"platform": "win32"}))
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    with paths.get_itk_path(user_directory / "scan.nii") as name:
        assert name.isascii() and Path(name).read_text() == "voxels"


def test_any_gpu_failure_falls_back_to_cpu(model, monkeypatch):
    load_runners, scans = plan.load_runners, {"t1ce": create_phantom()}
    expected = predictor.segment_images(model, scans, InferenceOptions(device="cpu")).segmentation.labels

    def load_or_fail(model, fold_count, device, *settings):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return load_runners(model, fold_count, device, *settings)

    monkeypatch.setattr(plan, "load_runners", load_or_fail)
    monkeypatch.setattr(predictor, "choose_device", lambda name: torch.device("cuda"))
    prediction = predictor.segment_images(model, scans)
    assert np.array_equal(*map(sitk.GetArrayViewFromImage, (prediction.segmentation.labels, expected)))
    assert "no kernel image" in prediction.warnings[0]


def test_windows_allocation_failure_is_a_memory_error(model, monkeypatch):
    def fail(*_):
        raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.")

    monkeypatch.setattr(plan, "load_runners", fail)
    with pytest.raises(MemoryError):
        predictor.segment_images(model, {"t1ce": create_phantom()}, InferenceOptions(device="cpu"))
