"""Masks with overlapping structures, of which only some are lesions."""

import json

import pytest
from imaging.dicom_files import write_series

from headneck.nested_structures import (
    EXPECTED_MTV_ML,
    UNION_ML,
    create_scans,
    create_segmentation,
    get_mtv_by_name,
)
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.core.errors import InputError
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.structures import classify_structures
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.write import write_image, write_segmentation
from oncoslice.imaging.segment import ROI_TYPE_CODES, Segment


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nested")
    for name, image in (scans := create_scans()).items():
        write_image(image, directory / f"{name}.nrrd")
    series = write_series(directory / "series", scans["ct"], Modality="CT")
    export_segmentation(create_segmentation(), directory, ["seg", "rtstruct"], series, None)
    write_segmentation(create_segmentation(), directory / "segmentation.seg.nrrd")
    return directory


def measure_mask(mask, **fields):
    return HeadNeckRequest(**create_scans(), mask=mask, with_figures=False, **fields).run()


def read_report(directory):
    return json.loads((directory / "report.json").read_bytes())


@pytest.mark.parametrize("suffix", ["seg.nrrd", "seg.dcm", "rtstruct.dcm"])
def test_each_structure_is_measured_alone_and_the_total_is_their_union(study, suffix):
    result = measure_mask(study / f"segmentation.{suffix}")
    total = result.measurements["total"]
    assert get_mtv_by_name(result.measurements) == EXPECTED_MTV_ML
    assert get_mtv_by_name(result.measurements, "other_structures") == {"PTV": 35.84}
    assert [lesion["suv_max"] for lesion in result.measurements["lesions"]] == [10, 10, 4]
    assert (total["volume_ml"], total["mtv_ml"], total["tlg_g"]) == (UNION_ML, UNION_ML, 10 + 9 * 4 + 2 * 3)
    assert total["mtv41_ml"] == 1 + 4 and "'BODY', 'Parotid_L'" in result.warnings[-1]


def test_a_saved_result_measures_the_same(study, tmp_path):
    command = ["headneck", "--pet", str(study / "pet.nrrd"), "--ct", str(study / "ct.nrrd"), "--mask"]
    for source, output in (study, tmp_path / "first"), (tmp_path / "first", tmp_path / "second"):
        assert main([*command, str(source / "segmentation.seg.nrrd"), "-o", str(output)]) == 0
        assert get_mtv_by_name(read_report(output)) == EXPECTED_MTV_ML


def test_segments_are_selected_by_name():
    result = measure_mask(create_segmentation(), segments=("gtv", "parotid l"))
    assert get_mtv_by_name(result.measurements) == {"GTV": 10, "Parotid_L": 1.25}
    assert get_mtv_by_name(measure_mask(create_segmentation(("BODY", "PTV"))).measurements) == {"PTV": 35.84}
    with pytest.raises(InputError, match=r"no segment 'CTV'\. It has: 'BODY', 'PTV'"):
        measure_mask(create_segmentation(), segments=("CTV",))
    with pytest.raises(InputError, match=r"'BODY', 'Parotid_L'.*--segment"):
        measure_mask(create_segmentation(("BODY", "Parotid_L")))
    with pytest.raises(InputError, match="no --mask"):
        measure_mask(None, segments=("GTV",))


def test_a_cohort_keeps_its_selection_and_overlaps_through_a_review(study, tmp_path):
    paths = ",".join(str(study / name) for name in ("pet.nrrd", "ct.nrrd", "segmentation.seg.nrrd"))
    (tmp_path / "cases.csv").write_text(f"case,pet,ct,mask\na,{paths}\n")
    options = ["--segment", "GTV", "--segment", "Parotid_L", "-o", str(tmp_path / "out")]
    assert main(["cohort", "headneck", str(tmp_path / "cases.csv"), *options]) == 0
    assert get_mtv_by_name(read_report(tmp_path / "out/a")) == {"GTV": 10, "Parotid_L": 1.25}
    review.accept_case(tmp_path / "out", "a", create_segmentation(("GTV", "Parotid_L", "Node", "BODY")))
    assert get_mtv_by_name(read_report(tmp_path / "out/a")) == {"GTV": 10, "Parotid_L": 1.25, "Node": 4}


@pytest.mark.parametrize(
    ("expected", "structures"),
    [
        ("lesion", "GTVp; GTV_Lung; Liver met; Brain metastasis; LN level II; Vertebral body lesion; Tonsil"),
        ("lesion", "Liver:GTV; Tumour:ORGAN; Segment_1:ORGAN; Label 2; Läsion 1; Base of tongue; PET50"),
        ("lesion", "GTV_70Gy; GTV opt; Lesion iso40; SUV 2.5 isocontour; Carotid body tumor; GTV-in-PTV"),
        ("margin", "PTV_7000; CTV n; RCTV63; ITV; GTV+5mm; Boost:PTV"),
        (
            "other",
            "BODY; External; Körper; Patient Outline; Outer Contour; X:EXTERNAL; CouchSurface; Y:SUPPORT",
        ),
        (
            "other",
            "SpinalCord; Parotid_L; Lungs-GTV; GTV_ring; Liver; urinary_bladder; Z:ORGAN; Marker 1; 50Gy",
        ),
    ],
)
def test_roles_follow_names_and_types(expected, structures):
    for name, _, roi_type in (text.partition(":") for text in structures.split("; ")):
        segment = Segment(1, name, (0, 0, 0), *ROI_TYPE_CODES.get(roi_type, ()))
        assert (name, classify_structures([segment])[segment]) == (name, expected)


def test_an_untyped_helper_structure_of_a_treatment_plan_is_no_lesion():
    segments = [Segment(1, name, (0, 0, 0), *ROI_TYPE_CODES.get(name, ())) for name in ("GTV", "PTV", "X4")]
    assert list(classify_structures(segments).values()) == ["lesion", "margin", "other"]
