import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.scan_checks import find_brain_problem, is_t1_enhanced
from oncoslice.glioma.study import SEQUENCES
from oncoslice.imaging.geometry import from_array
from oncoslice.inference.sequence_checks import check_sequences
from oncoslice.inference.sequence_network import score_sequences


def scale_spacing(image, factors):
    image = sitk.Image(image)
    image.SetSpacing(np.multiply(image.GetSpacing(), factors).tolist())
    return image


def replace_brain(image, values):
    brain = sitk.GetArrayFromImage(image) > 0
    return from_array((values * brain).astype(np.float32), image)


def create_noise(image):
    return replace_brain(image, np.random.default_rng(0).uniform(1, 999, image.GetSize()[::-1]))


def create_pet(t1):
    uptake = np.interp(sitk.GetArrayFromImage(t1), (0, 200, 340, 440), (0, 1, 8, 3))
    return replace_brain(t1, ndimage.gaussian_filter(uptake, 2.2))


@pytest.fixture(scope="module")
def scores(patient):
    return score_sequences({name: patient[name] for name in SEQUENCES}, patient["t1ce"] > 0)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ({"t1ce": "t1", "t1": "t1ce"}, "T1ce and T1 are swapped"),
        ({"t1ce": "flair", "t1": "t1", "flair": "t1ce"}, "T1ce and FLAIR are swapped"),
        ({"t1ce": "t1ce", "flair": "t2", "t2": "flair"}, "FLAIR and T2 are swapped"),
        ({"t1ce": "t1ce", "flair": "t2"}, "given as FLAIR is a T2"),
        ({"t1ce": "t1ce", "t1": "flair"}, "given as T1 is a FLAIR"),
        ({"t1ce": "t1"}, "given as T1ce is a T1 without contrast"),
        ({"preop_t1ce": "t1"}, "given as Pre-op T1ce is a T1 without contrast"),
    ],
)
def test_check_sequences_names_the_actual_sequence(scores, assignment, message):
    with pytest.raises(InputError, match=message):
        check_sequences({declared: scores[actual] for declared, actual in assignment.items()})


def test_scores_ignore_intensity_scale_and_axis_order(patient, scores):
    scan = sitk.DICOMOrient(sitk.Normalize(patient["t1ce"]), "IAR")
    actual = score_sequences({"t1ce": scan}, patient["t1ce"] > 0)["t1ce"]
    assert actual == pytest.approx(scores["t1ce"], abs=0.1)


@pytest.mark.parametrize(
    ("create_inputs", "message"),
    [
        (lambda p: {"t1ce": p["t1"]}, "T1ce is a T1 without contrast"),
        (lambda p: {"t1ce": p["t1"], "t1": p["t1ce"]}, "swapped"),
        (lambda p: {"t1ce": p["t1ce"], "preop_t1ce": p["t1"]}, "Pre-op T1ce is a T1 without contrast"),
        (lambda p: {"t1ce": p["t1ce"][:, :, 37:74], "t1": p["t1"]}, "cannot cover a whole brain"),
        (lambda p: {"t1ce": scale_spacing(p["t1ce"][:, :, ::4], (1, 1, 0.2))}, "voxel spacing"),
        (lambda p: {"t1ce": scale_spacing(p["t1ce"], 1e-3), "t1": p["t1"]}, "meters"),
        (lambda p: {"t1ce": create_noise(p["t1ce"]), "t1": p["t1"]}, "noise or a PET"),
        (lambda p: {"t1ce": create_pet(p["t1"])}, "noise or a PET"),
        (lambda p: {"t1ce": p["t1ce"], "mask": p["t1ce"] > 0}, "brain mask"),
        (lambda p: {"t1ce": p["t1ce"], "preop_mask": p["t1ce"] > 0}, "brain mask"),
        (lambda p: {"t1ce": p["t1ce"], "mask": (p["truth"] == 3) * 4}, "only label 4"),
        (lambda p: {"t1ce": p["t1ce"], "mask": p["preop_mask"], "preop_mask": p["preop_mask"]}, "same mask"),
        (
            lambda p: {
                "t1ce": sitk.Paste(p["t1ce"], p["t1ce"][:, :, :20] * 0, (121, 145, 20), (0, 0, 0), (0, 0, 58))
            },
            "empty slices|part of",
        ),
        (lambda p: {"t1ce": p["t1ce"], "preop_mask": p["preop_mask"] * 2}, "only FLAIR hyperintensity"),
    ],
)
def test_run_rejects_implausible_input(patient, create_inputs, message):
    with pytest.raises(InputError, match=message):
        GliomaRequest(**create_inputs(patient)).run()


def test_find_brain_problem_detects_zero_padding_and_wrong_size(patient):
    brain = patient["t1ce"] > 0
    assert find_brain_problem(brain) is None
    assert "too large" in find_brain_problem(scale_spacing(brain, (1, 1, 2)))
    assert "voxel spacing" in find_brain_problem(scale_spacing(brain, 0.5))
    with_gap = sitk.Image(brain)
    with_gap[:, :, 60:70] = 0
    assert "empty slices" in find_brain_problem(with_gap)
    brain[:, :65, :] = 0
    assert "only part of the brain" in find_brain_problem(brain)


def test_run_omits_t1_with_contrast(patient):
    noise = np.random.default_rng(0).normal(0, 40, patient["t1ce"].GetSize()[::-1])
    denoised = ndimage.gaussian_filter(sitk.GetArrayFromImage(patient["t1ce"]).astype(float), 0.7)
    repeat = replace_brain(patient["t1ce"], np.maximum(denoised + noise, 1))
    result = GliomaRequest(patient["t1ce"], t1=repeat).run()
    assert result.measurements["study"]["inputs_used"] == ["t1ce"]
    assert result.measurements["borderline"] and result.measurements["volume_ranges_ml"]["enhancing"][0] == 0
    assert any("shows contrast enhancement" in warning for warning in result.warnings)


def test_run_without_checks_reports_that(patient):
    result = GliomaRequest(patient["t1"], stage="preop", check_scans=False).run()
    assert any("were not checked" in warning for warning in result.warnings)


@pytest.mark.parametrize("exam", ["glioma-ucsf/UCSF-PDGM-0232", "glioma-postop/MU-0006-tp4"])
def test_real_scans_pass_and_swapped_ones_fail(shared, exam):
    directory = shared / "data" / exam
    scans = {name: sitk.ReadImage(directory / f"{directory.name}_{name}.nii.gz") for name in SEQUENCES}
    brain = scans["t1ce"] > 0
    scores = score_sequences(scans, brain)
    assert find_brain_problem(brain) is None
    assert is_t1_enhanced(scores) == exam.endswith("tp4")  # That exam's T1 file has contrast.
    check_sequences({name: scores[name] for name in ("t1ce", "flair", "t2")})
    with pytest.raises(InputError, match="swapped"):
        check_sequences({"t1ce": scores["flair"], "flair": scores["t1ce"]})
