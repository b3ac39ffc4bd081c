"""Train the two networks that locate a tumor, on the atlas alone.

    python -m recipes.location ATLAS

ATLAS contains template_t1.nii.gz, cerebra.nii.gz and cerebra_labels.tsv.
"""

import argparse
import json
from collections import deque
from itertools import pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from oncoslice.core.allocator import tune_allocator
from oncoslice.glioma.location import network, regions
from oncoslice.imaging.geometry import Grid, get_foreground_points
from recipes.location.atlas import load_atlas
from recipes.location.samples import PatientGenerator

STEP_COUNT, REGION_STEP_COUNT = 1350, 4000


def train_regions(
    template: sitk.Image, classes: sitk.Image, ventricles: sitk.Image, rng: np.random.Generator
) -> list[np.ndarray]:
    """Fit the perceptron from coordinates to classes and ventricles, and return its layers."""
    points, grid = get_foreground_points(template), Grid.from_image(classes)
    sizes = (regions.encode_points(points[:1]).shape[1], 96, 96, len(regions.CLASSES) + 1)
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    perceptron = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    optimizer = torch.optim.Adam(perceptron.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=REGION_STEP_COUNT)
    for _ in range(REGION_STEP_COUNT):
        batch = rng.choice(points, 1024) + rng.normal(size=(1024, 3)) * rng.choice([1, 1, 12], (1024, 1))
        indices = grid.to_indices(batch).round().astype(int).clip(0, np.subtract(grid.size, 1))
        voxels = tuple(indices.T[::-1])
        labels, is_ventricle = (
            torch.tensor(sitk.GetArrayViewFromImage(i)[voxels]) for i in (classes, ventricles)
        )
        logits = perceptron(torch.tensor(regions.encode_points(batch)))
        loss = functional.cross_entropy(logits[:, :-1], labels.long())
        optimizer.zero_grad()
        (
            loss + 3 * functional.binary_cross_entropy_with_logits(logits[:, -1], is_ventricle.float())
        ).backward()
        optimizer.step()
        schedule.step()
    return [torch.vstack([layer.weight.T, layer.bias]).detach().numpy() for layer in layers]


def train_network(generator: PatientGenerator) -> network.AtlasNetwork:
    """Fit the network. Each batch has two aligned brains, and two rotated ones for the coarse head only."""
    model = network.AtlasNetwork()
    kernels = [parameter for parameter in model.parameters() if parameter.shape[2:] == (3, 3, 3)]
    momenta = [torch.zeros_like(kernel).flatten(1) for kernel in kernels]
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.shape[2:] != (3, 3, 3)])
    history, patients_by_degrees = [], {d: deque[tuple[Tensor, ...]](maxlen=30) for d in (4, 10, 40, 100)}
    for step in range(STEP_COUNT):
        patients = []
        for index, (degrees, recent) in enumerate(patients_by_degrees.items()):
            is_new = not recent or (step + index) % 2  # Generation is slow, so each patient is used twice.
            if is_new:
                recent.append(generator.generate_patient(degrees))
            patients.append(recent[-1 if is_new else 0])
        volumes, displacements, ventricles = map(torch.stack, zip(*patients, strict=True))
        features, brain = model.encode(volumes), functional.avg_pool3d(volumes[:, :1], 2) + 0.01
        coarse_targets = [functional.avg_pool3d(target, 4) for target in (displacements, brain)]
        coarse_errors = compute_errors(model.predict_coarse_field(features), *coarse_targets)
        displacement, logits = model.predict_fields([level[:2] for level in features])
        fine_error = compute_errors(displacement, displacements[:2], brain[:2]).mean()
        entropy = 100 * functional.binary_cross_entropy_with_logits(logits, ventricles[:2])
        model.zero_grad()
        (fine_error + entropy + coarse_errors @ torch.tensor([0.1, 0.1, 0.15, 0.1])).backward()
        factor = min((step + 1) / 30, 1.2 * (1 - step / STEP_COUNT), 1)
        optimizer.param_groups[0]["lr"] = 5e-3 * factor
        optimizer.step()
        update_kernels(kernels, momenta, 0.03 * factor)
        history.append([fine_error.item(), entropy.item(), *coarse_errors.tolist()])
        if step % 100 == 99:
            print(step, "fine, ventricles, coarse:", np.mean(history[-100:], axis=0).round(2), flush=True)
    return model


def compute_errors(displacement: Tensor, target: Tensor, brain: Tensor) -> Tensor:
    """Return each sample's mean distance in mm between `displacement` and `target`, weighted by `brain`."""
    distances = (displacement - target).norm(dim=1, keepdim=True)
    return (distances * brain).flatten(1).sum(dim=1) / brain.flatten(1).sum(dim=1)


@torch.no_grad()
def update_kernels(kernels: list[nn.Parameter], momenta: list[Tensor], learning_rate: float) -> None:
    """Step along the orthogonalized momentum (Muon), which needs far fewer steps than Adam."""
    for kernel, momentum in zip(kernels, momenta, strict=True):
        assert kernel.grad is not None
        momentum.lerp_(kernel.grad.flatten(1), 0.1)
        values, vectors = torch.linalg.eigh(momentum @ momentum.T)
        whitening = vectors * (values + 1e-4 * values[-1] + 1e-20).rsqrt() @ vectors.T
        kernel.sub_(learning_rate * ((whitening @ momentum).view_as(kernel) + 0.02 * kernel))


def main() -> None:
    """Train both networks, and save their weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path)
    template, classes, ventricles = load_atlas(parser.parse_args().atlas)
    tune_allocator()
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    layers = [
        layer.astype(float).round(3).tolist() for layer in train_regions(template, classes, ventricles, rng)
    ]
    regions.WEIGHTS_PATH.write_text(json.dumps(layers))
    torch.manual_seed(0)
    weights = train_network(PatientGenerator(template, ventricles, np.random.default_rng(0))).state_dict()
    save_file({key: tensor.contiguous() for key, tensor in weights.items()}, network.WEIGHTS_PATH)


if __name__ == "__main__":
    main()
