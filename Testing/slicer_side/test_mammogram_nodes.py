"""A mammogram that Slicer has loaded is read as its file is."""

import numpy as np
import pytest
import SimpleITK as sitk
from blur.files import write_dicom
from pydicom import uid
from slicer_side.nodes import convert_node

from oncoslice.blur.mammogram import read_mammogram
from oncoslice.blur.view_names import read_view
from oncoslice.core.errors import InputError
from oncoslice.scene.application import VOLUME, get_nodes
from oncoslice.scene.volumes import create_volume_node

PIXELS = np.random.default_rng(0).integers(0, 4096, (80, 60)).astype(np.uint16)


@pytest.mark.parametrize(
    "tags",
    [
        {
            "photometric": "MONOCHROME1",
            "syntax": uid.RLELossless,
            "ImageLaterality": "L",
            "ViewPosition": "CC",
        },
        {"ImagerPixelSpacing": [0.07, 0.1]},
        {"ImagerPixelSpacing": [0.07, 0.1], "SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"ImagerPixelSpacing": [0.07, 0.1], "SOPClassUID": uid.ComputedRadiographyImageStorage},
        {"ImagerPixelSpacing": None, "PixelSpacing": [0.1, 0.05]},
        {"PixelSpacing": [0.094, 0.094]},
        {"LossyImageCompression": "01"},
    ],
)
def test_node_and_file_give_same_pixels_spacing_view_and_warnings(host, tmp_path, tags):
    path, warnings = write_dicom(tmp_path / "\u4e73\u623f.dcm", PIXELS, **tags), ([], [])
    sources = path, convert_node(host.load_volume(path))
    file, node = map(read_mammogram, sources, (None, None), warnings)
    assert np.array_equal(node.pixels, PIXELS)
    assert node.spacing == pytest.approx(file.spacing)
    assert (read_view(node.header, ""), warnings[1]) == (read_view(file.header, ""), warnings[0])


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImagerPixelSpacing": None}, "does not state its pixel size"),
        ({"Modality": "DX", "BodyPartExamined": "CHEST"}, "DX of CHEST"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "TOMO_PROJ"]}, "tomosynthesis"),
    ],
)
def test_invalid_mammogram_is_rejected_as_file_and_node(host, tmp_path, tags, reason):
    path = write_dicom(tmp_path / "a.dcm", PIXELS, **tags)
    for source in path, convert_node(host.load_volume(path)):
        with pytest.raises(InputError, match=reason):
            read_mammogram(source, None, [])


def test_grayscale_rgb_is_selectable_and_print_resolution_is_ignored(host):
    gray = sitk.GetImageFromArray((PIXELS // 16).astype(np.uint8))
    gray.SetSpacing([25.4 / 300] * 2)
    node = host.scene.AddNode(create_volume_node(sitk.Compose(gray, gray, gray)))
    assert get_nodes(*VOLUME) == [node]
    with pytest.raises(InputError, match="does not state its pixel size"):
        read_mammogram(convert_node(node), None, [])
    mammogram = read_mammogram(convert_node(node), 0.1, [])
    assert np.array_equal(mammogram.pixels, PIXELS // 16) and mammogram.spacing == (0.1, 0.1)
