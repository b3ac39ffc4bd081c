"""Case discovery and naming for less common directory layouts."""

import numpy as np
import pytest
from blur.files import write_dicom

from cohort.cohorts import run_cohort, write_study
from cohort.test_plan import build_plan, create_files, get_labels
from oncoslice.cohort.batches import reconcile_cases
from oncoslice.datasets.discovery import find_cases
from oncoslice.datasets.sequence_classifier import parse_scan_name
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.imaging.dicom.series_list import SERIES_LIST_FILENAME, read_series_list, write_series_list
from oncoslice.imaging.io.export import check_export


def test_listed_directory_indexes_named_subdirectories_once(tmp_path):
    study = write_study(tmp_path / "p1", ["T1 post"])
    (study / "SE1").rename(study / "t1ce")
    (tmp_path / "list.csv").write_text("case,folder\na,p1\n")
    assert [*get_labels(build_plan(tmp_path / "list.csv").cases[0])] == ["t1ce"]


def test_export_directory_without_dicom_is_pseudonymized(tmp_path):
    write_dicom(create_files(tmp_path / "x", "p1/a.dcm") / "p1/a.dcm", np.ones((8, 8), np.uint16))
    create_files(tmp_path / "x", "BERG_OLA/scan.jpg")
    create_files(tmp_path / "x", "p2/t1ce.nii.gz p2/seg.nii.gz")
    for cases in build_plan(tmp_path / "x", "blur").cases, find_cases(tmp_path / "x").cases:
        assert cases
        assert not any("BERG" in case.name for case in cases)


@pytest.mark.parametrize("name", ["T1 v. KM", "3D T1 SS GADO", "T1 post crani", "T1 post TMZ", "T1 grade IV"])
def test_abbreviation_is_not_read_as_contrast(name):
    assert parse_scan_name(name).kind == "t1"


def test_nach_km_is_read_as_contrast():
    assert parse_scan_name("T1 n. KM").kind == "t1ce"


def test_contrast_directories_are_one_study(tmp_path):
    create_files(tmp_path / "x/a", "pre_contrast/t1.nii.gz post_contrast/t1.nii.gz")
    labels = get_labels(build_plan(tmp_path / "x").cases[0])
    assert labels == {"t1ce": "post_contrast/t1.nii.gz", "t1": "pre_contrast/t1.nii.gz"}


def test_plan_rejects_repeated_scan_and_document(tmp_path):
    create_files(tmp_path, "a.nii.gz")
    (tmp_path / "list.csv").write_text("case,t1ce,t1\na,a.nii.gz,a.nii.gz\nb,list.csv,\n")
    repeated, document = build_plan(tmp_path / "list.csv").cases
    assert "same scan" in repeated.error
    assert "Expected an image" in document.error


def test_headneck_exports_from_study_directory(tmp_path):
    study = write_study(tmp_path, ["T1", ("CT", {"Modality": "CT"})])
    source = HeadNeckRequest(pet=study, ct=study).find_export_source()
    check_export(["seg"], source)
    assert source.parent.name == "SE2"


def test_unused_series_list_is_encoded(tmp_path):
    files = [*map(str, (write_study(tmp_path / "x/BERG_OLA", ["T1 post"]) / "SE1").iterdir())]
    (directory := tmp_path / "out/.cohort/series/unused").mkdir(parents=True)
    write_series_list(directory, files)
    reconcile_cases([], build_plan(tmp_path / "x"), "batch", tmp_path / "out")
    assert "BERG" not in (directory / SERIES_LIST_FILENAME).read_text()
    assert [*map(str, read_series_list(directory))] == files


def test_missing_path_message_counts_missing_components(tmp_path, capsys):
    assert run_cohort("glioma", tmp_path / "BERG/OLA", "-o", tmp_path / "out") == 1
    assert "[cases: last 2 path components] does not exist. Add --identifiers" in capsys.readouterr().err
