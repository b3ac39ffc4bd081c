"""The inputs that `interfaces.py` times: a small and a large one for each task."""

import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
from recipes.mri.cases import SEQUENCES, get_case_path

LARGE = (896, 896, 512)
POINT = (-14, 30, -178)
"""In the PET phantom's primary tumor, in RAS."""


@dataclass
class Workload:
    module: str
    command: str
    files: dict
    """By the input's name in the panel."""
    settings: dict = field(default_factory=dict)


def create_workloads(directory):
    def get_paths(*names, **others):
        return {key: directory / f"{name}.nii.gz" for key, name in ({n: n for n in names} | others).items()}

    unprepared = {name: f"head_{name}" for name in ("t1ce", "t1", "flair", "preop_t1ce")}
    return {
        "preop": Workload("GlioSeg", "glioma", get_paths(*SEQUENCES), {"stage": "preop"}),
        "postop": Workload("GlioSeg", "glioma", get_paths(**unprepared)),
        "postop-large": Workload("GlioSeg", "glioma", get_paths(**unprepared | {"t1ce": "large_t1ce"})),
        "neck": Workload(
            "HeadNeckSeg", "headneck", get_paths(pet="neck_pet", ct="neck_ct"), {"point": POINT}
        ),
        "body": Workload(
            "HeadNeckSeg", "headneck", get_paths(pet="body_pet", ct="body_ct"), {"point": POINT}
        ),
        "adapted": Workload("CrossModaUDA", "segment", get_paths(image="t2"), {"model": "adapted"}),
        "adapted-large": Workload(
            "CrossModaUDA", "segment", get_paths(image="large_t2"), {"model": "adapted"}
        ),
        "blur": Workload("MammoBlur", "blur", {"image": directory / "small.dcm"}),
        "blur-large": Workload("MammoBlur", "blur", {"image": directory / "plain.dcm"}),
    }


def write_inputs(directory, case):
    import SimpleITK as sitk
    from benchmarks.blur_speed import write_inputs as write_mammograms

    from oncoslice.headneck.synthetic import NODE, PRIMARY, generate_patient

    for name in SEQUENCES:
        shutil.copyfile(get_case_path(case, name), directory / f"{name}.nii.gz")
    scans = {f"head_{name}": scan for name, scan in simulate_unprepared_study(case).items()}
    scans["large_t1ce"] = upsample_scan(scans["head_t1ce"])
    scans["large_t2"] = upsample_scan(sitk.ReadImage(get_case_path(case, "t2")))
    scans = {name: sitk.Cast(scan, sitk.sitkInt16) for name, scan in scans.items()}
    for title, extent in ("neck", (-345, 15)), ("body", (-900, 15)):
        study = generate_patient((PRIMARY, NODE), extent, (420 / 511, 265 / 511, 3.0))
        scans |= {f"{title}_{name}": scan for name, scan in study.items()}
    write_mammograms(directory)
    for name, scan in scans.items():
        sitk.WriteImage(scan, directory / f"{name}.nii.gz", compressionLevel=1)


def simulate_unprepared_study(case):
    """Configuration E: phantom heads, a simulated resection, motion and 5 mm slices."""
    import SimpleITK as sitk
    from recipes.glioma.resections import simulate_postop_scans
    from recipes.mri.raw_scans import add_head, create_rigid_motion, simulate_rescan

    before = {name: sitk.ReadImage(get_case_path(case, name)) for name in SEQUENCES}
    after = add_head(simulate_postop_scans(before, sitk.ReadImage(get_case_path(case, "seg")), 2, seed=0)[0])
    preop = add_head({"t1ce": before["t1ce"]}, seed=1)["t1ce"]
    return {
        "t1ce": after["t1ce"],
        "t1": simulate_rescan(after["t1"], create_rigid_motion(preop, 5, 7, 1), 5),
        "flair": simulate_rescan(after["flair"], create_rigid_motion(preop, 5, 7, 2), 5),
        "preop_t1ce": simulate_rescan(preop, create_rigid_motion(preop, 10, 12, 3)),
    }


def upsample_scan(scan):
    import numpy as np

    from oncoslice.imaging.geometry import Grid, resample

    return resample(
        scan, Grid(LARGE, Grid.from_image(scan).affine @ np.diag([*np.divide(scan.GetSize(), LARGE), 1]))
    )
