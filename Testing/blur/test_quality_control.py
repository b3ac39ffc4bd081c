"""The blur's length, view names, the retake list and blur rates."""

import io
import json

import numpy as np
import pydicom
import pytest
from PIL import Image

from blur.files import write_dicom
from oncoslice.blur import rates
from oncoslice.blur.acquisition import read_acquisition
from oncoslice.blur.crops import CROP_SIZE, HEADING_HEIGHT
from oncoslice.blur.request import BlurRequest
from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.blur.view_names import read_view
from oncoslice.reports.folder import write_result
from oncoslice.results import CohortCase

LENGTHS_MM = (0.4, 1.2, 0, 0.8)


def create_header(**tags):
    header = pydicom.Dataset()
    header.update(tags)
    return header


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mammograms")
    for index, length in enumerate(LENGTHS_MM):
        write_dicom(
            directory / f"{index}.dcm",
            generate_mammogram(index, length, 40 * index, size_mm=80),
            ImageLaterality="LR"[index % 2],
            ViewPosition=("CC", "MLO")[index // 2],
            Manufacturer="Acme",
            StationName=f"Secret room {index // 2}",
            OperatorsName="Secret^Operator",
            StudyDate=("20231217", "20240217")[index % 2],
            CompressionForce=(50, 60, 130, 0)[index],
            ExposureTimeInuS=1_200_000,
        )
    return directory


@pytest.fixture(scope="module")
def result(directory):
    return BlurRequest([directory]).run()


def get_counts(table, factor):
    return [(row[1], row[3], row[2]) for row in table.rows if row[0] == factor]


def test_images_are_ranked_by_blur_length(result):
    rows = result.tables["blur"].to_records()
    assert [row["view"] for row in rows] == ["RCC", "RMLO", "LCC", "LMLO"]
    assert [row["blur_length_mm"] for row in rows] == pytest.approx([1.2, 0.8, 0.4, None], abs=0.15)
    assert [row["view"] for row in result.tables["retakes"].to_records()] == ["RCC", "RMLO", "LCC"]


def test_retake_crop_has_the_pixels_of_the_worst_window(result, directory):
    figures = [figure for figure in result.figures if figure.caption.startswith("Retake")]
    worst, half = result.measurements["images"][0], CROP_SIZE // 2
    assert len(figures) == 3 and result.measurements["images"][3]["file"] in figures[0].caption
    pixels = pydicom.dcmread(directory / "1.dcm").pixel_array
    row, column = worst["worst_row"], worst["worst_column"]
    top, left = np.clip([row - half, column - half], 0, np.subtract(pixels.shape, CROP_SIZE))
    crop = np.asarray(Image.open(io.BytesIO(figures[0].image)))[HEADING_HEIGHT:, :CROP_SIZE]
    expected = pixels[top : top + CROP_SIZE, left : left + CROP_SIZE]
    assert np.corrcoef(crop[crop > 0], expected[crop > 0])[0, 1] > 0.99


def test_rates_by_factor(result):
    table = result.tables["blur_rates"]
    assert table.rows[0][2:7] == (4, 3, 75, 30.06, 95.44)
    assert get_counts(table, "Month") == [("Month 1", 1, 2), ("Month 3", 2, 2)]
    assert sorted(count[1:] for count in get_counts(table, "Device")) == [(1, 2), (2, 2)]
    assert get_counts(table, "Exposure time (ms)") == [("1000 to <1500", 3, 4)]
    assert get_counts(table, "Compression force (N)") == [
        *(("<60", 1, 1), ("60 to <90", 1, 1), ("120 to <150", 0, 1), ("Not recorded", 1, 1))
    ]
    assert not get_counts(table, "Thickness (mm)")


def test_cohort_rates_equal_directory_rates(result):
    images = json.loads(json.dumps(result.measurements["images"]))
    cases = [CohortCase(str(index), {"images": [image]}) for index, image in enumerate(images)]
    assert rates.build_cohort_tables(cases)["blur_rates"] == result.tables["blur_rates"]
    assert len(rates.draw_cohort_figures(cases * 3)) == 1


def test_dates_operators_and_stations_require_identifiers(result, directory, tmp_path):
    write_result(result, tmp_path)
    for path in (*tmp_path.glob("*.csv"), tmp_path / "report.json"):
        assert not any(text in path.read_text("utf-8") for text in ("Secret", "2023-12", "20231217"))
    table = BlurRequest([directory / "0.dcm"], identifiers=True).run().tables["blur_rates"]
    assert {"2023-12", "Secret Operator", "Acme (Secret room 0)"} <= {row[1] for row in table.rows}


def test_malformed_acquisition_values_are_missing():
    header = pydicom.Dataset()
    for tag, vr, value in (
        (0x001811A2, "DS", b"high"),
        (0x001811A0, "DS", b"NaN "),
        (0x00080020, "DA", b"00"),
    ):
        header[tag] = pydicom.dataelem.RawDataElement(
            pydicom.tag.Tag(tag), vr, len(value), value, 0, False, True
        )
    assert set(read_acquisition(header, True).values()) == {None}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2_R_CC.png", "RCC"),
        ("P_00038_LEFT_MLO.tif", "LMLO"),
        ("lmlo.png", "LMLO"),
        ("RML.png", "RML"),
        ("LLM.png", "LLM"),
        ("mlo-right.png", "RMLO"),
        ("LXCCL", "LXCCL"),
        ("RMCC", "RMCC"),
        ("LCCID.png", "LCCID"),
        ("small_cc.png", None),
        ("cc_lesion.png", None),
    ],
)
def test_view_from_name(name, expected):
    assert read_view(pydicom.Dataset(), name).name == expected


@pytest.mark.parametrize(
    ("codes", "expected"),
    [(["399368009"], "RMLO"), (["R-10242", "R-102D6"], "RMCC"), (["399368009", "399209000"], "RMLOID")],
)
def test_view_codes_override_position_and_name(codes, expected):
    modifiers = [create_header(CodeValue=code) for code in codes[1:]]
    item = create_header(CodeValue=codes[0], ViewModifierCodeSequence=modifiers)
    header = create_header(ImageLaterality="R", ViewPosition="ML", ViewCodeSequence=[item])
    assert read_view(header, "LCC.dcm").name == expected
