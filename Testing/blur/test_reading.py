import io

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid

from blur.files import write_dicom, write_image_file
from oncoslice.blur.mammogram import read_mammogram
from oncoslice.core.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 4096, (80, 60)).astype(np.uint16)


def read(path, pixel_size=None):
    return read_mammogram(path, pixel_size, [])


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_monochrome1_is_inverted_exactly_once(tmp_path, syntax):
    for photometric in ("MONOCHROME1", "MONOCHROME2"):
        mammogram = read(write_dicom(tmp_path / "\u4e73\u623f \u00e9", PIXELS, photometric, syntax))
        assert np.array_equal(mammogram.pixels, PIXELS)


def test_jpeg_2000(tmp_path):
    dataset, stream = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", PIXELS)), io.BytesIO()
    Image.fromarray(PIXELS).save(stream, "JPEG2000", no_jp2=True)
    dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    dataset.PixelData = pydicom.encaps.encapsulate([stream.getvalue()])
    dataset.save_as(tmp_path / "a.dcm")
    mammogram = read(tmp_path / "a.dcm")
    assert np.array_equal(mammogram.pixels, PIXELS)


def test_an_old_file_without_a_preamble(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", PIXELS))
    dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
    pydicom.dcmwrite(tmp_path / "a", dataset, implicit_vr=True, little_endian=True)
    assert read(tmp_path / "a").patient == "secret-id"


def test_lossless_jpeg(tmp_path):
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.SetCompressor("JPEG")
    writer.SetUseCompression(True)
    writer.SetFileName(str(tmp_path / "a.dcm"))
    writer.Execute(sitk.GetImageFromArray(PIXELS))
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    mammogram = read(tmp_path / "a.dcm", 0.1)
    assert np.array_equal(mammogram.pixels, PIXELS)


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({"ImagerPixelSpacing": [0.07, 0.1]}, (0.07, 0.1)),
        ({"ImagerPixelSpacing": None, "PixelSpacing": [0.1, 0.05]}, (0.1, 0.05)),
        ({"PixelSpacing": [0.094, 0.094]}, (0.094, 0.094)),
        ({"PixelSpacing": [1, 1]}, (0.1, 0.1)),
    ],
)
def test_spacing_tags_are_row_then_column(tmp_path, tags, spacing):
    assert read(write_dicom(tmp_path / "a.dcm", PIXELS, **tags)).spacing == spacing


def test_a_pixel_size_is_never_assumed(tmp_path):
    sources = [
        write_dicom(tmp_path / "a.dcm", PIXELS, ImagerPixelSpacing=None),
        write_image_file(tmp_path / "a.png", PIXELS),
        write_image_file(tmp_path / "screen.png", PIXELS, dpi=(72, 72)),
        write_image_file(tmp_path / "print.tif", PIXELS, dpi=(300, 300)),
        sitk.GetImageFromArray(PIXELS),
    ]
    for source in sources:
        with pytest.raises(InputError, match="does not state its pixel size"):
            read(source)
        mammogram = read(source, 0.07)
        assert mammogram.spacing == (0.07, 0.07)
        assert np.array_equal(mammogram.pixels, PIXELS)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_scanners_resolution_is_used(tmp_path, name):
    assert read(write_image_file(tmp_path / name, PIXELS, dpi=(254, 508))).spacing == pytest.approx(
        (0.05, 0.1)
    )


def test_dicom_spacing_overrides_the_option_with_a_warning(tmp_path):
    warnings = []
    assert read_mammogram(write_dicom(tmp_path / "a.dcm", PIXELS), 0.05, warnings).spacing == (0.1, 0.1)
    assert "own pixel size" in warnings[0]


def test_gray_rgb_and_nan(tmp_path):
    gray = (PIXELS // 16).astype(np.uint8)
    mammogram = read(write_image_file(tmp_path / "a.png", np.dstack([gray] * 3)), 0.1)
    assert np.array_equal(mammogram.pixels, gray)
    warnings = []
    mammogram = read_mammogram(sitk.GetImageFromArray(np.where(gray == 7, np.nan, gray)), 0.1, warnings)
    assert np.isfinite(mammogram.pixels).all()
    assert warnings[0].startswith(f"{(gray == 7).sum()} NaN")
