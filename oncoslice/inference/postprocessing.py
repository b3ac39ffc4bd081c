"""Conversion of a network's logits to labels on the scan's grid, in chunks of a few planes."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from oncoslice.core.errors import ModelError
from oncoslice.inference.resampling import apply_matrices, get_band
from oncoslice.models.card import Outputs

CHUNK_SIZE = 2**22
MIN_PROBABILITY = 1e-7


def get_label_dtype(outputs: Outputs) -> type[np.unsignedinteger]:
    """Return the smallest data type for the label values of `outputs`.

    Args:
        outputs: The model's output specification.

    Returns:
        uint8 if all values are below 256, otherwise uint16.
    """
    return np.uint8 if max(outputs.values) < 256 else np.uint16


def decode_slabs(
    slabs: Iterable[Tensor],
    matrices: Sequence[np.ndarray],
    outputs: Outputs,
    labels: np.ndarray,
    probabilities: Mapping[int, np.ndarray],
    interpolate_probabilities: bool = False,
) -> None:
    """Resample logits and convert them to labels.

    Args:
        slabs: Consecutive slabs of logits, indexed by (class, z, y, x). They are resampled on their device.
        matrices: The resampling matrix of each axis.
        outputs: The meaning of the classes.
        labels: Receives the labels.
        probabilities: Zero-filled arrays by label value, if any, which receive the probabilities.
        interpolate_probabilities: Whether to resample the softmax or sigmoid of the logits instead.

    Raises:
        ModelError: If the logits are not finite, or their class count differs from that of `outputs`.
    """
    z_matrix, class_count = matrices[0], len(outputs.values)
    last_source_planes = z_matrix.shape[1] - 1 - (z_matrix[:, ::-1] > 0).argmax(axis=1)
    plane_size = max(math.prod(matrix.shape[axis] for matrix in matrices[1:]) for axis in (0, 1))
    step = max(CHUNK_SIZE // (plane_size * class_count), 1)
    read_count, written_count, previous = 0, 0, None
    is_regions = outputs.kind == "regions"
    for chunk in (chunk for slab in slabs for chunk in slab.split(step, dim=1)):
        logits = chunk.float().contiguous()
        if len(logits) != class_count:
            raise ModelError(f"The network has {len(logits)} outputs, but its card lists {class_count}.")
        check_finite(logits)
        if interpolate_probabilities:
            logits = logits.sigmoid() if is_regions else logits.softmax(0)
        first_plane, read_count = read_count, read_count + logits.shape[1]
        stop = int(np.searchsorted(last_source_planes, read_count))
        if previous is not None and get_band(z_matrix[written_count:stop]).start < first_plane:
            logits, first_plane = torch.cat([previous, logits], dim=1), first_plane - 1
        for start in range(written_count, stop, step):
            planes = slice(start, min(start + step, stop))
            resampled = apply_matrices(logits, [z_matrix[planes, first_plane:read_count], *matrices[1:]])
            if interpolate_probabilities:
                resampled = resampled.logit(MIN_PROBABILITY) if is_regions else resampled.log()
            labels[planes] = _decode_logits(resampled, outputs)
            for i, probability in enumerate(_to_probabilities(resampled, outputs) if probabilities else ()):
                if value := outputs.values[i]:
                    probabilities[value][planes] += probability.cpu().numpy()
        written_count, previous = stop, logits[:, -1:].clone()


def check_finite(scores: Tensor) -> None:
    """Check that a network's output is finite.

    Args:
        scores: The network's output.

    Raises:
        ModelError: If `scores` contains NaN or infinity.
    """
    if not scores.sum().isfinite():
        raise ModelError("The network's output has values that are not numbers. Its weights may be damaged.")


def _get_logit_thresholds(outputs: Outputs) -> list[float]:
    return [math.log(p / (1 - p)) for p in outputs.thresholds] or [0.0] * len(outputs.values)


def _decode_logits(logits: Tensor, outputs: Outputs) -> np.ndarray:
    if outputs.kind == "regions":  # Later regions overwrite earlier ones.
        labels = np.zeros(logits.shape[1:], get_label_dtype(outputs))
        for index, threshold in enumerate(_get_logit_thresholds(outputs)):
            np.putmask(labels, logits[index].cpu().numpy() > threshold, outputs.values[index])
        return labels
    if not logits.is_cpu:
        return np.array(outputs.values, get_label_dtype(outputs)).take(logits.argmax(0).int().cpu().numpy())
    # Find the first class that equals the maximum. Unlike `argmax` on the CPU, these steps are vectorized.
    ranks = torch.arange(len(logits), 0, -1).to(torch.uint8 if len(logits) < 256 else torch.int32)
    is_maximum = torch.from_numpy(logits.numpy() == logits.amax(0).numpy()).view(torch.uint8)
    rank = (is_maximum * ranks[:, None, None, None]).amax(0)
    return np.array([0, *outputs.values[::-1]], get_label_dtype(outputs)).take(rank.numpy())


def _to_probabilities(logits: Tensor, outputs: Outputs) -> Tensor:
    """Return the probability that each output determines the label. A region's is 0.5 at its threshold."""
    if outputs.kind != "regions":
        return logits.softmax(0)
    regions = (logits - logits.new_tensor(_get_logit_thresholds(outputs)).view(-1, 1, 1, 1)).sigmoid_()
    regions[:-1] *= (1 - regions[1:]).flip(0).cumprod(0).flip(0)  # No later region overwrites it.
    return regions
