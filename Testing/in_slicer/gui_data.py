"""The inputs of the GUI tests: real scans in `shared_directory`, or generated ones if that is `None`.

A case is a dictionary of paths by input name. A point is in RAS.
"""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.adaptation import synthetic as adaptation
from oncoslice.blur import synthetic as blur
from oncoslice.glioma import synthetic as glioma
from oncoslice.headneck import synthetic as headneck
from oncoslice.imaging.geometry import get_foreground_points

MAMMOGRAM_SPACING_MM = 0.07
PETCT_CASES = ("STS_002", "STS_005", "STS_014")


def write_images(directory, images):
    directory.mkdir(parents=True)
    paths = {name: directory / f"{name}.nrrd" for name in images}
    for name, path in paths.items():
        sitk.WriteImage(images[name], path)
    return paths


def get_case_paths(directory, names):
    return {name: directory / f"{directory.name}_{name}.nii.gz" for name in names}


def write_case_list(path, cases):
    rows = [["case", *next(iter(cases.values()))], *([name, *case.values()] for name, case in cases.items())]
    path.write_text("\n".join(",".join(f'"{cell}"' for cell in row) for row in rows), encoding="utf-8")
    return path


def get_glioma_cases(shared_directory, output_directory):
    """Return two cases. Real ones are pre-operative, and generated ones post-operative."""
    if shared_directory:
        root, names = shared_directory / "data/glioma", ("t1ce", "t1", "flair", "t2")
        return {name: get_case_paths(root / name, names) for name in ("BraTS2021_00005", "BraTS2021_00009")}
    patient = glioma.generate_patient()
    case = write_images(output_directory / "scans", {name: patient[name] for name in ("t1ce", "t1", "flair")})
    return {"first": case, "second": case}


def get_petct_cases(shared_directory, output_directory):
    """Return the cases, and a point in each one's tumor."""
    if not shared_directory:
        case = write_images(output_directory / "scans", headneck.generate_patient())
        cases = dict.fromkeys(("first", "second", "third"), case)
        return cases, dict.fromkeys(cases, np.multiply(headneck.PRIMARY.center, (-1, -1, 1)))
    cases, points = {}, {}
    for name in PETCT_CASES:
        cases[name] = get_case_paths(shared_directory / "data/petct" / name, ("pet", "ct", "seg"))
        tumor = get_foreground_points(sitk.ReadImage(cases[name].pop("seg")))
        points[name] = tumor[np.linalg.norm(tumor - tumor.mean(axis=0), axis=1).argmin()] * (-1, -1, 1)
    return cases, points


def write_labeled_petcts(shared_directory, output_directory):
    for index, name in enumerate(PETCT_CASES):
        if shared_directory:
            paths = get_case_paths(shared_directory / "data/petct" / name, ("pet", "ct", "seg"))
            images = {key: sitk.ReadImage(path) for key, path in paths.items()}
        else:
            images = headneck.generate_patient(extent=(-300 - 12 * index, -100))
            images["seg"] = images["pet"] > 5
        write_images(output_directory / f"case{index}", images)
    return output_directory


def get_mammograms(shared_directory, output_directory):
    """Return four views. Of real ones, L-MLO gets 1 mm of simulated motion in its upper half."""
    images = {} if shared_directory else blur.generate_exam()
    for path in (
        sorted((shared_directory / "data/mammograms/birads_exam").glob("*.png")) if not images else ()
    ):
        pixels = sitk.GetArrayFromImage(sitk.ReadImage(path))
        if path.stem == "L-MLO":
            upper = pixels[: len(pixels) // 2]
            upper[:] = ndimage.uniform_filter1d(upper, round(1 / MAMMOGRAM_SPACING_MM), axis=1)
        images[path.stem] = sitk.GetImageFromArray(pixels)
        images[path.stem].SetSpacing([MAMMOGRAM_SPACING_MM] * 2)
    return write_images(output_directory / "exam", images)


def write_domains(shared_directory, output_directory):
    """Write labeled FLAIRs to `source` and unlabeled T2s to `target`, and return the labels' definition."""
    if not shared_directory:
        adaptation.write_study(output_directory, 3)
        return "lesion=1"
    for index, case in enumerate(sorted((shared_directory / "data/glioma").glob("BraTS*"))[1:7]):
        domain, names = ("target", ["t2"]) if index % 2 else ("source", ["flair", "seg"])
        images = {name: sitk.ReadImage(path) for name, path in get_case_paths(case, names).items()}
        write_images(output_directory / domain / case.name, images)
    return "tumor=1,2,4"
