"""Writes any volume as the DICOM series that a scanner or a PACS would write."""

import imagecodecs
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, encaps, uid

from oncoslice.imaging.geometry import Grid

CLASSES = {"MR": uid.MRImageStorage, "CT": uid.CTImageStorage}
ENHANCED = {"MR": uid.EnhancedMRImageStorage, "CT": uid.EnhancedCTImageStorage}
ENCODERS = {
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="j2k"),
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.ljpeg_encode(pixels, bitspersample=16),
}


def make_item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def write_series(directory, image, syntax=None, enhanced=False, slices=None, grid=None, **tags):
    """Write 16-bit integer slices in random order. A tag whose value is `None` is omitted."""
    voxels, grid = np.round(sitk.GetArrayFromImage(image)), grid or Grid.from_image(image)
    slices = np.random.default_rng(0).permutation(slices or len(voxels))
    modality, offset = tags.get("Modality", "MR"), min(int(voxels.min()), 0)
    stored = (voxels - offset).astype(np.uint16)
    common = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPClassUID": (ENHANCED if enhanced else CLASSES)[modality],
        "Modality": modality,
        "PatientName": "S\u00e9cret^Name",
        "PatientID": "ID-4711",
        "StudyDate": "20200102",
        **{
            f"{kind}UID": uid.generate_uid()
            for kind in ("StudyInstance", "SeriesInstance", "FrameOfReference")
        },
    }
    common = {key: value for key, value in (common | tags).items() if value is not None}
    measures = {
        "PixelSpacing": _round_values(grid.spacing[1::-1]),
        "SliceThickness": round(grid.spacing[2], 4),
    }
    orientation = {"ImageOrientationPatient": _round_values(grid.direction.T[:2].ravel())}
    rescale = {"RescaleSlope": 1, "RescaleIntercept": offset}
    positions = [{"ImagePositionPatient": _round_values(grid.to_points((0, 0, k)))} for k in slices]
    directory.mkdir(parents=True, exist_ok=True)
    if enhanced:
        shared = make_item(
            PixelMeasuresSequence=[make_item(**measures)],
            PlaneOrientationSequence=[make_item(**orientation)],
            PixelValueTransformationSequence=[make_item(**rescale)],
        )
        frames = [make_item(PlanePositionSequence=[make_item(**position)]) for position in positions]
        file = make_item(
            **common, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames
        )
        _save(file, stored[slices], syntax, directory / "IM0")
    for number, (k, position) in enumerate(() if enhanced else zip(slices, positions, strict=True)):
        file = make_item(**common, **measures, **orientation, **rescale, **position)
        _save(file, stored[k], syntax, directory / f"IM{number}")
    return directory


def _round_values(values):
    return np.round(values, 6).tolist()


def _save(file, pixels, syntax, path):
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    if syntax in ENCODERS:
        planes = pixels.reshape(-1, *pixels.shape[-2:])
        file.PixelData = encaps.encapsulate([ENCODERS[syntax](plane) for plane in planes])
        file["PixelData"].VR = "OB"
        file.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        file.compress(syntax)
    file.save_as(path, enforce_file_format=True)
