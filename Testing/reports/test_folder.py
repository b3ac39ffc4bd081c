import csv
import io
import json

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from oncoslice.core.errors import InputError
from oncoslice.core.output_directory import check_writable
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.reports import folder
from oncoslice.reports.overlay import TILE, SliceView, draw_overlay_figure
from oncoslice.results import Result, Table

HOSTILE = '=cmd|"/c calc"<script>alert(1)</script>'


def make_result(finding="First", **parts):
    labels = sitk.GetImageFromArray(np.array([0, 2, 2, 7] * 6, np.uint8).reshape(2, 3, 4))
    labels.SetMetaData("0010|0010", "Hidden^Name")
    segments = (
        Segment.from_value(2, "\u00d6dem"),
        Segment.from_value(5, "Empty"),
        Segment.from_value(7, "Core"),
    )
    model = {"name": "toy", "validated_on": "Two phantoms"}
    return Result("Title", finding, segmentation=Segmentation(labels, segments), model=model, **parts)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def test_segmentation_round_trip_keeps_empty_segments(tmp_path):
    folder.write_result(make_result(), tmp_path)
    read = read_mask(tmp_path / "segmentation.seg.nrrd", "mask", [])
    assert read.segments == make_result().segmentation.segments
    assert read.compute_volumes_ml() == pytest.approx({2: 0.012, 5: 0, 7: 0.006})
    written = read_files(tmp_path)["segmentation.seg.nrrd"]
    assert b"Two phantoms" in written and b"Hidden" not in written


def test_smaller_segment_wins_overlap():
    layers = np.zeros((2, 3, 4, 2), np.uint8)
    layers[0, 0, :2, 0] = layers[0, :, :, 1] = 1
    image = sitk.GetImageFromArray(layers, isVector=True)
    for index, name in enumerate(("small", "large")):
        for key, value in {"ID": name, "Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    warnings = []
    assert read_mask(image, "mask", warnings).compute_volumes_ml() == pytest.approx({1: 0.002, 2: 0.010})
    assert "overlap" in warnings[0]


def test_text_is_escaped_and_missing_values_are_empty(tmp_path):
    table = Table(HOSTILE, ("name", "flag", "value", "none"), [(HOSTILE, False, -1.5, None)])
    folder.write_result(
        make_result(HOSTILE, tables={"rows": table}, warnings=[HOSTILE], settings={"a": [HOSTILE]}), tmp_path
    )
    assert "<script>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    rows = list(csv.reader((tmp_path / "rows.csv").read_text(encoding="utf-8").splitlines()))
    assert rows[1] == ["'" + HOSTILE, "false", "-1.5", ""]


def test_failed_write_keeps_earlier_result(tmp_path, monkeypatch):
    folder.write_result(make_result(), tmp_path)
    before = read_files(tmp_path)

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(folder, "write_csv", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        folder.write_result(make_result("Second", tables={"rows": Table("", (), [])}), tmp_path)
    assert read_files(tmp_path) == before


def test_second_result_removes_only_earlier_result_files(tmp_path):
    (tmp_path / "mine.csv").write_text("keep")
    folder.write_result(make_result(tables={"rows": Table("", ("a",), [])}), tmp_path)
    folder.write_result(make_result("Second"), tmp_path)
    assert read_files(tmp_path).keys() == {"mine.csv", "report.html", "report.json", "segmentation.seg.nrrd"}
    assert json.loads(read_files(tmp_path)["report.json"])["finding"] == "Second"


def test_output_below_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        check_writable(tmp_path / "file" / "out")


def test_overlay_has_radiological_orientation():
    array = np.zeros((9, 9, 9), np.float32)
    array[:, 1:3, 1:3] = 1  # Low x and y in LPS: right and anterior.
    for code in ("LPS", "SRA"):
        image = sitk.DICOMOrient(sitk.GetImageFromArray(array), code)
        tile = Image.open(
            io.BytesIO(draw_overlay_figure([[SliceView(image, None, "axial", (4, 4, 4))]], "").image)
        )
        assert tile.getpixel((TILE * 3 // 16, TILE * 3 // 16))[0] > 200
        assert tile.getpixel((TILE * 13 // 16, TILE * 3 // 16))[0] == 0
