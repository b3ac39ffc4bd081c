import json

import pytest

from oncoslice.core.errors import InputError
from oncoslice.datasets.cases import parse_labels
from oncoslice.datasets.discovery import find_cases, find_masks


def create_files(directory, names):
    for name in names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def summarize_cases(collection):
    return {case.name: (sorted(case.images), case.mask and case.mask.name) for case in collection.cases}


LAYOUTS = {
    "case folders": (
        "p_1/p_1_t1ce.nii.gz p_1/p_1_preop_t1ce.nrrd p_1/p_1_seg.nii.gz p_1/._p_1_t1.nii.gz p_1/notes.txt "
        "007/x_T1.nii 007/x_T1CE.nii 007/x_seg.nii .staging-1/x_t1.nii",
        {"007": (["t1", "t1ce"], "x_seg.nii"), "p_1": (["preop_t1ce", "t1ce"], "p_1_seg.nii.gz")},
    ),
    "DICOM and Slicer": (
        "a/flair/IM1 a/a_t1ce/IM1 a/Segmentation.seg.nrrd",
        {"a": (["flair", "t1ce"], "Segmentation.seg.nrrd")},
    ),
    "BraTS 2023": (
        "B-GLI-1-000/B-GLI-1-000-t1c.nii.gz B-GLI-1-000/B-GLI-1-000-t2f.nii.gz "
        "B-GLI-1-000/B-GLI-1-000-seg.nii.gz",
        {"B-GLI-1-000": (["flair", "t1ce"], "B-GLI-1-000-seg.nii.gz")},
    ),
    "HECKTOR 2021": (
        "CHGJ007/CHGJ007_ct.nii.gz CHGJ007/CHGJ007_pt.nii.gz CHGJ007/CHGJ007_gtvt.nii.gz",
        {"CHGJ007": (["ct", "pet"], "CHGJ007_gtvt.nii.gz")},
    ),
    "HECKTOR 2022": (
        "imagesTr/CHUM-001__CT.nii.gz imagesTr/CHUM-001__PT.nii.gz labelsTr/CHUM-001.nii.gz",
        {"CHUM-001": (["ct", "pet"], "CHUM-001.nii.gz")},
    ),
    "crossMoDA": (
        "crossmoda_1_ceT1.nii.gz crossmoda_1_Label.nii.gz crossmoda_106_hrT2.nii.gz",
        {"crossmoda_1": (["t1ce"], "crossmoda_1_Label.nii.gz"), "crossmoda_106": (["t2"], None)},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_recognized(tmp_path, layout):
    names, expected = LAYOUTS[layout]
    assert summarize_cases(find_cases(create_files(tmp_path, names))) == expected


def test_nnunet_raw_names_channels_and_labels(tmp_path):
    create_files(tmp_path, "imagesTr/la_3_0000.nii.gz imagesTr/la_3_0001.nii.gz labelsTr/la_3.nii.gz")
    labels = {"background": 0, "whole": [1, 2], "core": 2}
    (tmp_path / "dataset.json").write_text(
        json.dumps({"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels})
    )
    collection = find_cases(tmp_path)
    assert collection.cases[0].get_image_path("T2").name == "la_3_0000.nii.gz"
    assert (collection.image_names, collection.labels) == (["t2", "adc"], {"whole": (1, 2), "core": (2,)})


@pytest.mark.parametrize(
    "names",
    [
        "p_1.nii.gz p_2.seg.nrrd",
        "p_1_seg.nii.gz p_1_t1.nii.gz p_2_seg.nii.gz",
        "p_1/segmentation.seg.nrrd p_1/brain_mask.nrrd p_2/segmentation.seg.nrrd cohort.csv",
        "p_1/prediction.nii.gz p_2/prediction.nii.gz",
    ],
)
def test_masks_pair_by_case_name(tmp_path, names):
    assert [case.name for case in find_masks(create_files(tmp_path, names)).cases if case.mask] == [
        "p_1",
        "p_2",
    ]


def test_duplicate_files_invalidate_only_their_input(tmp_path):
    case = find_cases(create_files(tmp_path, "a/a_t1.nii a/a_t1.nii.gz a/a_t2.nii")).cases[0]
    assert case.get_input_error("t2") is None
    assert case.get_input_error("t1") == "both a_t1.nii and a_t1.nii.gz could be its 't1'"
    assert case.get_input_error("t2", "seg") == "it has no mask"


def test_sessions_share_one_patient(tmp_path):
    create_files(
        tmp_path, "BraTS-GLI-00008-000/t1.nii BraTS-GLI-00008-001/t1.nii sub-1_ses-2/t1.nii x-001/t1.nii"
    )
    patients = [case.patient for case in find_cases(tmp_path).cases]
    assert patients == ["BraTS-GLI-00008", "BraTS-GLI-00008", "sub-1", "x-001"]


@pytest.mark.parametrize(
    "text",
    [
        "case,t1ce,seg,patient\n007,s/é.nii,s/m.nii,P 1\n=8,s/b.nii,,\n",
        '\ufeffCase;T1CE;Seg;Patient\r\n007;s\\é.nii;s\\m.nii;P 1\r\n;;;\r\n"\'=8";s\\b.nii;;\r\n',
        "sep=;\nMy study, 2024;;;;\n\n; Case ;t1c;Mask;patient\n;007 ; s/é.nii;s/m.nii;P 1\n;=8;s/b.nii\n\n",
        'case\tt1ce\tseg\tpatient\n007\t"""s/é.nii"""\ts/m.nii\tP 1\n=8\ts/b.nii\t\t\n',
    ],
)
def test_spreadsheet_variants_give_same_cases(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    first, second = find_cases(tmp_path / "cases.csv").cases
    assert (first.name, first.patient, first.mask) == ("007", "P 1", tmp_path / "s/m.nii")
    assert first.images == {"t1ce": tmp_path / "s/é.nii"}
    assert (second.name, second.patient, second.mask) == ("=8", "=8", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"id,t1\n1,a.nii\n", "no column named 'case'"),
        (b"case,t1\n1,a.nii\n1,b.nii\n", "Line 3 .* repeats the case '1'"),
        (b"case,t1\n,a.nii\n", "Line 2 .* no case name"),
        (b"case,t1\n1,a,b.nii\n", "Line 2 .* more cells"),
        (b"case,t1,T1\n1,a.nii,b.nii\n", "more than one 't1'"),
        (b"case,t1\n\x81,a.nii\n", "CSV UTF-8"),
        (b"case,t1\n", "lists no cases"),
    ],
)
def test_ambiguous_case_lists_are_rejected(tmp_path, text, message):
    (tmp_path / "cases.csv").write_bytes(text)
    with pytest.raises(InputError, match=message):
        find_cases(tmp_path / "cases.csv")


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="There are no cases"):
        find_cases(tmp_path)


def test_parse_labels_validates_definitions():
    assert parse_labels(["core = 1, 4", "Edema"]) == {"core": (1, 4), "Edema": ("Edema",)}
    for invalid in ["a="], ["a=0"], ["1,2"], ["a=1", "A=2"]:
        with pytest.raises(InputError):
            parse_labels(invalid)
