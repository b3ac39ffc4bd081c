"""The labeled exams, their folds, and the bundled models' outlines of them, whose errors are corrected.

`python -m recipes.corrections.exams DATA OUTLINES [--resections DIRECTORY]` writes the missing outlines.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.allocator import tune_allocator
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.io.read import read_image

FOLD_COUNT = 2


@dataclass(frozen=True)
class Exam:
    """One exam. `group` is "pet", "preop", "postop" or "resection"."""

    directory: Path
    group: str
    fold: int

    def get_path(self, name: str) -> Path | None:
        """Return the path of the scan `name`, or `None` if the exam lacks it."""
        return next(self.directory.glob(f"*{name}.nii.gz"), None)

    def read_scan(self, name: str) -> sitk.Image | None:
        """Read the scan `name`, or return `None` if the exam lacks it."""
        path = self.get_path(name)
        return read_image(path, name, []) if path else None

    def read_reference(self) -> sitk.Image:
        """Read the reference labels: 1 for a sarcoma, and those of BraTS 2024 for a glioma."""
        labels = sitk.Cast(self.read_scan("truth" if self.group == "resection" else "seg"), sitk.sitkUInt8)
        return sitk.ChangeLabel(labels, {4: 3}) if self.group == "preop" else labels

    def get_outline_path(self, outline_directory: Path) -> Path:
        """Return the path of the model's outline."""
        return outline_directory / f"{self.directory.name}.nrrd"


def list_exams(data_directory: Path, resection_directory: Path | None = None) -> list[Exam]:
    """Return the exams. A patient's exams, including simulated resections, are in one fold."""
    exams = []
    for group, pattern in (("pet", "petct/STS_*"), ("preop", "glioma*/[BU]*"), ("postop", "glioma*/MU-*")):
        directories = sorted(data_directory.glob(pattern))
        patients = [directory.name.partition("-tp")[0] for directory in directories]
        folds = (sorted(set(patients)).index(patient) % FOLD_COUNT for patient in patients)
        exams += [Exam(directory, group, fold) for directory, fold in zip(directories, folds, strict=True)]
    fold_by_patient = {exam.directory.name: exam.fold for exam in exams}
    for directory in sorted(resection_directory.glob("*/")) if resection_directory else ():
        exams.append(Exam(directory, "resection", fold_by_patient[directory.name.rpartition("_")[0]]))
    return exams


def predict_glioma(exam: Exam) -> sitk.Image:
    """Return the labels of the superseded glioma model. The bundled one was trained on all these patients."""
    from oncoslice.glioma.request import GliomaRequest
    from oncoslice.models.store import SUPERSEDED_DIRECTORY

    scans: dict[str, Any] = {name: exam.get_path(name) for name in ("t1ce", "t1", "flair")}
    stage: Any = "preop" if exam.group == "preop" else "postop"
    model = str(SUPERSEDED_DIRECTORY / "glioma-starter")
    request = GliomaRequest(**scans, stage=stage, model=model, check_scans=False)
    segmentation = request.run().segmentation
    assert segmentation is not None
    return segmentation.labels


def predict_sarcoma(exam: Exam, index: int) -> sitk.Image:
    """Return two outlines by the point-guided fold that did not train on exam `index`.

    Bit 0 is the outline from a click at the tumor's center, and bit 1 from a random voxel of it.
    """
    from scipy import ndimage

    from oncoslice.headneck.point_model import create_inference_plan, segment_at_point
    from oncoslice.inference.options import InferenceOptions
    from oncoslice.models.store import open_model

    plan = create_inference_plan(open_model("petct-point"), InferenceOptions())
    plan = replace(plan, runners=(plan.runners[index % len(plan.runners)],))
    pet, ct, reference = exam.read_scan("pet"), exam.read_scan("ct"), exam.read_reference()
    tumor, grid = sitk.GetArrayFromImage(reference) > 0, Grid.from_image(reference)
    center = ndimage.distance_transform_edt(tumor, grid.spacing[::-1]).argmax()
    outlines = np.zeros(tumor.shape, np.uint8)
    for bit, voxel in enumerate((center, np.random.default_rng(index).choice(np.flatnonzero(tumor)))):
        logits = segment_at_point(plan, pet, ct, grid.to_points(np.unravel_index(voxel, tumor.shape)[::-1]))
        if logits is not None:
            outlines[sitk.GetArrayFromImage(resample(logits, grid, fill=-1)) > 0] |= 1 << bit
    return from_array(outlines, grid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("outlines", type=Path)
    parser.add_argument("--resections", type=Path, help="the output of resection_simulator.py")
    args = parser.parse_args()
    tune_allocator()
    args.outlines.mkdir(parents=True, exist_ok=True)
    for exam_index, item in enumerate(list_exams(args.data, args.resections)):
        if not (output_path := item.get_outline_path(args.outlines)).exists():
            outline = predict_sarcoma(item, exam_index) if item.group == "pet" else predict_glioma(item)
            sitk.WriteImage(outline, output_path, useCompression=True)
