"""A PET and a CT must be of one patient."""

import pytest
import SimpleITK as sitk
from imaging.dicom_files import write_series

from headneck.nested_structures import create_scans
from headneck.pet_files import write_pet
from oncoslice.core.errors import InputError
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.scans import read_scans


def write_study(directory, pet_id, ct_id):
    scans = create_scans()
    pet = write_pet(directory / "pet", suv=sitk.GetArrayFromImage(scans["pet"]), PatientID=pet_id)
    return pet, write_series(directory / "ct", scans["ct"], Modality="CT", PatientID=ct_id)


def test_different_patient_ids_are_rejected_without_naming_them(tmp_path):
    pet, ct = write_study(tmp_path, "7730412", "5518203")
    for sources in (pet, ct), (tmp_path, tmp_path), (next(pet.iterdir()), next(ct.iterdir())):
        with pytest.raises(InputError, match=r"^\D*different patient IDs\D*$"):
            read_scans(*sources, [])


@pytest.mark.parametrize("ct_id", ["7730412", "0007730412", "", "Anonymous", "ANONYMIZED"])
def test_equal_ids_and_placeholders_are_accepted(tmp_path, ct_id):
    pet, _ = read_scans(*write_study(tmp_path, "7730412", ct_id), [])
    assert sitk.GetArrayViewFromImage(pet).max() == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("method", ["model", "max41"])
def test_validate_rejects_a_request_without_points(method):
    with pytest.raises(InputError, match="--point"):
        HeadNeckRequest("pet", "ct", method=method).validate()
