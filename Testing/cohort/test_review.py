import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from cohort.cohorts import MANUAL, generate_scan, read_table, write_model
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.core.errors import InputError
from oncoslice.datasets.discovery import find_cases
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.imaging.segmentation import Segmentation

NAME = "segmentation.seg.nrrd"


def make_correction(out, case):
    """Return 125 voxels (1 mL) of Core, with another label value and a smaller grid, as from Slicer."""
    original = review.load_case(out, case)[1]
    labels = from_array(np.full(original.labels.GetSize(), 9, np.uint8), original.labels)[2:7, 3:8, 4:9]
    return Segmentation(labels, (replace(original.segments[1], value=9),))


def read_state(out, case):
    return [
        read_table(out)[case][key] for key in ("reviewed", "corrected", "volumes_ml.Rim", "volumes_ml.Core")
    ]


def test_correction_updates_table_and_survives_reruns(run, cases, out, tmp_path):
    run()
    original, before = (out / "p001" / NAME).read_bytes(), read_state(out, "p001")
    review.accept_case(out, "p001", make_correction(out, "p001"))
    review.accept_case(out, "p002", review.load_case(out, "p002")[1])
    assert read_state(out, "p001") == ["true", "true", "0.0", "1.0"] and read_state(out, "p002")[:2] == [
        "true",
        "false",
    ]
    assert (out / "p001/original" / NAME).read_bytes() == original
    saved = sitk.ReadImage(out / "p001" / NAME)
    assert saved.GetSize() == (16, 16, 16) and (sitk.GetArrayFromImage(saved)[4:9, 3:8, 2:7] == 2).all()

    (out / "p001/report.json").unlink()  # As a kill in the middle of writing leaves it.
    assert run("--model", write_model(tmp_path / "other", 1)) == 0
    assert read_state(out, "p001") == ["true", "true", "0.0", "1.0"]
    assert "changed since its review" in read_table(out)["p001"]["warnings"]
    run()
    assert read_table(out)["p001"]["warnings"] == "The segmentation was corrected in review."

    review.withdraw_review(out, "p001")
    assert read_state(out, "p001") == before and (out / "p001" / NAME).read_bytes() == original
    assert len(list(out.glob(f"p001/withdrawn-*/{NAME}"))) == 1


def test_correction_is_not_applied_to_changed_scan(run, cases, out):
    run()
    review.accept_case(out, "p000", make_correction(out, "p000"))
    reviewed = (out / "p000" / NAME).read_bytes()
    sitk.WriteImage(generate_scan(99), cases / "p000/p000_t1ce.nii.gz")
    run()
    assert "t1ce has changed since it was reviewed" in read_table(out)["p000"]["error"]
    assert (out / "p000" / NAME).read_bytes() == reviewed
    review.withdraw_review(out, "p000")
    run()
    assert (read_table(out)["p000"]["status"], read_table(out)["p000"]["reviewed"]) == ("ok", "false")


def test_file_edited_in_place_becomes_correction(run, out):
    run()
    original = (out / "p000" / NAME).read_bytes()
    write_segmentation(make_correction(out, "p000"), out / "p000" / NAME)
    run()
    assert read_state(out, "p000") == ["true", "true", "0.0", "1.0"]
    assert (out / "p000/original" / NAME).read_bytes() == original


def test_invalid_correction_changes_nothing(run, out):
    run()
    displaced = make_correction(out, "p000")
    displaced.labels.SetOrigin((500, 0, 0))
    with pytest.raises(InputError, match="outside the scan"):
        review.accept_case(out, "p000", displaced)
    run()
    assert read_state(out, "p000")[0] == "false"


def test_documented_commands_plan_run_and_train(model, cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "my-model")
    *cohorts, training = (line.split() for line in re.findall(r"^oncoslice (.* -o [^/].*)", MANUAL, re.M))
    assert [main(command) for command in cohorts] == [0, 0]
    with pytest.raises(InputError, match="no reviewed cases"):
        find_cases("results")
    review.accept_case("results", "p000")
    review.accept_case("results", "p002", make_correction("results", "p002"))
    assert main([*training, "--steps", "1", "--batch", "1", "--patch", "32", "32", "32"]) == 0
    assert "Core" in (tmp_path / "site-model/card.json").read_text()
    reviewed_cases = find_cases(shutil.move("results", "moved")).cases
    assert [(case.name, case.get_image_path("flair")) for case in reviewed_cases][1:] == [
        ("p002", cases / "p002/p002_flair.nii.gz")
    ]
