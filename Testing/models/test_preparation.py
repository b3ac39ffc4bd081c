"""Skull-stripping and registration for any model, on generated heads."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from models.foreign_models import BRATS_LABELS, compute_dice, create_phantom, write_nnunet, write_raidionics
from recipes.mri.raw_scans import add_head, create_rigid_motion, simulate_rescan

from oncoslice.core.errors import InputError
from oncoslice.glioma.synthetic import generate_patient
from oncoslice.imaging.geometry import from_array, is_same_grid, resample
from oncoslice.inference.brain_extraction import extract_brain, get_volume_ml
from oncoslice.inference.head_preparation import prepare_head_scans
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.request import SegmentRequest
from oncoslice.models.card import Input
from oncoslice.models.requirements import BrainRequirements, infer_brain_requirements
from oncoslice.models.store import open_model
from oncoslice.training.alignment import create_head_aligner

INPUTS = (Input("t1ce"), Input("flair"))
STRIPPED = BrainRequirements(is_certain=True, skull_stripped=True, brain_input=None, masks_output=False)
AMBIGUOUS = replace(STRIPPED, is_certain=False)
LESION = {"background": 0, "lesion": 1}


@pytest.fixture(scope="module")
def head(patient):
    """Whole heads. The FLAIR is moved by 5 degrees and 7 mm."""
    scans = add_head({name: patient[name] for name in ("t1ce", "flair")})
    return scans | {"flair": simulate_rescan(scans["flair"], create_rigid_motion(scans["flair"], 5, 7, 0), 2)}


def prepare(requirements, images):
    return prepare_head_scans(requirements, INPUTS, images, InferenceOptions(), [])


def get_array(image, reference=None):
    return sitk.GetArrayFromImage(image if reference is None else resample(image, reference, labels=True))


@pytest.mark.parametrize(
    ("settings", "median_size", "expected"),
    [
        ({}, None, (True, True)),
        ({"labels": LESION}, None, (True, True)),
        ({"masked": False}, None, (False, False)),
        ({"masked": False}, (140, 171, 137), (True, True)),
        ({"channels": ("MR",), "labels": LESION}, None, (False, True)),
        ({"channels": ("MR",), "labels": LESION}, (180, 215, 170), (False, False)),
        ({"channels": ("T2", "ADC"), "labels": {"background": 0, "prostate": 1}}, None, None),
        ({"channels": ("CT", "PET"), "labels": BRATS_LABELS}, None, None),
    ],
)
def test_requirements_follow_nnunet_plans(tmp_path, settings, median_size, expected):
    directory = write_nnunet(tmp_path, widths=(2, 2), **settings)
    plans = json.loads((directory / "plans.json").read_bytes())
    plans["configurations"]["base"]["median_image_size_in_voxels"] = median_size
    (directory / "plans.json").write_text(json.dumps(plans))
    requirements = infer_brain_requirements(open_model(directory).card)
    assert (requirements and (requirements.is_certain, requirements.skull_stripped)) == expected


def test_whole_head_raidionics_model_is_not_stripped(tmp_path):
    model = write_raidionics(tmp_path / "model", widths=(2, 2, 2), background_cropping="minimum")
    assert infer_brain_requirements(open_model(model).card) == BrainRequirements(True, False, None, True)


def test_segment_gives_prepared_result_on_whole_heads(patient, head):
    expected = SegmentRequest("glioma-starter", {name: patient[name] for name in head}).run()
    result = SegmentRequest("glioma-starter", head).run()
    labels, expected_labels = result.segmentation.labels, expected.segmentation.labels
    assert is_same_grid(labels, head["t1ce"]) and not result.warnings
    assert compute_dice(get_array(labels) > 0, get_array(expected_labels, labels) > 0) > 0.85
    assert result.settings["preparation"]["flair"]["moved_mm"] > 6


def test_flair_of_another_patient_is_rejected(patient):
    other = simulate_rescan(generate_patient(1)["flair"], create_rigid_motion(patient["flair"], 3, 4, 0))
    with pytest.raises(InputError, match="two different people"):
        SegmentRequest("glioma-starter", {"t1ce": patient["t1ce"], "flair": other}).run()


def test_prepared_scans_are_unchanged(patient):
    images = {"t1ce": patient["t1ce"], "flair": patient["flair"]}
    assert all(image is images[name] for name, image in prepare(STRIPPED, images).images.items())


def test_whole_head_model_gets_registered_scans_with_skull(patient, head):
    images = prepare(replace(AMBIGUOUS, skull_stripped=False), head).images
    brain = get_array(patient["t1ce"], head["t1ce"]) > 0
    flair, expected = get_array(images["flair"]), get_array(patient["flair"], head["t1ce"])
    assert images["t1ce"] is head["t1ce"] and flair[~brain].max() > flair[brain].mean()
    assert np.corrcoef(flair[brain], expected[brain])[0, 1] > 0.8


def test_fine_tuning_strips_heads(patient, head, tmp_path):
    sitk.WriteImage(head["t1ce"], tmp_path / "t1c.nrrd")
    aligner = create_head_aligner(replace(AMBIGUOUS, brain_input="brain"), InferenceOptions())
    image = aligner.align({"t1c": tmp_path / "t1c.nrrd"}, {"t1c": INPUTS[0]}, [])["t1c"]
    assert compute_dice(get_array(image, patient["t1ce"]) != 0, get_array(patient["t1ce"]) != 0) > 0.95


@pytest.mark.parametrize("spacing", [(2.0, 3.0, 3.0), (4.5, 4.0, 4.0), (5.0, 6.0, 9.0)])
def test_other_anatomy_is_not_stripped_for_ambiguous_model(spacing):
    noise = np.random.default_rng(0).rayleigh(8, (36, 44, 40)).astype(np.float32)
    images = {}
    for seed, item in enumerate(INPUTS):
        body = create_phantom(spacing=spacing, seed=seed)
        images[item.name] = body + from_array(noise, body)
    assert all(image is images[name] for name, image in prepare(AMBIGUOUS, images).images.items())


def test_brain_is_found_on_noise_background(patient, head):
    array = get_array(head["t1ce"]).clip(0, 700)
    is_air_or_bone = (array < 100) & (get_array(patient["t1ce"], head["t1ce"]) == 0)
    array[is_air_or_bone] = np.random.default_rng(0).uniform(0, 700, is_air_or_bone.sum())
    brain = extract_brain(from_array(array, head["t1ce"]), "T1", InferenceOptions())
    assert get_volume_ml(brain.mask) == pytest.approx(get_volume_ml(patient["t1ce"]), rel=0.15)
