"""Mammogram files as scanners and picture editors write them."""

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid


def write_dicom(path, pixels, photometric="MONOCHROME2", syntax=None, **tags):
    """A 12-bit mammogram with `ImagerPixelSpacing` 0.1, unless `tags` say otherwise. `None` drops a tag."""
    dataset = pydicom.Dataset()
    stored = 4095 - pixels if photometric == "MONOCHROME1" else pixels
    dataset.set_pixel_data(np.ascontiguousarray(stored), photometric, 12)
    usual = {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "Modality": "MG",
        "ImagerPixelSpacing": [0.1, 0.1],
        "PatientName": "Secret^Name",
        "PatientID": "secret-id",
    }
    dataset.update({key: value for key, value in (usual | tags).items() if value is not None})
    if syntax:
        dataset.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_image_file(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=0, **options)
    return path
