"""The time points of follow-up cohorts."""

import pytest
import SimpleITK as sitk

from cohort.cohorts import SECRETS, generate_scan, write_study
from oncoslice.cohort.request import CohortRequest


def write_scans(root, *directories, names=("t1ce", "flair")):
    for directory in directories:
        (root / directory).mkdir(parents=True)
        for name in names:
            sitk.WriteImage(generate_scan(0, 4), root / directory / f"{name}.nii.gz")
    return root


def build_plan(source, tmp_path, **arguments):
    return CohortRequest("glioma", source, tmp_path / "out", {"stage": "followup"}, **arguments).build_plan()


def list_links(plan):
    assert [case.error for case in plan.cases if case.error] == []
    labels = [case.inputs.get("prior_t1ce") for case in plan.cases]
    priors = [source and source.label.removeprefix("the t1ce of ") for source in labels]
    return [
        (case.subject, case.name, case.day, prior) for case, prior in zip(plan.cases, priors, strict=True)
    ]


@pytest.mark.parametrize(
    ("directories", "names", "days"),
    [
        (["p-tp10", "p-tp2"], ["p-tp2", "p-tp10"], [None, None]),
        (["p/tp10", "p/tp2"], ["p_tp2", "p_tp10"], [None, None]),
        (["p/2024-03-01", "p/2024-01-01"], ["p_day0", "p_day60"], [0, 60]),
        (["p_20240301", "p_20240101"], ["p_20240101", "p_20240301"], [0, 60]),
        (["p/ses-02/anat", "p/ses-01/anat"], ["p_ses-01", "p_ses-02"], [None, None]),
        (["p/week-12", "p/baseline", "p/preop"], ["p_baseline", "p_week-12"], [None, None]),
    ],
)
def test_directories_are_ordered_by_date_or_number(tmp_path, directories, names, days):
    plan = build_plan(write_scans(tmp_path / "cases", *directories, "q"), tmp_path)
    expected = [("p", names[0], days[0], None), ("p", names[1], days[1], names[0]), ("q", "q", None, None)]
    assert list_links(plan) == expected
    assert plan.cases[1].inputs["prior_flair"].files == plan.cases[0].inputs["flair"].files


@pytest.mark.parametrize("directories", [("p/a", "p/b"), ("p/week-6", "p/month-3")])
def test_studies_without_an_order_fail(tmp_path, directories):
    plan = build_plan(write_scans(tmp_path / "cases", *directories), tmp_path)
    assert ["cannot be put in order" in case.error for case in plan.cases] == [True, True]


def test_list_is_linked_by_patient_and_date_with_its_masks(tmp_path):
    write_scans(tmp_path, "a", "b", "c", names=("t1ce", "mask"))
    rows = zip("abc", ("2024-06-01", "2024-01-01", "2024-02-01"), strict=True)
    lines = [f"{name},7730412,{date},{name}/t1ce.nii.gz,{name}/mask.nii.gz" for name, date in rows]
    (tmp_path / "list.csv").write_text("\n".join(["case,patient,date,t1ce,mask", *lines]))
    plan = build_plan(tmp_path / "list.csv", tmp_path)
    assert list_links(plan) == [("b", "b", 0, None), ("b", "c", 31, "b"), ("b", "a", 152, "c")]
    assert plan.cases[2].inputs["prior_mask"].paths == [tmp_path / "c/mask.nii.gz"]


def test_dicom_patient_is_split_by_date_without_identifiers(tmp_path):
    studies = {"20240601": "", "20240101": "MRI pre-op", "20240201": "", "20240301": "", "20240401": ""}
    for date, description in studies.items():
        series = ["T2 FLAIR"] if date == "20240401" else ["T1 post contrast", "T2 FLAIR"]
        write_study(tmp_path / "export/Lindqvist" / date, series, date, 3, StudyDescription=description)
    plan = build_plan(tmp_path / "export", tmp_path)
    assert [case.day for case in plan.cases] == [0, 29, 60, 121]
    assert "has no t1ce" in plan.cases[2].error
    assert plan.cases[3].inputs["prior_t1ce"].files == plan.cases[1].inputs["t1ce"].files
    assert plan.cases[3].name == f"{plan.cases[3].subject}_day121"
    assert not any(secret in plan.format_text() for secret in (*SECRETS, *studies))
    later = build_plan(tmp_path / "export", tmp_path, take={"study": "2"})
    assert [case.name for case in later.cases] == [case.name for case in plan.cases[1:]]
    assert "prior_t1ce" not in later.cases[0].inputs
