"""The bundled model and the thresholds, on phantoms and on real scans."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from headneck.pet_files import write_pet
from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.headneck.input_suggestion import VolumeSummary, suggest_pair
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.synthetic import NODE, PRIMARY, Ellipsoid, generate_patient, render_ellipsoids
from oncoslice.imaging.geometry import Grid, get_foreground_points, is_same_grid, resample
from oncoslice.imaging.io.read import read_mask

MUSCLE = (35, 20, -250)


def run_request(scans, *points, **fields):
    return HeadNeckRequest(scans["pet"], scans["ct"], points, with_figures=False, **fields).run()


def get_labels(result):
    return sitk.GetArrayFromImage(result.segmentation.labels)


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def render_reference(ellipsoid, scans):
    return render_ellipsoids((ellipsoid,), Grid.from_image(scans["ct"]), "suv", 0) > 0


def test_segmentation_is_independent_of_the_point_position(neck_scans):
    central = get_labels(run_request(neck_scans, PRIMARY.center, NODE.center))
    assert (
        compute_dice(central == 1, render_reference(PRIMARY, neck_scans)) > 0.85
        and compute_dice(central == 2, render_reference(NODE, neck_scans)) > 0.8
    )
    repeated = run_request(neck_scans, np.add(PRIMARY.center, (10, 0, 10)), PRIMARY.center)
    assert compute_dice(get_labels(repeated) == 1, central == 1) > 0.95
    assert repeated.measurements["lesion_count"] == 1 and "outlined already" in repeated.warnings[-1]


def test_model_segments_a_skull_base_lesion_and_a_necrotic_lesion():
    small, ring = Ellipsoid((0, 0, -154), (8, 8, 7), 55, 7), Ellipsoid((0, -15, -235), (28, 26, 30), 50, 8)
    scans = generate_patient((small, ring, Ellipsoid(ring.center, (16, 15, 18), 25, 0.3)), extent=(-300, -60))
    predicted = get_labels(run_request(scans, small.center, ring.center))
    assert (
        compute_dice(predicted == 1, render_reference(small, scans)) > 0.7
        and compute_dice(predicted == 2, render_reference(ring, scans)) > 0.85
    )


def test_segmentation_is_independent_of_axis_order(neck_scans):
    reoriented = {
        "pet": sitk.DICOMOrient(neck_scans["pet"], "IRA"),
        "ct": sitk.DICOMOrient(neck_scans["ct"], "ASL"),
    }
    result = run_request(reoriented, PRIMARY.center)
    assert is_same_grid(result.segmentation.labels, reoriented["ct"])
    restored = sitk.GetArrayFromImage(resample(result.segmentation.labels, neck_scans["ct"], labels=True))
    assert compute_dice(restored > 0, get_labels(run_request(neck_scans, PRIMARY.center)) > 0) > 0.99


@pytest.mark.parametrize(("method", "threshold"), [("max41", None), ("suv2.5", 2.5)])
def test_thresholds_are_exact_on_the_pet_grid(neck_scans, method, threshold):
    suv = sitk.GetArrayFromImage(neck_scans["pet"])
    neighborhood = suv[
        render_ellipsoids(
            (replace(PRIMARY, radii=(24, 22, 26)),), Grid.from_image(neck_scans["pet"]), "suv", 0
        )
        > 0
    ]
    expected = neighborhood[neighborhood >= (threshold or 0.41 * neighborhood.max())]
    result = run_request(neck_scans, np.add(PRIMARY.center, (0, 0, -14)), method=method)
    total, voxel_ml = result.measurements["total"], 4 * 4 * 3.3 / 1000
    assert total["mtv_ml"] == pytest.approx(expected.size * voxel_ml, abs=1e-3)
    assert total["tlg_g"] == pytest.approx(expected.sum() * voxel_ml, abs=1e-2)
    assert result.model is None


@pytest.mark.parametrize("method", ["model", "max41", "suv2.5"])
@pytest.mark.parametrize("point", [MUSCLE, (150, -100, -120)])
def test_points_in_cold_tissue_or_air_are_rejected(neck_scans, method, point):
    with pytest.raises(InputError, match="cold tissue"):
        run_request(neck_scans, PRIMARY.center, point, method=method)


def test_inconsistent_inputs_are_rejected(neck_scans):
    pet, ct, shifted_pet = neck_scans["pet"], neck_scans["ct"], sitk.Image(neck_scans["pet"])
    shifted_pet.SetOrigin((0, 0, 900))
    for message, scans, point in [
        ("outside the PET, which spans R -210 to 210", neck_scans, (0, 0, 500)),
        ("swapped", {"pet": ct, "ct": pet}, PRIMARY.center),
        ("do not overlap", {"pet": shifted_pet, "ct": ct}, PRIMARY.center),
        ("not in SUV", {"pet": pet * 4000, "ct": ct}, PRIMARY.center),
        ("looks like a CT", {"pet": ct, "ct": ct}, PRIMARY.center),
        ("not a CT", {"pet": pet, "ct": pet}, PRIMARY.center),
    ]:
        with pytest.raises(InputError, match=message):
            run_request(scans, point)
    for method in "model", "max41":
        with pytest.raises(InputError, match=r"--point.*brain"):
            run_request(neck_scans, method=method)


def test_documented_commands_succeed(neck_scans, neck_directory, tmp_path, monkeypatch, capsys):
    """The phantom's lesions are at the documented points, and its PET is written as DICOM."""
    grid, directory = Grid.from_image(neck_scans["pet"]), tmp_path / "PET_DICOM"
    get_position = lambda k: grid.to_points((0, 0, k)).round(3).tolist()  # noqa: E731
    write_pet(directory, suv=sitk.GetArrayFromImage(neck_scans["pet"]), ImagePositionPatient=get_position)
    (tmp_path / "ct.nii.gz").write_bytes((neck_directory / "ct.nii.gz").read_bytes())
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/reference/headneck.md").read_text(encoding="utf-8")
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    for command in commands:
        assert main(shlex.split(command, comments=True)[1:]) == 0, capsys.readouterr().err
    first, repeated = (
        json.loads((tmp_path / name / "report.json").read_bytes()) for name in ("out", "measured")
    )
    assert first["lesion_count"] == 2 and first["total"]["sul_peak"] > 0
    assert [lesion | {"sul_peak": None} for lesion in first["lesions"]] == repeated[
        "lesions"
    ]  # NIfTI has no height.
    assert "sarcoma" in first["model"]["validated_on"] and "370 MBq" in first["settings"]["suv"]
    assert not first["warnings"] and "taken as" in repeated["warnings"][0]
    saved = read_mask(tmp_path / "out/segmentation.seg.nrrd", "result", [])
    assert is_same_grid(saved.labels, neck_scans["ct"]) and [s.name for s in saved.segments] == [
        "Lesion 1",
        "Lesion 2",
    ]
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert html.count("<img") == 2 and "Hidden" not in html
    assert main(["segment", "--model", "petct-point", "--input", "ct=ct.nii.gz", "-o", "x"]) == 1
    assert "oncoslice headneck" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("volumes", "expected"),
    [
        ([("3: CT WB", 1, -1024), ("4: PET NAC", 1, 0), ("5: PET AC", 1, 0)], (2, 0)),
        ([("a_ct", 0, -1000), ("a_pet", 0, 0), ("b_pet", 0, 0)], (2, None)),
        ([("a_ct", 0, -1000), ("b_ct", 0, -1000), ("b_pet", 0, 0)], (2, 1)),
        ([("CT", 1, -1000), ("PET", 2, 0)], (1, None)),
        ([("CT", 1, -1000), ("T1", 1, 0)], (None, None)),
    ],
)
def test_a_pet_is_never_paired_with_another_patients_ct(volumes, expected):
    assert suggest_pair([VolumeSummary(*volume) for volume in volumes]) == expected


def test_model_segments_a_real_necrotic_sarcoma(shared):
    """The point is in the necrotic center. The case is in the training set, so this is no validation."""
    pet, ct, seg = (shared / f"data/petct/STS_050/STS_050_{name}.nii.gz" for name in ("pet", "ct", "seg"))
    tumor = read_mask(seg, "seg", []).labels
    result = run_request({"pet": pet, "ct": ct}, get_foreground_points(tumor).mean(axis=0))
    predicted, reference = get_labels(result) > 0, sitk.GetArrayFromImage(tumor) > 0
    assert predicted[reference].mean() > 0.9 and compute_dice(predicted, reference) > 0.6
