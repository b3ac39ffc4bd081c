import tarfile
from datetime import datetime, timedelta

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from headneck.pet_files import (
    F18,
    KG,
    SUV,
    create_dataset,
    create_header,
    get_frame_mean,
    get_unit_concentration,
    select_by_bed,
    write_pet,
)
from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import resample
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.suv.conversion import SuvConversion, check_pet
from oncoslice.imaging.suv.factors import compute_suv_factors

TIME, DATE_TIME = "RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime"
TWO_BEDS = {
    "AcquisitionTime": select_by_bed("110000", "110500"),
    "FrameReferenceTime": select_by_bed(149_605, 449_605),
}
GE, PHILIPS = {"Manufacturer": "GE MEDICAL SYSTEMS"}, {"Manufacturer": "Philips", "Units": "CNTS"}
LATE_FRAME = {"SeriesTime": "150000", "AcquisitionTime": "111000"}


def create_normalized_tags(suv_type, sex, kg):
    """Return the tags of an SUV type. `kg` is its independently computed mass for 70 kg and 175 cm."""
    return {"Units": "GML", "SUVType": suv_type, "PatientSex": sex, "unit": kg / KG}


ENCODINGS = {
    "plain": {},
    "injection time only": {DATE_TIME: None},
    "injection date and time only": {TIME: None},
    "injection date apart from its time": {DATE_TIME: "20250101"},
    "injection with an offset": {
        TIME: None,
        DATE_TIME: "20250101090000+0000",
        "TimezoneOffsetFromUTC": "+0100",
    },
    "injection date not shifted by the anonymizer": {DATE_TIME: "20190704100000"},
    "injection date and time blanked": {DATE_TIME: "19000101000000"},
    "across midnight": {DATE_TIME: None, TIME: "233000", "SeriesTime": "003000", "AcquisitionTime": "003000"},
    "midnight between beds": {
        DATE_TIME: None,
        TIME: "225800",
        "SeriesTime": "235800",
        "AcquisitionTime": select_by_bed("000300", "235800"),
    },
    "corrected to the injection": {
        "DecayCorrection": "ADMIN",
        "unit": get_unit_concentration(0),
        TIME: None,
        DATE_TIME: None,
    },
    "not corrected": {
        **TWO_BEDS,
        "DecayCorrection": "NONE",
        "unit": select_by_bed(get_frame_mean(3600, 300), get_frame_mean(3900, 300)),
    },
    "series time after the scan": {**TWO_BEDS, "SeriesTime": "130000"},
    "series time a placeholder": {**TWO_BEDS, "SeriesTime": "000000", "SeriesDate": "19000101"},
    "series time before the injection": {"SeriesTime": "090000"},
    "series of another day": {"SeriesTime": "103000", "SeriesDate": "20250107"},
    "no series time and no frame times": {**TWO_BEDS, "SeriesTime": None, "FrameReferenceTime": None},
    "first beds cut off": {**LATE_FRAME, "FrameReferenceTime": 749_605},
    "first beds cut off, GE": {**LATE_FRAME, **GE, "FrameReferenceTime": 600_000},
    "GE's own time": {**LATE_FRAME, **GE, "private": [(0x0009100D, "DT", "20250101110000.00")]},
    "GE's own time in implicit VR": {
        **LATE_FRAME,
        "implicit": True,
        "private": [(0x00090011, "LO", "GEMS_PETD_01"), (0x0009110D, "DT", "20190704110000")],
    },
    "Siemens' own time": {
        **LATE_FRAME,
        "private": [(0x00710010, "LO", "SIEMENS MED PT"), (0x00711022, "DT", "20250101110000")],
    },
    "dose in MBq": {"RadionuclideTotalDose": 370},
    "weight in grams": {"PatientWeight": 70_000},
    "gallium": {"RadionuclideHalfLife": 4062.6, "unit": get_unit_concentration(3600, 4062.6)},
    "gallium by name": {
        "RadionuclideHalfLife": None,
        "RadionuclideCodeSequence": [create_dataset(CodeMeaning="^68^Gallium")],
        "unit": get_unit_concentration(3600, 4062.6),
    },
    "zirconium after four days": {
        "RadionuclideHalfLife": 282_276,
        DATE_TIME: "20241228100000",
        "unit": get_unit_concentration(97 * 3600, 282_276),
    },
    "Philips SUV factor": {
        **PHILIPS,
        "unit": 2000,
        "private": [(0x70531000, "DS", "0.0005")],
        "implicit": True,
    },
    "Philips activity factor": {
        **PHILIPS,
        "unit": get_unit_concentration() / 2.5,
        "private": [(0x70531000, "DS", "0"), (0x70531009, "DS", "2.5")],
    },
    "body weight": {"Units": "GML", "unit": 1, "PatientWeight": None},
    "LBM, male": create_normalized_tags("LBM", "M", 57.8),
    "LBM, female": create_normalized_tags("LBM", "F", 51.22),
    "James 128": create_normalized_tags("LBMJAMES128", "M", 56.52),
    "Janmahasatian, male": create_normalized_tags("LBMJANMA", "M", 55.857),
    "Janmahasatian, female": create_normalized_tags("LBMJANMA", "F", 45.197),
    "ideal weight, male": create_normalized_tags("IBW", "M", 72.38),
    "ideal weight, other": create_normalized_tags("IBW", "O", (72.38 + 66.43) / 2),
    "height in cm": create_normalized_tags("IBW", "F", 66.43) | {"PatientSize": 175},
    "surface area": {"Units": "CM2ML", "SUVType": "BSA", "unit": 18_481 / 70_000},
}
INVALID_HEADERS = {
    "PatientWeight.*missing": {"PatientWeight": None},
    "PatientWeight.* is 0": {"PatientWeight": 0},
    "RadionuclideTotalDose.*missing": {"RadionuclideTotalDose": None},
    "RadionuclideTotalDose.*neither": {"RadionuclideTotalDose": 370_000},
    "RadionuclideHalfLife": {"RadionuclideHalfLife": None},
    f"{TIME}.*missing": {TIME: None, DATE_TIME: None},
    f"{TIME}.*placeholder": {TIME: "000000", DATE_TIME: None},
    f"{TIME}.*after the scan": {TIME: "120000", DATE_TIME: "20250101120000"},
    f"{DATE_TIME}.*days later": {DATE_TIME: None, "RadionuclideHalfLife": 282_276},
    "AcquisitionTime": {"AcquisitionTime": None, "SeriesTime": None},
    "ActualFrameDuration": {"DecayCorrection": "NONE", "ActualFrameDuration": None},
    "DecayCorrection": {"DecayCorrection": None},
    "Units.*missing": {"Units": None},
    "Units.*PROPCNTS": {"Units": "PROPCNTS"},
    "scale factor": PHILIPS,
    "attenuation": {"CorrectedImage": ["DECY"]},
    "PatientSize": create_normalized_tags("LBM", "M", 57.8) | {"PatientSize": None},
    "PatientSex": create_normalized_tags("LBM", "", 57.8),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_suv(tmp_path, name):
    image = read_image(write_pet(tmp_path, **ENCODINGS[name]), "PET", [])
    np.testing.assert_allclose(sitk.GetArrayFromImage(image), SUV, atol=1e-3)


@pytest.mark.parametrize("message", INVALID_HEADERS)
def test_an_unknown_suv_names_the_field(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read_image(write_pet(tmp_path, **INVALID_HEADERS[message]), "PET", [])


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("ideal weight, other", "mean"),
        ("weight in grams", "grams"),
        ("no series time and no frame times", "earliest"),
    ],
)
def test_assumptions_are_reported(tmp_path, name, word):
    read_image(write_pet(tmp_path, **ENCODINGS[name]), "PET", warnings := [])
    assert len(warnings) == 1 and word in warnings[0]


@given(st.integers(1, 86_399), st.integers(0, 4 * 3600), st.sampled_from([TIME, DATE_TIME]))
def test_suv_is_independent_of_the_time_of_day(injection_seconds, uptake, omitted_tag):
    injected = datetime(2024, 12, 31) + timedelta(seconds=injection_seconds)
    scanned = injected + timedelta(seconds=uptake)
    tags = {TIME: f"{injected:%H%M%S}", DATE_TIME: f"{injected:%Y%m%d%H%M%S}", omitted_tag: None}
    for prefix in "Series", "Acquisition":
        tags |= {f"{prefix}Date": f"{scanned:%Y%m%d}", f"{prefix}Time": f"{scanned:%H%M%S}"}
    factors, _ = compute_suv_factors([(create_header("1.2", **tags), 0)], "PET")
    assert factors[0] * get_unit_concentration(uptake, F18) == pytest.approx(1, abs=1e-4)


def test_enhanced_multi_frame_pet(tmp_path):
    classic = dict.fromkeys(["Units", "DecayCorrection", "AcquisitionTime", "PixelSpacing", "CorrectedImage"])
    file = create_header(uid.generate_uid(), **classic, RadionuclideTotalDose=370, SeriesTime="170000")
    file.SOPClassUID, file.DecayCorrected = uid.EnhancedPETImageStorage, "YES"
    file.DecayCorrectionDateTime = "20250101110000"
    file.SharedFunctionalGroupsSequence = [
        create_dataset(PixelMeasuresSequence=[create_dataset(PixelSpacing=[4, 4])])
    ]
    slopes, units = 0.5 + np.arange(6) / 4, [create_dataset(CodeValue="Bq/ml")]
    file.PerFrameFunctionalGroupsSequence = [
        create_dataset(
            PlanePositionSequence=[create_dataset(ImagePositionPatient=[0, 0, 3 * k])],
            FrameContentSequence=[create_dataset(FrameAcquisitionDateTime=f"20250101110{k}00")],
            PixelValueTransformationSequence=[create_dataset(RescaleSlope=1, RescaleIntercept=0)],
            RealWorldValueMappingSequence=[
                create_dataset(RealWorldValueSlope=slope, MeasurementUnitsCodeSequence=units)
            ],
        )
        for k, slope in enumerate(slopes)
    ]
    file.set_pixel_data(
        np.rint(SUV * get_unit_concentration() / slopes[:, None, None]).astype(np.uint16), "MONOCHROME2", 16
    )
    file.save_as(tmp_path / "pet.dcm", enforce_file_format=True)
    np.testing.assert_allclose(sitk.GetArrayFromImage(read_image(tmp_path, "PET", [])), SUV, atol=1e-3)


def test_suv_command_selects_the_corrected_series_and_converts_once(tmp_path, capsys):
    write_pet(tmp_path / "study")
    write_pet(tmp_path / "study", prefix="nac", CorrectedImage=["DECY"], Units="PROPCNTS")
    output = tmp_path / "suv.nrrd"
    assert main(["suv", str(tmp_path / "study"), "-o", str(output)]) == 0
    assert "60.0 min" in capsys.readouterr().out
    reloaded = read_image(output, "PET", [])
    np.testing.assert_allclose(sitk.GetArrayFromImage(reloaded), SUV, atol=1e-3)
    assert "370 MBq" in SuvConversion.from_image(reloaded).method and b"Hidden" not in output.read_bytes()
    assert main(["suv", str(output), "-o", str(tmp_path / "twice.nrrd")]) == 1
    assert main(["suv", str(write_pet(tmp_path / "mr", Modality="MR")), "-o", str(output)]) == 1
    assert "not a PET" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rescale",
    [
        lambda v: v * 3600,
        lambda v: v / v.max(),
        lambda v: (v - v.mean()) / v.std(),
        lambda v: (v * 50).round(),
    ],
)
def test_check_pet_rejects_values_that_are_not_suv(rescale):
    values = np.float32(SUV * np.random.default_rng(0).uniform(0.8, 1.2, SUV.shape))
    check_pet(sitk.GetImageFromArray(values), "PET")
    with pytest.raises(InputError, match="not in SUV"):
        check_pet(sitk.GetImageFromArray(rescale(values)), "PET")


def test_reference_objects_have_their_stated_suv(shared, tmp_path):
    with tarfile.open(shared / "data/suv/reference-objects.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directories = sorted(tmp_path.glob("DRO*"))
    assert len(directories) == 12
    for directory in directories:
        assert main(["suv", str(directory), "-o", str(tmp_path / "suv.nii")]) == 0
        image = sitk.ReadImage(tmp_path / "suv.nii")
        mask = resample(sitk.ReadImage(directory / "mask/DRO_mask.nii.gz"), image, labels=True)
        values = sitk.GetArrayFromImage(image)[sitk.GetArrayFromImage(mask) > 0]
        # The surface-area object stores 5, 26 and 105, each truncated to a step of 0.038 SUV.
        tolerance = 0.038 if directory.name == "DRO_2_3" else 0.005
        assert np.percentile(values, (0, 50, 100)) == pytest.approx((0.2, 1, 4), abs=tolerance), (
            directory.name
        )
