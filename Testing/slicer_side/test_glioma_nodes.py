"""GlioSeg reads the DICOM header of a volume that Slicer has loaded, as it does that of a file."""

import numpy as np
import pytest
import SimpleITK as sitk
from imaging.dicom_files import write_series
from slicer_side.nodes import convert_node

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT
from oncoslice.glioma.followup.prior import load_prior_study
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.scan_checks import check_header, is_described_as_preop

IMAGE = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 999, (4, 8, 8)))


def load_scan(host, directory, **tags):
    return convert_node(host.load_series(write_series(directory, IMAGE, **tags)))


def test_study_and_series_descriptions_are_read(host, tmp_path):
    scan = load_scan(host, tmp_path / "a", StudyDescription="MRI preop", SeriesDescription="Ax T2 FLAIR")
    assert is_described_as_preop(scan)
    with pytest.raises(InputError, match="not a T1 with contrast"):
        check_header(scan, "t1ce")


def test_prior_scan_with_later_date_is_rejected(host, tmp_path):
    current, prior = (load_scan(host, tmp_path / date, StudyDate=date) for date in ("20240301", "20240331"))
    request = GliomaRequest(current, stage="followup", prior_t1ce=prior)
    with pytest.raises(InputError, match="30 days later"):
        load_prior_study(request, None, SILENT, [])
