"""The plan rejects cases that cannot run, lists what it omits, and never joins different patients."""

import json
import shutil

import pytest
import SimpleITK as sitk

from cohort.cohorts import generate_scan, write_cases, write_study
from cohort.test_plan import build_plan, create_files
from oncoslice.datasets.dicom_index import IndexedSeries


def test_headneck_case_with_invalid_point_fails_in_plan(tmp_path):
    for name in "pet", "ct":
        sitk.WriteImage(generate_scan(0), tmp_path / f"{name}.nii")
    rows = 'a,pet.nii,ct.nii,"1,2,3"\nb,pet.nii,ct.nii,\nc,pet.nii,ct.nii,"1,2"\n'
    (tmp_path / "list.csv").write_text(f"case,pet,ct,point\n{rows}")
    result = build_plan(tmp_path / "list.csv", "headneck")
    assert result.summary == "2 of 3 cases can be run."
    assert result.cases[1].error is None and "three numbers" in result.cases[2].error


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("glioma", {"export": ["seg"]}, "not DICOM"),
        ("glioma", {"options": {"roi": "1,2,3"}}, "six numbers"),
        ("glioma", {"options": {"model": "absent"}}, "absent"),
        ("blur", {"options": {"threshold": 2.0}}, "between 0 and 1"),
        ("blur", {"options": {"pixel_size": 1.0}}, "outside the range"),
    ],
)
def test_invalid_option_fails_in_plan(tmp_path, task, arguments, message):
    result = build_plan(write_cases(tmp_path / "cases", 1), task, **arguments)
    assert result.summary == "0 of 1 cases can be run." and message in result.cases[0].error


def test_incompatible_model_fails_in_plan(tmp_path, model):
    cases, copy = write_cases(tmp_path / "cases", 2), shutil.copytree(model, tmp_path / "model")
    (cases / "p001/p001_flair.nii.gz").unlink()
    card = json.loads((copy / "card.json").read_bytes())
    card["preprocessing"]["orientation"], card["network"]["mirror_axes"] = "native", []
    card["inputs"][1]["required"] = True
    (copy / "card.json").write_text(json.dumps(card))
    first, second = build_plan(cases, "segment", options={"model": copy}).cases
    assert "orientation" in first.error and "flair" in second.error
    assert build_plan(cases, "segment", options={"model": copy, "orientation": "RAS"}).summary.startswith(
        "1 of 2"
    )


def test_plan_lists_unused_scans_and_skipped_entries(tmp_path):
    write_study(tmp_path / "x/p1", ["T1 post", "localizer"])
    create_files(tmp_path / "x", "p2/t1ce.nii p2/dwi.nii viewer/start.exe atlas.nii")
    result = build_plan(tmp_path / "x", identifiers=True)
    (localizer,), (diffusion,) = (case.unused for case in result.cases)
    assert "'localizer'" in localizer and diffusion.startswith("dwi.nii")
    assert result.warnings[0].endswith("left out: viewer.") and result.warnings[1].endswith(
        "left out: atlas.nii."
    )
    assert [row[-1] for row in result.to_table().rows] == [localizer, diffusion]


@pytest.mark.parametrize(
    ("first", "second", "case_count"),
    [
        ({"PatientName": "Müller^Jörg"}, {"PatientName": "MUELLER^JOERG"}, 1),
        ({"PatientName": "Müller^Jörg"}, {"PatientName": "Jorg Muller"}, 1),
        ({"PatientName": "Strauß^A"}, {"PatientName": "STRAUSS^ANNA", "PatientBirthDate": ""}, 1),
        ({"PatientName": "O'Brien^A", "PatientSex": "F"}, {"PatientName": "OBRIEN^A"}, 1),
        ({"PatientName": "Müller^Jörg"}, {"PatientName": "Meier^Jörg"}, 2),
        ({"PatientName": "Anonymous", "PatientSex": "F"}, {"PatientName": "Anonymous", "PatientSex": "M"}, 2),
        ({"PatientID": "ANON", "PatientSex": "F"}, {"PatientID": "ANON", "PatientSex": "M"}, 2),
        ({"PatientName": "Anonymous^1"}, {"PatientName": "Anonymous^2"}, 2),
        ({"PatientID": "0007730412"}, {"PatientID": "7730412"}, 2),
    ],
)
def test_studies_are_joined_only_for_one_patient(tmp_path, first, second, case_count):
    write_study(tmp_path / "x/p/a", ["T1 post"], "20240101", size=4, **first)
    write_study(tmp_path / "x/p/b", ["T1 post"], "20240104", size=4, **second)
    assert [len(case.inputs) for case in build_plan(tmp_path / "x").cases] == [3 - case_count] * case_count


def test_listed_series_of_different_sex_fail_the_case(tmp_path):
    for sex in "FM":
        write_study(tmp_path / sex, ["T1 post"], PatientName="Anonymous", PatientID="", PatientSex=sex)
    (tmp_path / "list.csv").write_text("case,t1ce,preop_t1ce\na,F/SE1,M/SE1\n")
    assert "different patients" in build_plan(tmp_path / "list.csv").cases[0].error


def test_list_into_a_flat_directory_reads_each_series_a_constant_number_of_times(tmp_path, monkeypatch):
    accesses = []

    def count_access(series, name):
        accesses.append(name)
        return object.__getattribute__(series, name)

    def count_accesses(case_count):
        flat = tmp_path / f"flat{case_count}"
        write_study(flat, ["T1 post"] * case_count, size=2)
        for path in list(flat.glob("*/*")):
            path.rename(flat / f"{path.parent.name}{path.name}")
        rows = "".join(f"{n},{flat.name}/SE{n + 1}IM0\n" for n in range(case_count))
        (tmp_path / "list.csv").write_text(f"case,t1ce\n{rows}")
        accesses.clear()
        assert len(build_plan(tmp_path / "list.csv").cases) == case_count
        return accesses.count("files")

    monkeypatch.setattr(IndexedSeries, "__getattribute__", count_access)
    assert count_accesses(40) == 4 * count_accesses(10)
