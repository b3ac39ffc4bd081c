"""Register the atlas to each real glioma exam with ANTs, as the reference of `location.py`.

    python Testing/benchmarks/location_reference.py DATA CACHE

Run it in an environment that has antspyx. It writes each exam's CerebrA labels to CACHE/EXAM.nii.gz.
"""

import argparse
from pathlib import Path

import ants

SPACING_MM = 3.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    arguments = parser.parse_args()

    def read_image(path, interpolation=0):
        return ants.resample_image(ants.image_read(str(path)), [SPACING_MM] * 3, False, interpolation)

    template = read_image(arguments.data / "atlas/template_t1.nii.gz")
    labels = ants.image_read(str(arguments.data / "atlas/cerebra.nii.gz"))
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for directory in sorted(arguments.data.glob("glioma*/*/")):
        if (output := arguments.cache / f"{directory.name}.nii.gz").exists():
            continue
        scan, lesion = (read_image(next(directory.glob(f"*_{n}.nii.gz")), n == "seg") for n in ("t1", "seg"))
        healthy = lesion.threshold_image(0, 0)
        fit = ants.registration(
            scan, template, "SyN", mask=healthy, reg_iterations=(40, 20, 5), random_seed=1
        )
        warped = ants.apply_transforms(scan, labels, fit["fwdtransforms"], "nearestNeighbor")
        ants.image_write(warped, str(output))


if __name__ == "__main__":
    main()
