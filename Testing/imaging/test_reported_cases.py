"""Inputs that users have reported, read as the commands read them."""

import tarfile

import pytest

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT
from oncoslice.evaluation.pipeline import evaluate
from oncoslice.evaluation.request import EvaluateRequest
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import read_image, read_mask


def measure_volume(path, like=None):
    return sum(read_mask(path, "mask", [], like).compute_volumes_ml().values())


def test_reported_cases(shared, tmp_path):
    cases = shared / "cases"
    for path in (
        "multiframe-in-parts/ct/part1.dcm",
        "repeated-slice/ct",
        "same-sop-uid/ct",
        "magnitude-and-phase/t1ce",
    ):
        assert read_image(cases / path, "scan", []).GetSize() == (48, 48, 40)
    scan = read_image(cases / "rtstruct-optional-parts/ct.nii.gz", "scan", [])
    assert measure_volume(cases / "rtstruct-optional-parts/rs.dcm", scan) == pytest.approx(7.3, abs=0.05)
    assert measure_volume(cases / "scaled-mask/mask.nii.gz") == pytest.approx(7.3, abs=0.005)
    assert measure_volume(cases / "seg-uneven-slices/segmentation.seg.dcm") == pytest.approx(56.0, abs=0.1)
    assert measure_volume(cases / "seg-deflated-frames/c/p1/seg.dcm") > 0
    for case, source in ("seg-export-enhanced-mr", "xa10.dcm"), ("seg-export-orientation-jitter", "t1ce"):
        mask = read_mask(cases / case / "mask.nii.gz", "mask", [])
        (path,) = export_segmentation(mask, tmp_path / case, ["seg"], cases / case / source, None)
        assert measure_volume(path) == pytest.approx(sum(mask.compute_volumes_ml().values()), rel=1e-3)
    request = EvaluateRequest(*(cases / "cropped-reference-miss" / side for side in ("cropped", "pred")))
    distances = [score.get_value("hd95_mm") for score in evaluate(request, [], SILENT).scores]
    assert sum(distances) / 2 == pytest.approx(78.8, abs=0.05)
    with tarfile.open(cases / "suv-no-frame-duration/PT.tar.xz") as archive:
        archive.extractall(tmp_path / "pet", filter="data")
    with pytest.raises(InputError, match="ActualFrameDuration"):
        read_image(tmp_path / "pet", "PET", [])
