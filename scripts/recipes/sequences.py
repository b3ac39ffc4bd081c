"""Train the network that recognizes MRI sequences from their voxels.

    python -m recipes.sequences DATA WHOLE_HEADS CACHE [--all]

DATA contains glioma/, glioma-ucsf/ and glioma-postop/. WHOLE_HEADS contains DICOM studies of ReMIND, as
c0001/s01/*.dcm. Without `--all`, the patients of `is_held_out` are excluded from training.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import torch
from safetensors.torch import save_file
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from oncoslice.glioma.preparation import SEQUENCES
from oncoslice.glioma.synthetic import generate_patient
from oncoslice.imaging.geometry import resample
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.inference import sequence_network
from oncoslice.inference.brain_extraction import extract_brain
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.sequence_network import CLASSES, create_slice_grids, normalize_slices, sample_slices

Exam = dict[str, sitk.Image]
"""Images by name: any of `SEQUENCES`, "brain", and "seg" where the lesion is labeled."""
SERIES_KEYWORDS = {"postcontrast": "t1ce", "T1": "t1", "FLAIR": "flair", "T2": "t2"}
ENHANCED_T1_EXAMS = ("MU-0006-tp4",)
"""The file that this exam names T1 is contrast-enhanced: its sinuses and veins are bright."""
VARIANT_COUNT, STEP_COUNT, BATCH_SIZE, CROP_SIZE = 6, 2000, 48, 80


def is_held_out(exam_name: str) -> bool:
    """Return whether an exam belongs to the patients that are reserved for measuring errors."""
    return exam_name.startswith(("UCSF", "MU-0006")) or exam_name >= "c0006"


def load_exams(data: Path, whole_heads: Path, cache: Path) -> Iterator[tuple[str, Exam]]:
    """Yield the name and images of every exam, cropped to the brain and cached under `cache`."""
    for directory in (*sorted(data.glob("glioma*/*/")), *sorted(whole_heads.glob("c*/"))):
        cached = cache / directory.name
        if not (cached / "brain.mha").exists():
            exam = {
                name: downsample(read_image(path, name, []), 1.0)
                for name, path in find_scans(directory).items()
            }
            brain = extract_brain(exam.get("t1ce", exam.get("t1")), directory.name, InferenceOptions()).mask
            cached.mkdir(parents=True, exist_ok=True)
            for name, image in (exam | {"brain": brain}).items():
                sitk.WriteImage(resample(image, brain), cached / f"{name}.mha")
        yield directory.name, {path.stem: sitk.ReadImage(path) for path in sorted(cached.glob("*.mha"))}


def find_scans(directory: Path) -> dict[str, Path]:
    """Return the NIfTI file or first DICOM series of each sequence in an exam's directory."""
    paths = {path.name.split("_")[-1].removesuffix(".nii.gz"): path for path in directory.glob("*.nii.gz")}
    for series in sorted(directory.glob("s*/")):
        description = pydicom.dcmread(next(series.iterdir()), stop_before_pixels=True).SeriesDescription
        paths.setdefault(next(name for key, name in SERIES_KEYWORDS.items() if key in description), series)
    return paths


def simulate_other(t1: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return slices that are no MRI: filtered noise, or an FDG PET derived from the normalized `t1`."""
    noise = rng.standard_normal(t1.shape, np.float32)
    if rng.random() < 0.4:
        return ndimage.gaussian_filter(noise, rng.choice([0, 0.5, 1, 2, 4]), axes=(1, 2))
    uptake = np.interp(t1, (-1, -0.6, -0.15, 0.1), (0, 0.15, 1, rng.uniform(0.2, 0.9)))
    return ndimage.gaussian_filter(uptake + rng.uniform(0, 0.3) * noise, rng.uniform(1.3, 3), axes=(1, 2))


def generate_examples(exam: Exam, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the normalized slices and class index of each scan, in one random pose and slice thickness."""
    grids = create_slice_grids(exam["brain"])
    center = grids[0].get_corners().mean(axis=0).tolist()
    pose = sitk.Euler3DTransform(center, *rng.normal(0, 0.15, 3).tolist(), rng.normal(0, 4, 3).tolist())
    brain = ndimage.minimum_filter(
        sample_slices(exam["brain"], grids, pose) > 0.5, rng.choice([1, 1, 3, 5]), axes=(1, 2)
    )
    slices = {}
    for name in (name for name in SEQUENCES if name in exam):
        factors = np.where(np.arange(3) == rng.choice([0, 1, 2, 2]), rng.choice([1, 1, 1, 3, 5, 6]), 1)
        scan = sitk.BinShrink(exam[name], factors.tolist()) if factors.max() > 1 else exam[name]
        slices[name] = normalize_slices(sample_slices(scan, grids, pose), brain)
    if {"seg", "t1", "t1ce"} <= exam.keys() and rng.random() < 0.5:
        # Swap the lesion, so that neither bright blood nor a non-enhancing tumor decides the class.
        lesion = sample_slices(exam["seg"], grids, pose) > 0.5
        slices["t1"][lesion], slices["t1ce"][lesion] = slices["t1ce"][lesion], slices["t1"][lesion]
    slices["other"] = normalize_slices(simulate_other(slices["t1" if "t1" in slices else "t1ce"], rng), brain)
    for name, stack in slices.items():
        yield stack[(stack > -1).mean(axis=(1, 2)) > 0.2].astype(np.float16), CLASSES.index(name)


def augment_batch(slices: Tensor) -> Tensor:
    """Apply a random crop, flip, bias field, contrast, gain and noise to normalized slices."""
    row, column = torch.randint(slices.shape[-1] - CROP_SIZE + 1, (2,)).tolist()
    slices = slices[:, None, row : row + CROP_SIZE, column : column + CROP_SIZE].float()
    slices = slices.flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])
    bias_strength, gamma, gain, noise = torch.rand(4, len(slices), 1, 1, 1)
    bias = functional.interpolate(torch.randn(len(slices), 1, 3, 3), CROP_SIZE, mode="bilinear")
    values = (slices + 1).clamp(min=1e-3) ** (0.75 + 0.55 * gamma) * (0.3 * bias_strength * bias).exp()
    values = values * (0.9 + 0.2 * gain) + 0.08 * noise**2 * torch.randn_like(values)
    return torch.where(slices > -1, (values - 1).clamp(-1, 2.5), -1)


def train_network(slices: Tensor, labels: Tensor) -> sequence_network.SequenceNetwork:
    """Fit the network with balanced classes."""
    network = sequence_network.SequenceNetwork().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=STEP_COUNT, pct_start=0.1)
    weights = 1 / labels.bincount()[labels]
    for batch in torch.multinomial(weights, STEP_COUNT * BATCH_SIZE, replacement=True).split(BATCH_SIZE):
        logits = network(augment_batch(slices[batch]))
        optimizer.zero_grad()
        functional.cross_entropy(logits, labels[batch], label_smoothing=0.02).backward()
        optimizer.step()
        schedule.step()
    return network


def main() -> None:
    """Train the network, and save its weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "whole_heads", "cache"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--all", action="store_true", help="also train on the held-out patients")
    parser.add_argument("--output", type=Path, default=sequence_network.WEIGHTS_PATH)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    examples = []
    for name, exam in load_exams(arguments.data, arguments.whole_heads, arguments.cache):
        if name in ENHANCED_T1_EXAMS:
            del exam["t1"]
        if arguments.all or not is_held_out(name):
            examples += [example for _ in range(VARIANT_COUNT) for example in generate_examples(exam, rng)]
    for seed in (10, 11):
        phantom = generate_patient(seed)
        for exam in (phantom, {"t1ce": phantom["preop_t1ce"]}):
            exam["brain"] = exam["t1ce"] > 0
            examples += [example for _ in range(4) for example in generate_examples(exam, rng)]
    slices = torch.from_numpy(np.concatenate([stack for stack, _ in examples]))
    labels = torch.tensor([label for stack, label in examples for _ in stack])
    weights = train_network(slices, labels).state_dict()
    save_file({key: tensor.contiguous() for key, tensor in weights.items()}, arguments.output)


if __name__ == "__main__":
    main()
