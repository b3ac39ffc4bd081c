"""Reading and validation of a PET and its CT."""

from pathlib import Path

import SimpleITK as sitk

from oncoslice.core.deidentification import is_placeholder
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.checks import (
    MODALITY_KEY,
    check_overlap,
    get_dicom_file,
    get_metadata,
    has_hounsfield_values,
    sample_voxels,
)
from oncoslice.imaging.dicom.series import read_header, read_header_summary
from oncoslice.imaging.dicom.series_list import read_series_list
from oncoslice.imaging.io.read import ImageSource
from oncoslice.imaging.suv.conversion import SuvConversion, check_pet
from oncoslice.imaging.suv.study import read_scan
from oncoslice.inference.inputs import check_modality
from oncoslice.models.card import Input

PATIENT_ID_KEY = "0010|0020"
SUV_ASSUMED_WARNING = TaskWarning(
    "suv_units_assumed",
    "The PET states no units. Its values are plausible for body-weight SUV, and were taken as that.",
    "info",
)


def read_scans(
    pet: ImageSource, ct: ImageSource | None, warnings: list[TaskWarning]
) -> tuple[sitk.Image, sitk.Image | None]:
    """Read a PET and its CT.

    Args:
        pet: A DICOM series, or an image in SUVbw.
        ct: A DICOM series, or an image in Hounsfield units, if any.
        warnings: Receives the warnings of reading and of the SUV conversion.

    Returns:
        The PET in SUVbw, and the CT.

    Raises:
        InputError: The scans are swapped, have wrong units or different patient IDs, or do not overlap.
    """
    suv, hounsfield = read_scan(pet, "PET", "PT", warnings), None
    if ct is not None:
        hounsfield = read_scan(ct, "CT", "CT", warnings)
        if _is_ct(suv) and not _is_ct(hounsfield):
            raise InputError("PET and CT are swapped: the scan given as PET is a CT, and the other is not.")
        if len({_read_patient_id(pet, "PT"), _read_patient_id(ct, "CT")} - {""}) > 1:
            raise InputError("The PET and the CT have different patient IDs. Give the scans of one patient.")
    check_pet(suv, "PET")
    if hounsfield is not None:
        check_modality(Input("CT", "ct"), hounsfield)
        if sample_voxels(hounsfield).min() > -30:
            raise InputError("CT shows neither air nor fat, so it is not a CT in Hounsfield units.")
        check_overlap(suv, "PET", hounsfield, "CT")
    conversion = SuvConversion.from_image(suv)
    suv_warnings = conversion.get_warnings("PET") if conversion else [SUV_ASSUMED_WARNING]
    warnings += [warning for warning in suv_warnings if warning not in warnings]
    return suv, hounsfield


def _read_patient_id(source: ImageSource, modality: str) -> str:
    """Return the ID without case or leading zeros, or "" if it is unknown or a placeholder."""
    if not isinstance(source, sitk.Image):
        path = Path(source).expanduser()
        files = (read_series_list(path) or sorted(path.rglob("*"))) if path.is_dir() else [path]
        file = next((file for file in files if read_header_summary(file).modality == modality), None)
        patient_id = str(read_header(file).get("PatientID") or "") if file else ""
    elif file := get_dicom_file(source):
        return _read_patient_id(file, modality)
    else:
        patient_id = get_metadata(source, PATIENT_ID_KEY)
    return "" if is_placeholder(patient_id) else patient_id.strip().casefold().lstrip("0")


def _is_ct(image: sitk.Image) -> bool:
    if image.HasMetaDataKey(MODALITY_KEY):
        return bool(image.GetMetaData(MODALITY_KEY) == "CT")
    return bool(sample_voxels(image).min() < -100) and has_hounsfield_values(image)
