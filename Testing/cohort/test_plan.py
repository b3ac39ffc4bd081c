"""Selection of each case's inputs. No case is run."""

import shutil

import pytest

from cohort.cohorts import SECRETS, run_cohort, write_study
from oncoslice.cohort.request import CohortRequest
from oncoslice.core.errors import InputError

BRAIN = ("localizer", "t1_mprage_sag", "t1_mprage_sag +C", "t2_tse_dark-fluid_tra", "ep2d_diff_ADC")


def build_plan(source, task="glioma", **arguments):
    return CohortRequest(task, source, source.parent / "out", **arguments).build_plan()


def get_labels(case):
    assert case.error is None
    return {name: source.label for name, source in case.inputs.items()}


def get_series_numbers(case):
    return {name: int(label.split()[2]) for name, label in get_labels(case).items()}


def create_files(directory, names):
    for name in names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def test_series_are_selected_by_header_and_studies_by_date(tmp_path):
    write_study(tmp_path / "x/B", BRAIN[1:3], "20240102")
    write_study(tmp_path / "x/A", BRAIN, "20240105")
    (case,) = build_plan(tmp_path / "x").cases
    assert get_series_numbers(case) == {"t1ce": 3, "t1": 2, "flair": 4, "preop_t1ce": 2}
    assert get_labels(case)["t1ce"] == "MR series 3 't1_mprage_sag +C', 8 images, study 2 of 2, day 3"
    assert {path.parent for path in case.inputs["preop_t1ce"].files} == {tmp_path / "x/B/SE2"}
    assert get_series_numbers(build_plan(tmp_path / "x", options={"stage": "preop"}).cases[0]) == {
        "t1ce": 2,
        "t1": 1,
    }


def test_contrast_and_weighting_come_from_tags_without_keywords(tmp_path):
    agent = {"ContrastBolusAgent": "Gadovist"}
    series = [
        ("AX T1 PRE", agent),
        ("AX T1", agent),
        ("AX T1 MPR", agent | {"ImageType": ["DERIVED", "SECONDARY"]}),
        ("", {"RepetitionTime": 9000, "EchoTime": 110, "InversionTime": 2500}),
        ("Brain", {"RepetitionTime": 4500, "EchoTime": 95}),
    ]
    (case,) = build_plan(write_study(tmp_path / "x", series)).cases
    assert get_series_numbers(case) == {"t1ce": 2, "t1": 1, "flair": 4, "t2": 5}
    assert "identified by its timing" in get_labels(case)["t2"]


def test_take_overrides_ranking(tmp_path):
    export = write_study(tmp_path / "x", ["T1 GD AX", "T1 GD SAG", "FLAIR", "FLAIR repeat"])
    assert get_series_numbers(build_plan(export).cases[0]) == {"t1ce": 1, "flair": 4}
    assert get_series_numbers(build_plan(export, take={"t1c": "cor, sag", "flair": "4"}).cases[0]) == {
        "t1ce": 2,
        "flair": 4,
    }
    assert get_series_numbers(build_plan(export, take={"t1ce": "ax", "flair": "none"}).cases[0]) == {
        "t1ce": 1
    }
    with pytest.raises(InputError, match="no input 'pet'"):
        build_plan(export, take={"pet": "1"})


def test_three_studies_require_surgery_date(tmp_path):
    for date in "20231201", "20240102", "20240105":
        write_study(tmp_path / "x/p1" / date, ["T1 post"], date)
    assert "study 3 of 3, day 35" in build_plan(tmp_path / "x").cases[0].error
    (tmp_path / "x/list.csv").write_text(
        "case,folder,Surgery date\na,p1,2024-01-03\nb,p1,01/03/2024\nc,p1,3.1.24\n"
    )
    first, second, third = build_plan(tmp_path / "x/list.csv").cases
    assert third.inputs == first.inputs
    assert [label[-14:] for label in get_labels(first).values()] == ["3 of 3, day 35", "2 of 3, day 32"]
    assert "YYYY-MM-DD" in second.error


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"date": "20240105"}, {}, "not clear which study"),
        ({"date": ""}, {}, "not clear which study"),
        ({"date": "20240109", "StudyDescription": "MRI pre-op"}, {}, "is the later one"),
        ({"date": "20240101"}, {"series": ["FLAIR"]}, "no t1ce in study 2 of 2"),
    ],
)
def test_preop_scan_is_never_selected_as_postop(tmp_path, first, second, message):
    for name, study in {"a": first, "b": second}.items():
        write_study(tmp_path / "x" / name, **{"series": ["T1 post"]} | study)
    assert message in build_plan(tmp_path / "x").cases[0].error


def test_corrected_pet_and_matching_ct_are_selected(tmp_path):
    frame = {"FrameOfReferenceUID": "1.2.3"}
    series = [("Topogram", {}), ("CT WB", frame), ("CT thorax", {}), ("WB", frame), ("WB", frame)]
    export = write_study(tmp_path / "x", series, Modality="CT")
    import pydicom

    for number, corrections in {4: ["DECY"], 5: ["DECY", "ATTN"]}.items():
        for path in (export / f"SE{number}").iterdir():
            file = pydicom.dcmread(path)
            file.Modality, file.CorrectedImage = "PT", corrections
            file.save_as(path)
    assert get_series_numbers(build_plan(export, "headneck", options={"point": ["0,0,0"]}).cases[0]) == {
        "pet": 5,
        "ct": 2,
    }


def test_flat_export_gets_stable_pseudonyms(tmp_path, capsys):
    flat = tmp_path / "heap"
    flat.mkdir()
    write_study(tmp_path / "a", ["T1 post Lindqvist"])
    write_study(tmp_path / "b", ["T1 post"], PatientName="Okafor^Ben", PatientID="5550123")
    for number, path in enumerate(list(tmp_path.glob("[ab]/*/*"))):
        path.rename(flat / f"IM{number}")
    assert (
        run_cohort("glioma", flat, "-o", tmp_path / "out", "--plan", "--save-list", tmp_path / "key.csv") == 0
    )
    console = capsys.readouterr().out
    assert "2 of 2 cases" in console and not any(word in console for word in (*SECRETS, "Okafor", "5550123"))
    assert not (tmp_path / "out").exists()
    planned, replanned = build_plan(flat).cases, build_plan(tmp_path / "key.csv").cases
    assert [(c.name, c.patient, c.inputs) for c in planned] == [
        (c.name, c.patient, c.inputs) for c in replanned
    ]
    assert [case.name for case in build_plan(flat, identifiers=True).cases] == ["5550123", "7730412"]

    for case in planned:
        (tmp_path / "out" / case.name).mkdir(parents=True)
    write_study(flat / "later addition", ["T1 post"], "20240101")
    assert [case.name for case in build_plan(flat).cases] == [case.name for case in planned]


def test_anonymized_patients_are_not_joined(tmp_path):
    for name, date in ("a", "20240101"), ("b", "20240104"):
        write_study(tmp_path / "x" / name, ["T1 post"], date, PatientID="ANON", PatientName="Anonymous")
    assert [(c.name, list(c.inputs)) for c in build_plan(tmp_path / "x", identifiers=True).cases] == [
        ("a", ["t1ce"]),
        ("b", ["t1ce"]),
    ]


def test_named_directories_are_selected_only_for_one_patient(tmp_path):
    case = write_study(tmp_path / "x/p1", ["unhelpful", "FLAIR"])
    (case / "SE1").rename(case / "T1CE")
    assert get_series_numbers(build_plan(tmp_path / "x").cases[0]) == {"t1ce": 1, "flair": 2}
    shutil.move(write_study(tmp_path / "other", ["T2"], PatientID="5550123") / "SE1", case / "t2")
    assert "different patient IDs" in build_plan(tmp_path / "x").cases[0].error


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/a_t1c.nii a/a_t2f.nii a/a_seg.nii a/a_mask.nii", {"t1ce": "a_t1c.nii", "flair": "a_t2f.nii"}),
        ("a_t1ce.nii a_preop_t1ce.nii a_seg.nii", {"t1ce": "a_t1ce.nii", "preop_t1ce": "a_preop_t1ce.nii"}),
        ("a/5_T1_post_gd.nii a/3_AX_FLAIR.nii", {"t1ce": "5_T1_post_gd.nii", "flair": "3_AX_FLAIR.nii"}),
        (
            "a/anat/a_ce-gad_T1w.nii a/anat/a_T1w.nii",
            {"t1ce": "anat/a_ce-gad_T1w.nii", "t1": "anat/a_T1w.nii"},
        ),
        (
            "a/postop/t1ce.nii a/preop/t1ce.nii a/preop/flair.nii a/preop/seg.nii",
            {"t1ce": "postop/t1ce.nii", "preop_t1ce": "preop/t1ce.nii", "preop_mask": "preop/seg.nii"},
        ),
    ],
)
def test_files_are_selected_by_name_and_reference_is_ignored(tmp_path, names, expected):
    assert {
        case.name: get_labels(case) for case in build_plan(create_files(tmp_path / "x", names)).cases
    } == {"a": expected}


def test_single_input_model_takes_each_file_as_case(tmp_path, model):
    directory = create_files(tmp_path / "x", "la_003.nii.gz la_004.nii.gz")
    planned = build_plan(directory, "segment", options={"model": model}).cases
    assert [(case.name, get_labels(case)) for case in planned][1] == ("la_004", {"t1ce": "la_004.nii.gz"})
    create_files(tmp_path / "y", "la_0000.nii.gz la_0001.nii.gz")
    (case,) = build_plan(tmp_path / "y", "segment", options={"model": model}).cases
    assert get_labels(case) == {"t1ce": "la_0000.nii.gz", "flair": "la_0001.nii.gz"}


def test_case_list_sets_inputs_and_options(tmp_path):
    create_files(tmp_path, "a.nii b.nii m.nii")
    (tmp_path / "list.csv").write_text(
        "Case,T1-Gd,Flare,mask,seg,Stage,Model\n007,a.nii,b.nii,m.nii,b.nii,Pre-op,Skyra\n8,a.nii,,,,IV,\n9,c.nii\n"
    )
    planned = build_plan(tmp_path / "list.csv")
    assert get_labels(planned.cases[0]) == {"t1ce": "a.nii", "mask": "m.nii"}
    assert (planned.cases[0].settings["stage"], planned.cases[0].settings["model"]) == ("preop", None)
    assert "stage is 'IV'" in planned.cases[1].error and "c.nii, does not exist" in planned.cases[2].error
    assert "not used: flare." in planned.warnings[0]


def test_patient_with_only_corrupt_files_is_failed_case(tmp_path):
    write_study(tmp_path / "x/Lindqvist", ["T1 post"])
    create_files(tmp_path / "x", "Okafor/1.dcm Viewer/viewer.exe")
    planned = build_plan(tmp_path / "x")
    assert [(case.name, case.error) for case in planned.cases][1:] == [
        ("unreadable-1", "The case has no t1ce.")
    ]
    assert planned.warnings == ["1 of the folders hold no scans, and were left out: [cases: folder 3]."]
