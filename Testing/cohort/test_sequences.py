"""Which series or file each input of a cohort gets, and why the others are left out."""

import pydicom
import pytest
from imaging.dicom_files import write_series

from cohort.cohorts import generate_scan, write_study
from cohort.test_plan import get_labels, get_series_numbers
from oncoslice.cohort.candidates import create_series_candidate
from oncoslice.cohort.input_selection import InputSelector
from oncoslice.cohort.request import CohortRequest
from oncoslice.cohort.task import InputSpec
from oncoslice.datasets.dicom_index import index_series
from oncoslice.datasets.files import iter_files
from oncoslice.datasets.series_classifier import classify_series, describe_conflict, read_first_series

AGENT = {"ContrastBolusAgent": "Gadovist"}


def plan_case(source, task="glioma", **options):
    (case,) = CohortRequest(task, source, source.parent / "out", options=options).build_plan().cases
    return case


def create_files(directory, names):
    for name in names.split():
        (directory / "p1" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "p1" / f"{name}.nii.gz").touch()
    return directory


def create_timing(sequence, repetition, echo, inversion=None):
    tags = {"ScanningSequence": sequence, "RepetitionTime": repetition, "EchoTime": echo}
    return tags | ({"InversionTime": inversion} if inversion else {})


def create_dataset(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def test_no_series_without_contrast_is_the_t1ce(tmp_path):
    names = ["T1 W/O GAD", "T1 C-", "T1 pre gadolinium", "T1 post resection", "SUB T1 POST", "T1 tra ohne KM"]
    spines = ["L-SPINE SAG T1 POST", ("SAG T1 POST", {"BodyPartExamined": "LSPINE"})]
    export = write_study(tmp_path / "x", [*names, *spines, ("T1 W/O CONTRAST", AGENT)], size=2)
    assert "no t1ce" in plan_case(export).error


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (["3D T1 sans gado", "3D T1 gado", "3D FLAIR"], {"t1ce": 2, "t1": 1, "flair": 3}),
        (["T1 AX PRE C", "T1 AX POST C", "AX FLAIR"], {"t1ce": 2, "t1": 1, "flair": 3}),
        (["T1 mdc", "T1 senza mdc", "L-spine T1 mdc", "SUB T1 POST"], {"t1ce": 1, "t1": 2}),
        (["AX T1 POST", ("t2_fl2d_tra_hemo", create_timing("GR", 800, 20))], {"t1ce": 1}),
        (["AX T1 POST", ("AX T2", create_timing("GR", 800, 20))], {"t1ce": 1}),
        (["AX T1 POST", ("AX T2", create_timing("IR", 4000, 60, 150))], {"t1ce": 1}),
        (["AX T1 POST", ("AX FLAIR", create_timing("IR", 2000, 20, 860))], {"t1ce": 1, "t1": 2}),
        (["AX T1 POST", ("AX FLAIR", create_timing("SE", 4000, 100))], {"t1ce": 1}),
        (["AX T1 POST", ("t2_tirm_tra", create_timing("IR", 9000, 90, 2500))], {"t1ce": 1, "flair": 2}),
        (["AX T1 POST", ("AX T1 +C", create_timing("SE", 4000, 100))], {"t1ce": 1}),
        ([("T1 +C", {"SeriesTime": "101000"}), ("T1", {"SeriesTime": "102000"})], {"t1ce": 1}),
        ([("T1 +C", {"SeriesTime": "101000"}), ("T1", {"SeriesTime": "095000"})], {"t1ce": 1, "t1": 2}),
        (["T1 +C", ("T1", {"ContrastBolusAgent": "NONE"})], {"t1ce": 1, "t1": 2}),
    ],
)
def test_series_are_classified_by_name_and_timing(tmp_path, series, expected):
    assert get_series_numbers(plan_case(write_study(tmp_path / "x", series, size=2))) == expected


@pytest.mark.parametrize(
    ("preferred", "other", "rule"),
    [
        ("3D_AX_T2_SPACE", "2D_AX_T2", "3D acquisition"),
        (("T2", {"MRAcquisitionType": "3D"}), ("T2", {"MRAcquisitionType": "2D"}), "3D acquisition"),
        (("T2", {"SpacingBetweenSlices": 3}), ("T2", {"SpacingBetweenSlices": 5}), "thinner slices"),
        (("T2", {"SpacingBetweenSlices": 60}), ("T2 3D", {"SpacingBetweenSlices": 1}), "covers 100 mm"),
        ("T2", ("T2 3D", {"ImageType": ["DERIVED", "SECONDARY"]}), "original, not derived"),
        ("T2 tra", "T2 cor", "axial"),
    ],
)
def test_the_plan_shows_the_rule_that_chose_between_two_t2s(tmp_path, preferred, other, rule):
    case = plan_case(write_study(tmp_path / "x", ["T1 +C", preferred, other], size=2))
    assert get_series_numbers(case) == {"t1ce": 1, "t2": 2}
    assert f"preferred of 2 ({rule})" in get_labels(case)["t2"]


def test_each_omitted_series_has_a_reason(tmp_path):
    write_study(tmp_path, ["T1 +C", "T2 3D", "T2", "T1 +C SUB", "L-spine T2", "FLAIR", "unknown"], size=2)
    candidates = [
        create_series_candidate(series, tmp_path) for series in index_series(iter_files(tmp_path)).series
    ]
    selector = InputSelector(
        [InputSpec(name, False, "mr") for name in ("t1ce", "t2", "flair")], {"flair": "none"}
    )
    assert list(selector.select_inputs({}, candidates)) == ["t1ce", "t2"]
    assert [selector.explain_omission(candidate) for candidate in candidates[2:]] == [
        "another t2 is preferred: 3D acquisition",
        "a subtraction",
        "not a scan of the whole brain",
        "--take flair=none",
        "not recognized as any input",
    ]


@pytest.mark.parametrize(("administered", "expected"), [(None, "t1ce"), ("YES", "t1ce"), ("NO", "t1")])
def test_enhanced_files_give_agent_and_timing(tmp_path, administered, expected):
    write_series(tmp_path / "series", generate_scan(0, 2), SeriesDescription="brain")
    path = next(iter_files(tmp_path))
    header = pydicom.dcmread(path)
    header.ContrastBolusAgentSequence = [create_dataset(CodeMeaning="Gadolinium")]
    header.SharedFunctionalGroupsSequence = [
        create_dataset(
            MRTimingAndRelatedParametersSequence=[create_dataset(RepetitionTime=2300)],
            MRModifierSequence=[create_dataset(InversionTimes=[900.0])],
        )
    ]
    usage = [create_dataset(ContrastBolusAgentAdministered=administered)] if administered else []
    header.PerFrameFunctionalGroupsSequence = [
        create_dataset(
            MREchoSequence=[create_dataset(EffectiveEchoTime=3.0)], ContrastBolusUsageSequence=usage
        )
    ]
    header.save_as(path)
    assert classify_series(index_series([path]).series[0]).kind == expected


def test_a_low_dose_ct_is_a_ct_and_a_dose_report_is_not(tmp_path):
    export = write_study(
        tmp_path / "x", ["Dose Report", "Low Dose CT", "PET WB", "WB NAC"], size=2, Modality="CT"
    )
    for path in export.glob("SE[34]/*"):
        header = pydicom.dcmread(path)
        header.Modality = "PT"
        header.save_as(path)
    assert get_series_numbers(plan_case(export, "headneck", point=["0,0,0"])) == {"pet": 3, "ct": 2}


def test_a_lone_presurgical_study_is_not_postoperative(tmp_path):
    export = write_study(tmp_path / "x", ["T1 +C"], size=2, StudyDescription="MRI brain presurgical")
    assert "no study from after surgery" in plan_case(export).error
    assert get_series_numbers(plan_case(export, stage="preop")) == {"t1ce": 1}


@pytest.mark.parametrize("names", ["post/t1 post/flair", "p1_post_t1 p1_flair", "pre/t1 post/t1"])
def test_post_as_a_time_point_is_not_contrast(tmp_path, names):
    assert "no t1ce" in plan_case(create_files(tmp_path / "x", names)).error


@pytest.mark.parametrize(
    "expected",
    [
        {"t1ce": "post/t1ce", "t1": "post/t1", "flair": "post/flair", "preop_t1ce": "pre/t1ce"},
        {"t1ce": "p1_post_t1ce", "t1": "p1_post_t1", "preop_t1ce": "p1_pre_t1ce"},
        {"t1ce": "p1_t1ce_post", "t1": "p1_t1_post", "preop_t1ce": "p1_t1ce_pre"},
        {"t1ce": "p1_t1_post", "t1": "p1_t1_pre", "flair": "p1_flair"},
        {"t1ce": "postop/t1ce", "preop_t1ce": "preop/t1ce"},
    ],
)
def test_file_layouts_bind_scans_and_no_anatomical_mask(tmp_path, expected):
    masks = " ".join(f"preop/{name}_mask" for name in ("brain", "skull", "ventricle", "cavity"))
    case = plan_case(create_files(tmp_path / "x", " ".join([*expected.values(), masks])))
    assert get_labels(case) == {name: f"{path}.nii.gz" for name, path in expected.items()}


def test_dicom_directories_give_stage_and_input(tmp_path):
    expected = {"t1ce": "post/t1ce", "t1": "post/t1", "flair": "post/flair", "preop_t1ce": "pre/t1ce"}
    for path in expected.values():
        study = {"StudyInstanceUID": "1.2.1" if "pre" in path else "1.2.2", "PatientID": "5550123"}
        write_series(tmp_path / "x/p1" / path, generate_scan(0, 2), **study)
    directories = {name: source.files[0].parent for name, source in plan_case(tmp_path / "x").inputs.items()}
    assert directories == {name: tmp_path / "x/p1" / path for name, path in expected.items()}


@pytest.mark.parametrize(
    ("description", "tags", "input_name", "expected"),
    [
        ("T1 W/O GAD", {}, "t1ce", "a T1 without contrast"),
        ("T1 POST", {}, "t1", "a T1 with contrast"),
        ("AX T2", {}, "flair", None),
        ("AX T2", create_timing("SE", 4000, 100), "flair", "a T2"),
        ("FLAIR", {}, "preop_t1ce", "a FLAIR"),
        ("SUB T1 POST", {}, "t1ce", "a subtraction"),
        ("t1_mprage", {}, "t1ce", None),
        ("t1_mprage", AGENT, "t1", None),
        ("T1 pre", AGENT, "t1ce", None),
        ("", {}, "t1ce", None),
    ],
)
def test_header_conflicts_need_explicit_evidence(tmp_path, description, tags, input_name, expected):
    write_series(tmp_path / "series", generate_scan(0, 2), SeriesDescription=description, **tags)
    conflict = describe_conflict(read_first_series(tmp_path / "series"), input_name)
    assert conflict == (expected and f"its DICOM header describes {expected}")


def test_a_list_with_swapped_studies_fails(tmp_path):
    for name, date in ("early", "20240102"), ("late", "20240105"):
        write_study(tmp_path / "x" / name, ["T1 +C"], date, size=2)
    (tmp_path / "x/cases.csv").write_text("case,t1ce,preop_t1ce\np1,early,late\n")
    assert "may be swapped" in plan_case(tmp_path / "x/cases.csv").error


def test_no_rule_chooses_between_two_stages_in_one_study(tmp_path):
    export = write_study(tmp_path / "x", ["T1 +C post-op", "T1 +C pre-op"], size=2)
    assert "not clear which scan is the t1ce" in plan_case(export).error


def test_a_directory_named_as_the_t1ce_fails_if_its_header_denies_contrast(tmp_path):
    write_series(tmp_path / "x/p1/t1ce", generate_scan(0, 2), SeriesDescription="T1 W/O CONTRAST")
    assert "describes a T1 without contrast" in plan_case(tmp_path / "x").error
