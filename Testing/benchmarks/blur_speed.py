"""Seconds and memory for mammograms of 4915 x 5355 pixels, by file format.

python Testing/benchmarks/blur_speed.py FOLDER

The first run writes the synthetic files into FOLDER, and the next times them.
Memory is measured on Linux only.
"""

import io
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

FILES = ("plain.dcm", "picture.tif", "picture.png", "jpeg.dcm", "jpeg2000.dcm", "small.dcm")


def write_inputs(directory):
    import numpy as np
    import pydicom
    import SimpleITK as sitk
    from blur.files import write_dicom
    from PIL import Image

    from oncoslice.blur.synthetic import generate_mammogram

    coarse = Image.fromarray(generate_mammogram(0, 0.7, moved_fraction=0.4, size_mm=267).astype(np.float32))
    pixels = np.array(coarse.resize((4915, 5355), Image.Resampling.BICUBIC))
    pixels += (pixels > 1) * np.random.default_rng(0).normal(0, 20, pixels.shape)
    pixels = pixels.clip(0, 4095).astype(np.uint16)
    dataset = pydicom.dcmread(write_dicom(directory / "plain.dcm", pixels, ImagerPixelSpacing=[0.05, 0.05]))
    write_dicom(directory / "small.dcm", generate_mammogram(0, size_mm=230))
    for name in ("picture.tif", "picture.png"):
        Image.fromarray(pixels).save(directory / name)
    sitk.WriteImage(
        sitk.GetImageFromArray(pixels), directory / "jpeg.dcm", useCompression=True, compressor="JPEG"
    )
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    dataset.PixelData = pydicom.encaps.encapsulate([stream.getvalue()])
    dataset.save_as(directory / "jpeg2000.dcm")


def time_best_of(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times):.2f} s"


def benchmark_engine(directory):
    from oncoslice.blur.request import BlurRequest
    from oncoslice.reports.folder import write_result

    def run(*names):
        write_result(BlurRequest([directory / name for name in names], 0.05).run(), directory / "out")

    run("small.dcm")
    for name in FILES:
        status = Path("/proc/self/status")
        warm = time_best_of(lambda name=name: run(name))
        peak = int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e6 if status.exists() else 0
        print(f"warm, read to report, {name}: {warm}; the process's peak so far {peak:.2f} GB")
    print("warm, plain.dcm and picture.tif together:", time_best_of(lambda: run(*FILES[:2])))


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    if (directory / "jpeg2000.dcm").exists():
        benchmark_engine(directory)
    else:
        write_inputs(directory)
