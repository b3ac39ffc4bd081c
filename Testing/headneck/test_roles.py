"""Lesion roles: defaults, options, subtotals, DICOM codes, review, and splitting."""

import csv
import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from headneck.pet_files import write_pet
from headneck.spheres import CENTERS, CENTERS_RAS, GRID, create_pet
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.core.errors import InputError
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.roles import infer_roles
from oncoslice.headneck.splitting import split_lesion
from oncoslice.imaging.geometry import get_foreground_points
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.io.write import write_image
from oncoslice.imaging.segment import ALTERED_STRUCTURE, ROLE_TYPES, Code, Segment

POINT_OPTIONS = [item for point in CENTERS_RAS for item in ("--point", ",".join(map(str, point)))]


def get_roles(measurements):
    return [lesion["role"] for lesion in measurements["lesions"]]


def run_request(**fields):
    return HeadNeckRequest(create_pet(), None, CENTERS, threshold="4", with_figures=False, **fields).run()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("Label 1", "Label 2"), ["primary", "node"]),
        (("GTVn", "GTVp"), ["node", "primary"]),
        (("Lesion", "GTV_T", "Liver met"), ["node", "primary", "other"]),
        (("Nodal metastasis", "LN II left", "GTV"), ["node", "node", "primary"]),
    ],
)
def test_names_and_order_determine_default_roles(names, expected):
    centroids = {Segment.from_value(value, name): np.zeros(3) for value, name in enumerate(names, start=1)}
    assert list(infer_roles(centroids).values()) == expected


def test_secondary_neoplasm_is_node_only_in_lymph_node():
    segment = replace(Segment.from_value(1, "A"), category=ALTERED_STRUCTURE, type=ROLE_TYPES["node"])
    regions = None, Code("SCT", "10200004", "Liver"), Code("SCT", "81105003", "Cervical lymph node")
    assert [replace(segment, region=region).role for region in regions] == ["", "other", "node"]


def test_subtotals_sum_to_total_and_distance_is_between_centroids():
    measurements = run_request().measurements
    assert get_roles(measurements) == ["primary", "node", "other"]
    for key in "mtv_ml", "tlg_g":
        subtotals = [row[key] for row in measurements["roles"].values()]
        assert subtotals == [lesion[key] for lesion in measurements["lesions"]]
        assert sum(subtotals) == pytest.approx(measurements["total"][key], abs=0.002)
    assert measurements["max_lesion_distance_mm"] == pytest.approx(np.hypot(15, 180), abs=0.2)


def test_roles_are_set_by_point_order_or_name():
    measurements = run_request(roles=("node", "primary", "lesion 3=Node")).measurements
    assert get_roles(measurements) == ["node", "primary", "node"]
    assert measurements["roles"]["other"]["mtv_ml"] == 0 and measurements["roles"]["other"]["suv_max"] is None
    for roles, message in (
        (("tumor",), "Invalid --role"),
        (("node",) * 4, "4 roles"),
        (("X=node",), "no segment"),
    ):
        with pytest.raises(InputError, match=message):
            run_request(roles=roles)


def test_roles_are_coded_in_dicom_exports_and_read_back(tmp_path):
    series = write_pet(
        tmp_path / "pet",
        suv=sitk.GetArrayFromImage(create_pet()),
        StudyInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.4",
        PixelSpacing=[2.5, 2.5],
        ImagePositionPatient=lambda index: GRID.to_points((0, 0, index)).tolist(),
    )
    options = [
        "--threshold",
        "50%",
        "--role=other",
        "--role=node",
        "--role=primary",
        "--export",
        "seg,rtstruct",
    ]
    assert (
        main(["headneck", "--pet", str(series), *POINT_OPTIONS, *options, "-o", str(tmp_path / "out")]) == 0
    )
    paths = list((tmp_path / "out").glob("*.dcm"))
    assert len(paths) == 2
    for path in paths:
        dataset = pydicom.dcmread(path)
        items = dataset.get("SegmentSequence") or dataset.RTROIObservationsSequence
        types = [
            (i.get("SegmentedPropertyTypeCodeSequence") or i.RTROIIdentificationCodeSequence)[0]
            for i in items
        ]
        assert [code.CodeValue for code in types] == ["52988006", "14799000", "372087000"]
        assert items[1].AnatomicRegionSequence[0].CodeValue == "59441001"
        result = HeadNeckRequest(series, mask=path, with_figures=False).run()
        assert get_roles(result.measurements) == ["other", "node", "primary"]


def test_cohort_without_ct_keeps_reviewed_role(tmp_path):
    write_image(create_pet(), tmp_path / "pet.nrrd")
    (tmp_path / "cases.csv").write_text("case,pet\na,pet.nrrd\n")
    output = tmp_path / "out"
    options = [*POINT_OPTIONS, "--threshold", "4", "-o", str(output)]
    assert main(["cohort", "headneck", str(tmp_path / "cases.csv"), *options]) == 0
    path = next(output.rglob("segmentation.seg.nrrd"))
    mask = read_mask(path, "mask", [])
    review.accept_case(output, "a", replace(mask, segments=tuple(s.with_role("node") for s in mask.segments)))
    assert get_roles(json.loads(path.with_name("report.json").read_bytes())) == ["node"] * 3
    with (output / "cohort.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert (row["roles.node.lesion_count"], row["roles.node.mtv_ml"]) == ("3", row["total.mtv_ml"])


@pytest.mark.parametrize("use_points", [False, True])
def test_touching_lesions_split_at_their_saddle(use_points):
    centers = np.array([(-12, 0, 60), (12, 0, 60)])
    pet = create_pet(centers, (18, 12))
    parts = split_lesion("A", pet > 2, pet, centers if use_points else np.zeros((0, 3)))
    points = [get_foreground_points(part) for part in parts]
    assert np.allclose([part.mean(axis=0) for part in points], centers, atol=2)
    assert sum(map(len, points)) == len(get_foreground_points(pet > 2))


def test_single_peak_splits_only_at_points():
    pet = create_pet(CENTERS[:1])
    with pytest.raises(InputError, match="one peak"):
        split_lesion("A", pet > 2, pet, np.zeros((0, 3)))
    parts = split_lesion("A", pet > 2, pet, np.add(CENTERS[0], [(0, 0, -7.5), (0, 0, 10)]))
    assert [get_foreground_points(part)[:, 2].max() for part in parts] == [40, 55]
