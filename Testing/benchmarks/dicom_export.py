"""Writing and reading SEG and RTSTRUCT beside dcmqi and plastimatch, on a real case made an oblique series.

python Testing/benchmarks/dicom_export.py BRATS_CASE_FOLDER [SERIES_FOLDER]...
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import pydicom
import SimpleITK as sitk
from imaging.dicom_files import write_series
from imaging.peers import run_program, write_dcmqi_seg
from imaging.shapes import MODEL, compute_dice, to_array

from oncoslice.imaging.geometry import from_array, resample
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import read_image, read_mask


def time_action(action, repeats=5):
    """The first time, which has the imports, and the best."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return f"first {times[0]:.3f} s, best {min(times):.3f} s"


def write_ct(directory):
    """300 slices of 512 x 512 noise, each with a real scanner's 258 tags."""
    file = pydicom.dcmread(pydicom.data.get_testdata_file("CT_small.dcm", download=False))
    file.Rows = file.Columns = 512
    directory.mkdir()
    for k in range(300):
        file.PixelData = np.random.default_rng(k).integers(0, 2000, (512, 512), np.int16).tobytes()
        file.SOPInstanceUID, file.ImagePositionPatient = pydicom.uid.generate_uid(), [0, 0, 2 * k]
        file.save_as(directory / f"{k}.dcm")
    return directory


def read_with_itk(directory):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))


def main(case, other_series, directory):
    turn = sitk.Euler3DTransform((0, 0, 0), 0.3, -0.2, 0.5)
    scan, labels = (
        sitk.TransformGeometry(sitk.ReadImage(next(case.glob(f"*_{name}.nii.gz"))), turn)
        for name in ("t1ce", "seg")
    )
    series, mask = write_series(directory / "scan", scan), read_mask(labels, "mask", [])
    sitk.WriteImage(sitk.Cast(mask.labels, sitk.sitkInt16), stored := directory / "labels.nrrd")
    sitk.WriteImage(mask.labels, bits := directory / "bits.nrrd")  # BraTS's 1, 2 and 4 are a bit each.
    seg, structures = directory / "out/segmentation.seg.dcm", directory / "out/segmentation.rtstruct.dcm"
    ct = write_ct(directory / "ct")
    convert = ("plastimatch", "convert", "--input")
    actions = {
        "Write SEG": lambda: export_segmentation(mask, directory / "out", ["seg"], series, MODEL),
        "  dcmqi": lambda: write_dcmqi_seg(stored, mask.segments, series, directory / "dcmqi.dcm"),
        "Write RTSTRUCT": lambda: export_segmentation(mask, directory / "out", ["rtstruct"], series, MODEL),
        "  plastimatch": lambda: run_program(
            *("plastimatch", "convert", "--input-ss-img", bits, "--referenced-ct", series),
            *("--output-dicom", directory / "plastimatch"),
        ),
        "Read SEG": lambda: read_mask(seg, "mask", []),
        "  dcmqi ": lambda: run_program(
            "segimage2itkimage", "--inputDICOM", seg, "--outputDirectory", directory
        ),
        "Read RTSTRUCT": lambda: read_mask(structures, "mask", []),
        "  plastimatch ": lambda: run_program(
            *convert, structures, "--fixed", stored, "--output-prefix", directory
        ),
        "Read the series": lambda: read_image(series, "scan", []),
        "  SimpleITK": lambda: read_with_itk(series),
    }
    for path in (*other_series, ct):
        image = read_image(path, "scan", [])
        axes = np.ix_(*(np.linspace(-3, 3, size, dtype=np.float32) for size in image.GetSize()[::-1]))
        label_map = from_array(sum(axis**2 for axis in axes) < 1, image)
        sitk.WriteImage(
            sitk.Cast(label_map, sitk.sitkInt16), file := directory / f"labels-{len(actions)}.nrrd"
        )
        ellipsoid, name = read_mask(label_map, "mask", []), "x".join(map(str, image.GetSize()))
        actions |= {
            f"Read {name}": partial(read_image, path, "scan", []),
            f"  SimpleITK, {name}": partial(read_with_itk, path),
            f"Write SEG of {name}": partial(
                export_segmentation, ellipsoid, directory / name, ["seg"], path, MODEL
            ),
            f"  dcmqi, {name}": partial(
                write_dcmqi_seg, file, ellipsoid.segments, path, directory / "dcmqi.dcm"
            ),
        }
    for title, action in actions.items():
        print(f"{title}: {time_action(action)}", flush=True)
    scores = {}
    for number, segment in enumerate(mask.segments, start=1):
        for peer, name in {"SEG": f"{number}.nrrd", "RTSTRUCT": f"{segment.name}.mha"}.items():
            read_back = to_array(resample(sitk.ReadImage(directory / name), scan, labels=True)) > 0
            scores[f"{peer} {segment.name}"] = compute_dice(read_back, to_array(labels) == segment.value)
    print("Dice of what the peers read back:", json.dumps(scores))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])), Path(scratch))
