import pytest

from oncoslice.datasets.sequence_classifier import parse_node_name
from oncoslice.glioma.input_suggestion import InputCandidate, suggest_inputs


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("t1ce", "BraTS2021_00005_t1ce|BraTS-GLI-00005-100-t1c|5: t1_mprage_sag_post|AX T1 +C|T1w_GD|ceT1"),
        ("t1ce", "Ax T1 FLAIR post contrast|sub-01_ce-gad_T1w|T1 KM|postop T1ce|3D FSPGR C+"),
        ("t1", "BraTS-GLI-00005-100-t1n|T1|post-op T1|Sag T1 FLAIR|T1 pre contrast|t1_mprage_sag|sub-01_T1w"),
        ("flair", "case_flair|BraTS-GLI-00005-100-t2f|Ax T2 FLAIR|t2_tirm_tra_dark-fluid|FLAIR post"),
        ("t2", "7: t2_tse_tra|BraTS-GLI-00005-100-t2w|T2_1"),
        ("mask", "BraTS2021_00005_seg|t1ce_mask"),
        (None, "MRHead|T2*|t2_star|T1 post subtraction|ADC map|patient1|CT1000|T12 vertebra"),
    ],
)
def test_parse_node_name_recognizes_common_conventions(kind, names):
    assert {name: parse_node_name(name).kind for name in names.split("|")} == dict.fromkeys(
        names.split("|"), kind
    )


def suggest_by_name(names, stage="postop", t1ce=None):
    scans = [InputCandidate(*name) if isinstance(name, tuple) else InputCandidate(name) for name in names]
    return {key: scans[index].name for key, index in suggest_inputs(scans, stage, t1ce).items()}


def test_stage_selects_time_point():
    names = ["pre-op T1ce", "pre-op FLAIR", "pre-op mask", "post-op T1ce", "post-op T1"]
    assert suggest_by_name(names, "preop") == {"t1ce": "pre-op T1ce", "flair": "pre-op FLAIR"}
    assert suggest_by_name(names) == {
        "t1ce": "post-op T1ce",
        "t1": "post-op T1",
        "preop_t1ce": "pre-op T1ce",
        "preop_mask": "pre-op mask",
    }


def test_patients_are_never_mixed():
    names = ["a_t1ce", "a_flair", "a_t2", "b_t1ce", "b_flair"]
    assert suggest_by_name(names) == {}
    assert suggest_by_name(names, t1ce=3) == {"t1ce": "b_t1ce", "flair": "b_flair"}
    studies = [("5: T1 post", "A"), ("7: FLAIR", "A"), ("5: T1 post", "B"), ("9: T2", "B")]
    assert suggest_by_name(studies, t1ce=2) == {"t1ce": "5: T1 post", "t2": "9: T2"}


def test_ambiguous_candidates_are_not_suggested():
    assert suggest_by_name(["5: T1 post", "7: FLAIR ax", "8: FLAIR sag"]) == {"t1ce": "5: T1 post"}
