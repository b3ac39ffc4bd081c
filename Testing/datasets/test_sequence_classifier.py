"""Series descriptions, file paths and input names."""

import pytest

from oncoslice.datasets.cases import canonicalize_name
from oncoslice.datasets.discovery import find_cases
from oncoslice.datasets.sequence_classifier import get_input_name, parse_scan_name

DESCRIPTIONS = {
    "t1": """T1 (-) GAD|T1 WO AX|T1 post partial resection|T1 post GTR|T1 kein KM|T1 sans et avec gado
    |T1 W/O GAD|T1 W/O CONTRAST|T1 C-|T1 C- AX|AX T1 -C|AX T1-C|T1C-|T1 (C-)|T1 pre gadolinium
    |T1 WO|T1wo|T1 post resection|T1 post-op|T1 POST RT|T1 post fossa|T1 non-contrast|T1 noncon|T1 NoGad
    |T1 tra ohne KM|3D T1 sans gado|T1 sans produit de contraste|T1 sans injection|T1 AX PRE C
    |T1 sin contraste|T1 s/c|T1 s/ Gd|T1 senza mdc|T1 senza mezzo di contrasto|T1 sem contraste
    |T1 zonder contrast|T1 utan kontrast|T1 -K|T1 o. KM|T1 bez kontrastu|t1_mprage_nativ|T1 vor KM
    |T1 без контраста|T1 unenhanced|T1 GD PRE|T1 post-op w/o gad|T1 no IV contrast|3D_AX_T1_precontrast
    |T1PreContrast|sT1W_3D_TFE|Sag T1 FLAIR|T1 w/o FS|T1 W/WO|T1 FOV 24 cm|3D_SAG_T1_MP2RAGE
    |T1 pre Dotarem|T1 PRE-GD|T1_W_O_GAD|T1 KM-|T1 post surgery""",
    "t1ce": """T1 mdc|T1 con contraste|T1 Gadovist|T1 Dotarem|T1 MultiHance|T1 gadobutrol|T1 AX POST C
    |3D T1 gado|AX T1 +C|T1+C|T1C+|T1 C+|T1 w/ contrast|T1 w/o FS +C|T1 sans FS gado|T1 mit KM|T1 nach KM
    |T1 c/c|T1 +K|T1 pós contraste|T1 avec injection|T1 met contrast|T1 z kontrastem|T1 после контраста
    |POST AX T1|T1 - GD|T1 post resection +C|T1 +C pre-op|3D_AX_T1_postcontrast|T1PostGd
    |t1_mprage_sag_post|MPRAGE+C|3DT1 GD|Ax T1 FLAIR post contrast|T1 Gd-DTPA|T1 CE|T1-CE|AX T1 FS POST
    |T1 POST GD pre-RT|T1 contrast-enhanced""",
    "flair": """Ax T2 FLAIR|t2_tirm_tra_dark-fluid|t2_spc_da-fl_sag|FLAIR post|3D_Brain_VIEW_FLAIR
    |T2FLAIR|3DFLAIR""",
    "t2": "t2_tse_tra|T2W_TSE|2D_AX_T2_BLADE|Ax T2 PROPELLER|T2 post gad|hrT2|t2_ci3d_tra|AxT2",
    None: """T1 POST - PRE|T1 POST SUBTR|T2 hemosiderin
    |SUB T1 POST|T1 post subtraction|T1 KM Subtraktion|t1_mprage_post_SUB|T2*|t2_star|T2star
    |Ax T2 GRE|T2W_FFE|t2_fl2d_tra_hemo|t2_swi_tra|T2 STIR|pd+t2_tse_tra|T1 map|DCE T1 +C|T1 POST MIP
    |T12 vertebra|MRHead""",
}
PATHS = {
    ("t1", "postop"): "post/t1|p1_post_t1|postop/T1|ses-post/anat/sub-01_ses-post_T1w|post/t1_pre|t1_postop",
    ("t1", "preop"): "pre/t1|presurgical/t1",
    (
        "t1ce",
        "preop",
    ): "pre/t1ce|pre/ce_t1|pre_ceT1|t1ce_pre|pre/t1_post|sub-1_ses-preop_ce-gad_T1w|preop_t1c",
    ("t1ce", "postop"): "post/t1ce|post/t1ce/image|t1gd_post",
    ("t1ce", None): "t1post|5_T1_post_gd|UCSF-PDGM-0004_T1gad_bias|post_contrast/t1|sub-1_acq-post_T1w|CT1",
    ("t1", None): "sub-01_T1w|sub-01_ce-none_T1w|t1pre|native|pt_01_t1|BraTS-GLI-00005-100-t1n",
    ("mask", "preop"): "preop/seg|preop/mask|preop/tumor_mask|preop/brain_tumor_seg|pre/t1ce_mask",
    ("other_mask", "preop"): """preop/brain_mask|preop/brainmask|preop/skull_mask|preop/ventricles_seg
    |preop/cavity_mask|preop/t1ce_bet_mask|preop/sub-1_desc-brain_mask|preop/BrainMask|preop/wm_seg""",
    ("ct", None): "low_dose_ct|CT_native|CTres",
    ("pet", None): "PT|suv|pet_ac",
    (None, None): "pet_nac|t1ce_sub|pet_ct|patient1",
}


def split_names(text):
    return [name.strip() for name in text.split("|")]


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_series_descriptions_have_the_expected_kind(kind):
    kinds = {name: parse_scan_name(name).kind for name in split_names(DESCRIPTIONS[kind])}
    assert kinds == dict.fromkeys(kinds, kind)


@pytest.mark.parametrize("expected", PATHS, ids=str)
def test_paths_have_the_expected_kind_and_stage(expected):
    parsed = {name: parse_scan_name(name, is_path=True) for name in split_names(PATHS[expected])}
    assert {name: (item.kind, item.stage) for name, item in parsed.items()} == dict.fromkeys(parsed, expected)


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        (
            "preop",
            "presurgical|MRI pre-surgical planning|Preop|prä-OP|IRM préopératoire|RM prequirúrgica|vor OP",
        ),
        (
            "postop",
            "post resection|s/p craniotomy|MRT nach OP|RM post-operatoria|postsurgical|pós-operatório",
        ),
        (None, "MRI brain pre and post contrast|MRI BRAIN W/WO|pre-op vs post-op|post optic nerve|post RT"),
    ],
)
def test_study_descriptions_have_the_expected_stage(stage, names):
    stages = {name: parse_scan_name(name).stage for name in split_names(names)}
    assert stages == dict.fromkeys(stages, stage)


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (
            "t1ce",
            "t1ce|t1c|T1Gd|t1gad|t1wce|ceT1|t1post|t1contrast|T1-CE|T1-c|T1w_CE|T1 (contrast)|T1 KM|T1+C",
        ),
        ("t1", "t1|T1w|t1n|t1pre|T1 (MPRAGE)|T1 C-|T1_native"),
        ("flair", "FLAIR|t2f|t2flair|T2-FLAIR"),
        ("t2", "t2|T2w|hrT2"),
        ("preop_t1ce", "preop_t1ce|preopt1c|Pre-op T1c|preop-t1ce"),
        ("preop_mask", "preop_mask|preop tumor|preop_seg"),
        ("brain", "brain|brain_mask"),
        ("ct", "CT|cta|CTres"),
        ("pet", "pet|PT|SUV"),
        (None, "t2_sag|flair_post|post_t1|t1_mask|mask|adc|pre|post|mprage|t1_t1ce|T1c_bias|input0|ac|0000|"),
    ],
)
def test_input_names_have_the_expected_meaning(expected, names):
    meanings = {name: get_input_name(name) for name in split_names(names)}
    assert meanings == dict.fromkeys(meanings, expected)


def test_canonical_keeps_the_autopet_names_distinct():
    assert [canonicalize_name(name) for name in ("CT", "CTres", "PET", "SUV")] == [
        "ct",
        "ctres",
        "pet",
        "suv",
    ]


def choose_input_names(directory, names, asked=(), stored_names=()):
    from oncoslice.training.inputs import choose_inputs

    for name in names.split():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / f"{name}.nii.gz").touch()
    data = find_cases(directory)
    inputs = choose_inputs(data, asked, None, [], stored_names)
    assert not any(case.get_input_error(*inputs) for case in data.cases)
    return list(inputs)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("p1/p1_t1post p1/p1_t2flair p2/p2_t1ce p2/p2_flair", ["t1ce", "flair"]),
        ("p1_t1post p1_t2flair p1_seg", ["t1ce", "flair"]),
        ("p1_t1_post p1_t1_pre p1_t2_flair p1_seg", ["t1ce", "t1", "flair"]),
        ("p1_t2_flair p1_t2_t1ce p1_t2_seg", ["t1ce", "flair"]),
        ("p1/3_AX_FLAIR p1/5_T1_post_gd p2/4_FLAIR_tra p2/9_T1_KM", ["t1ce", "flair"]),
        ("p1/p1_t2_ax p1/p1_t2_sag", ["t2_ax", "t2_sag"]),
    ],
)
def test_training_inputs_get_standard_names(tmp_path, names, expected):
    assert choose_input_names(tmp_path, names) == expected


@pytest.mark.parametrize("argument", ["asked", "stored_names"])
def test_training_keeps_given_and_stored_names_in_their_order(tmp_path, argument):
    names = ["ax_flair", "t1post"]
    assert choose_input_names(tmp_path, "p1/p1_t1post p1/p1_ax_flair", **{argument: names}) == names


def test_a_column_heading_keeps_its_minus_sign(tmp_path):
    (tmp_path / "cases.csv").write_text("case,T1 C-,T1 C+\np1,a.nii,b.nii\n")
    (case,) = find_cases(tmp_path / "cases.csv").cases
    assert case.images == {"t1": tmp_path / "a.nii", "t1ce": tmp_path / "b.nii"}
