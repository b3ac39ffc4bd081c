"""PET series of one phantom in many encodings. The formulas are independent of the product's."""

import math

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

SUV = np.ones((6, 12, 12))
SUV[:, :2], SUV[:, 3:6, 3:6], SUV[:, 7:10, 7:10] = 0, 4, 0.2
KG, DOSE, F18 = 70, 370e6, 6586.2
RADIOPHARMACEUTICAL_PREFIXES = ("Radionuclide", "Radiopharmaceutical")
DEFAULTS = {
    "Modality": "PT",
    "Manufacturer": "Synthetic",
    "PatientName": "Hidden^Name",
    "PatientWeight": KG,
    "PatientSize": 1.75,
    "PatientSex": "M",
    "Units": "BQML",
    "DecayCorrection": "START",
    "CorrectedImage": ["ATTN", "DECY"],
    "SeriesDate": "20250101",
    "SeriesTime": "110000",
    "AcquisitionDate": "20250101",
    "AcquisitionTime": "110000",
    "ActualFrameDuration": 300_000,
    "FrameReferenceTime": 149_605,
    "RadionuclideTotalDose": DOSE,
    "RadionuclideHalfLife": F18,
    "RadiopharmaceuticalStartTime": "100000",
    "RadiopharmaceuticalStartDateTime": "20250101100000",
    "PixelSpacing": [4, 4],
    "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
}


def get_unit_concentration(seconds=3600, half_life=F18):
    """Return the activity concentration in Bq/mL that equals SUV 1 at `seconds` after the injection."""
    return DOSE * 0.5 ** (seconds / half_life) / (KG * 1000)


def get_frame_mean(start, duration):
    return np.mean([get_unit_concentration(start + t) for t in np.arange(0.5, duration)])


def select_by_bed(first, second):
    return lambda index: first if index < 3 else second


def create_dataset(**tags):
    result = Dataset()
    result.update(tags)
    return result


def create_header(series, private=(), **tags):
    file, radiopharmaceutical = Dataset(), Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID, file.SeriesInstanceUID = uid.PositronEmissionTomographyImageStorage, series
    for keyword, value in (DEFAULTS | tags).items():
        if value is not None:
            setattr(
                radiopharmaceutical if keyword.startswith(RADIOPHARMACEUTICAL_PREFIXES) else file,
                keyword,
                value,
            )
    file.RadiopharmaceuticalInformationSequence = [radiopharmaceutical]
    for tag, vr, value in private:
        file.add_new(tag, vr, value)
    return file


def write_pet(directory, unit=None, suv=SUV, implicit=False, prefix="pet", **tags):
    """Write a series. `unit`, the value of SUV 1, and any tag may be a function of the slice index."""
    directory.mkdir(exist_ok=True)
    series = uid.generate_uid()
    for index, plane in enumerate(suv):
        slice_tags = {
            key: value(index) if callable(value) else value for key, value in {"unit": unit, **tags}.items()
        }
        values = plane * (slice_tags.pop("unit") or get_unit_concentration())
        file = create_header(series, **{"ImagePositionPatient": [0, 0, 3 * index], **slice_tags})
        slope = float(f"{max(values.max(), 1e-3) / (20_000 + 2000 * math.sin(index)):.6g}")
        file.set_pixel_data(np.rint(values / slope).astype(np.int16), "MONOCHROME2", 16)
        file.RescaleSlope, file.RescaleIntercept = slope, 0
        if implicit:
            file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        file.save_as(directory / f"{prefix}{len(suv) - index:03d}.dcm", enforce_file_format=True)
    return directory
