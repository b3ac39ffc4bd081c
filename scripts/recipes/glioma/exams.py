"""The labeled exams, their cross-validation folds, and the training labels derived from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oncoslice.imaging.bias_field import correct_bias_field
from recipes.mri.cases import SEQUENCES, get_case_path

DATA_SETS = ("glioma", "glioma-ucsf", "glioma-postop")
FOLDS = (
    ("00005", "00019", "01481", "0018", "0033", "0243", "0327", "MU-0003"),
    ("00009", "00739", "0026", "0073", "0232", "0455", "MU-0006"),
)
"""The patients held out of each fold, by the end of their identifier. All others are always trained on."""
BIAS_CORRECTED = ("flair", "t2")
CORE, EDEMA, ENHANCING, CAVITY = 1, 2, 3, 4
AMBIGUOUS = 5
"""Within the lesion, but of unknown compartment."""


@dataclass(frozen=True)
class Exam:
    """Skull-stripped scans at 1 mm in LPS order, with BraTS 2024 labels. A missing sequence is all zero."""

    name: str
    images: np.ndarray
    labels: np.ndarray

    @property
    def is_postoperative(self) -> bool:
        """Whether the exam is after treatment."""
        return is_postoperative(self.name)


def is_postoperative(name: str) -> bool:
    """Return whether the exam `name` is after treatment."""
    return "-tp" in name


def get_fold(name: str) -> int | None:
    """Return the fold that holds out the patient of the exam `name`, if there is one."""
    patient = name.partition("-tp")[0]
    return next((index for index, patients in enumerate(FOLDS) if patient.endswith(patients)), None)


def list_exam_directories(data_directory: Path) -> list[Path]:
    """Return the exam directories of all `DATA_SETS`."""
    return [path for name in DATA_SETS for path in sorted((data_directory / name).iterdir())]


def load_exam(directory: Path) -> Exam:
    """Load an exam with BraTS 2024 labels, cropped to the brain."""
    scans = [get_case_path(directory, name) for name in SEQUENCES]
    labels = _read_array(get_case_path(directory, "seg")).astype(np.uint8)
    images = np.stack([_read_array(path) if path.exists() else np.zeros_like(labels) for path in scans])
    if not is_postoperative(directory.name):
        labels = np.minimum(labels, ENHANCING)  # BraTS 2021 labels enhancing tumor as 4.
    return _crop_exam(Exam(directory.name, images, labels))


def load_atlas(data_directory: Path) -> Exam:
    """Load the T1 template as a healthy exam in which nothing enhances."""
    t1 = _read_array(data_directory / "atlas" / "template_t1.nii.gz")
    return _crop_exam(Exam("atlas", np.stack([t1, t1, 0 * t1, 0 * t1]), np.zeros(t1.shape, np.uint8)))


def correct_bias_fields(exam: Exam) -> np.ndarray:
    """Return the exam's images in float32, with those of `BIAS_CORRECTED` corrected as at inference."""
    images = exam.images.astype(np.float32)
    for name in BIAS_CORRECTED:
        correct_bias_field(images[SEQUENCES.index(name)], images[0] > 0)
    return images


def harmonize_labels(exam: Exam) -> np.ndarray:
    """Return the exam's labels with two annotation conventions removed that contradict the product's.

    Low-grade tumors that do not enhance are core in part of BraTS 2021, and FLAIR hyperintensity in
    BraTS 2024. Some post-treatment labels count blood as enhancing, although it is as bright before contrast.
    """
    labels = exam.labels.copy()
    if exam.is_postoperative:
        t1ce, t1 = (image / np.median(image[image > 0]) for image in exam.images[:2])
        labels[np.isin(labels, (CORE, ENHANCING)) & (t1 > 1.15) & (t1ce < 1.15 * t1)] = AMBIGUOUS
    elif np.count_nonzero(labels == CORE) > 10 * np.count_nonzero(labels == ENHANCING):
        labels[labels == CORE] = EDEMA
    return labels


def _read_array(path: Path) -> np.ndarray:
    import SimpleITK as sitk  # Training from arrays does not require SimpleITK.

    return np.asarray(sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS")))


def _crop_exam(exam: Exam) -> Exam:
    from oncoslice.imaging.geometry import get_bounding_box

    box = get_bounding_box(exam.images[0] > 0, margin=2)
    assert box is not None
    return Exam(exam.name, exam.images[:, *box], exam.labels[box])
