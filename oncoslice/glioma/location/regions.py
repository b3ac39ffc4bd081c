"""The brain region at any atlas coordinate, from a small perceptron that runs without torch."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from oncoslice.glioma.columns import DEEP_STRUCTURES, REGIONS

CLASSES = (*(region for region in REGIONS if region != "deep"), *DEEP_STRUCTURES)
WEIGHTS_PATH = Path(__file__).with_name("regions.json")
WAVELENGTHS_MM = (400, 160, 80, 40)


def encode_points(points: np.ndarray) -> np.ndarray:
    """Compute the perceptron's input features, which are equal for both hemispheres.

    Args:
        points: Atlas coordinates in LPS mm, of shape (N, 3).

    Returns:
        Sines and cosines of the coordinates, in float32.
    """
    folded = np.column_stack([np.abs(points[:, 0]), points[:, 1:]]).astype(np.float32)
    phases = np.hstack([folded * (2 * np.pi / wavelength) for wavelength in WAVELENGTHS_MM])
    return np.hstack([np.sin(phases), np.cos(phases)])


def classify_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the region of each point. White matter and fluid belong to the nearest gray matter.

    Args:
        points: Atlas coordinates in LPS mm, of shape (N, 3).

    Returns:
        An index into `CLASSES` for each point, and whether it is in a ventricle of the atlas.
    """
    values = encode_points(points)
    *hidden, output = _load_layers()
    for layer in hidden:
        values = np.maximum(values @ layer[:-1] + layer[-1], 0)
    logits = values @ output[:-1] + output[-1]
    return logits[:, :-1].argmax(axis=1), logits[:, -1] > 0


@cache
def _load_layers() -> list[np.ndarray]:
    """Return the matrix of each layer, with the bias as its last row."""
    return [np.array(layer, np.float32) for layer in json.loads(WEIGHTS_PATH.read_bytes())]
