"""The tasks whose inputs and measurements are unlike a model's own."""

import numpy as np
import pytest
import SimpleITK as sitk
from blur.files import write_dicom

from cohort.cohorts import PATIENT, SECRETS, read_table, run_cohort
from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.cohort import review
from oncoslice.headneck.synthetic import NODE, PRIMARY, generate_patient
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.segmentation import Segmentation


def test_blur_takes_each_exam_as_case(tmp_path, out):
    exams = tmp_path / "exams"
    write_dicom(exams / "first/Lindqvist_LCC.dcm", generate_mammogram(11, motion_mm=0.7), **PATIENT)
    write_dicom(exams / "second/a.dcm", generate_mammogram(10), **PATIENT)
    write_dicom(exams / "third/a.dcm", np.zeros((64, 64), np.uint16), ImagerPixelSpacing=None)
    assert run_cohort("blur", exams, "-o", out) == 0
    rows = read_table(out)
    assert [(r["status"], r["images_blurred"]) for r in rows.values()] == [
        ("ok", "1"),
        ("ok", "0"),
        ("failed", ""),
    ]
    first, second, third = rows
    assert [(row.name, row.state) for row in review.accept_case(out, second)] == [
        (third, "failed"),
        (first, "flagged"),
        (second, "accepted"),
    ]
    texts = [
        path.read_text(encoding="utf-8")
        for kind in ("csv", "json", "html")
        for path in out.rglob(f"*.{kind}")
    ]
    assert not [secret for secret in SECRETS for text in texts if secret in text]


def test_headneck_reads_points_from_list_and_remeasures_correction(tmp_path, out):
    for name, image in generate_patient().items():
        sitk.WriteImage(image, tmp_path / f"{name}.nrrd")
    points = ";".join(f"{-x},{-y},{z}" for x, y, z in (PRIMARY.center, NODE.center))
    rows = f'case,PET,CT,point\ntwo,pet.nrrd,ct.nrrd,"{points}"\nnone,pet.nrrd,ct.nrrd,\n'
    (tmp_path / "list.csv").write_text(rows)
    assert run_cohort("headneck", tmp_path / "list.csv", "--method", "max41", "-o", out) == 0
    before = read_table(out)
    assert (
        before["two"]["lesion_count"] == "2"
        and before["none"]["lesion_count"] == before["none"]["error"] == ""
    )

    images, first = review.load_case(out, "two")
    assert list(images) == ["ct", "pet"]
    labels = sitk.GetArrayFromImage(first.labels)
    review.accept_case(
        out, "two", Segmentation(from_array(labels * (labels == 2), first.labels), first.segments)
    )
    after = read_table(out)["two"]
    assert (after["lesion_count"], after["corrected"]) == ("1", "true")
    assert float(after["total.suv_max"]) == pytest.approx(7, rel=0.25)
    assert float(before["two"]["total.suv_max"]) == pytest.approx(11, rel=0.2)
