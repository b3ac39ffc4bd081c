"""The preprocessing and thresholding of the Raidionics library. Arrays are indexed (x, y, z), as there."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from oncoslice.core.errors import InputError, ModelError
from oncoslice.core.progress import Progress
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import LPS_TO_RAS, Grid, convert_lps_ras, get_bounding_box
from oncoslice.imaging.limits import check_size
from oncoslice.inference import preprocessing
from oncoslice.inference.backends import Runner
from oncoslice.inference.plan import InferencePlan
from oncoslice.inference.postprocessing import check_finite
from oncoslice.inference.resampling import apply_matrices, create_sampling_matrix
from oncoslice.inference.sliding_window import TileScores, Tiling, run_sliding_window
from oncoslice.models.card import Input, ModelCard, Normalization
from oncoslice.models.formats.raidionics import BRAIN_INPUT, RaidionicsSettings
from oncoslice.models.schema import from_json

EPSILON = 1e-9
SLAB_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
SCHEMES = {
    "none": Normalization(),
    "default": Normalization("minmax"),
    "zeromean": Normalization("zscore"),
    "zeromean_nonzero": Normalization("masked_zscore"),
}


def predict_labels(
    card: ModelCard,
    images: Mapping[str, sitk.Image],
    plan: InferencePlan,
    progress: Progress,
    out: np.ndarray,
) -> None:
    """Run a Raidionics model.

    Args:
        card: The model's card.
        images: The scans by input name.
        plan: The loaded folds.
        progress: Receives the progress.
        out: A zero-filled (z, y, x) array on the first input's grid, which receives the labels.

    Raises:
        InputError: If the crop is empty, or a required brain mask is missing.
        ModelError: If the network's output does not match the settings.
    """
    settings = from_json(RaidionicsSettings, card.preprocessing.options, "the model's preprocessing")
    images = preprocessing.resample_to_reference(card, images)
    inputs = [item for item in card.inputs if item.channel]
    grid = scan_grid = Grid.from_image(images[card.inputs[0].name])
    arrays = {name: sitk.GetArrayViewFromImage(image).T for name, image in images.items()}
    orders = {i.name: 0 if _is_mask(i, arrays[i.name]) else 1 for i in card.inputs if i.name in arrays}
    if resample_first := settings.beside_settings:
        grid = _create_ras_grid(scan_grid, settings.output_spacing)
        arrays = {name: _resample(array, scan_grid, grid, orders[name]) for name, array in arrays.items()}
    box = _find_crop_box(settings.background_cropping, arrays[inputs[0].name], arrays.get(BRAIN_INPUT))
    brain = arrays[BRAIN_INPUT][box] != 0 if settings.background_cropping == "brain_mask" else None
    crop_grid = grid.crop(box[::-1])
    ras_grid = crop_grid if resample_first else _create_ras_grid(crop_grid, settings.output_spacing)
    volumes = []
    for item in inputs:
        volume, order = arrays[item.name][box], orders[item.name]
        volume = volume if brain is None else volume * brain
        volume = _resample(volume != 0 if item.modality == "mask" else volume, crop_grid, ras_grid, order)
        volumes.append(_resize_antialiased(volume, _get_network_shape(settings, volume.shape), order))
    volumes += [np.abs(volumes[first] - volumes[second]) for first, second in settings.diffloader_pairs]
    for index, volume in enumerate(volumes):
        if index >= len(inputs) or orders[inputs[index].name]:
            _normalize_volume(volume, settings)
    channels, outputs = torch.from_numpy(np.stack(volumes)), card.outputs
    probabilities = _predict_probabilities(channels, settings, plan, progress.create_subrange(0.1, 0.95))
    if (count := len(probabilities)) != len(outputs.values):
        raise ModelError(f"The network has {count} outputs, but its settings list {len(outputs.values)}.")

    masks = {}
    for probability, value, threshold in zip(probabilities, outputs.values, outputs.thresholds, strict=True):
        if not value:
            continue
        resized = _resize_align_corners(probability, ras_grid.size)
        if resample_first:
            uncropped = np.zeros(grid.size, np.float32)
            uncropped[box] = resized
            masks[value] = _resample(uncropped, grid, scan_grid, 1) >= threshold
        else:
            masks[value] = _resample(resized, ras_grid, crop_grid, 1) >= threshold
    for value in sorted(masks, key=lambda v: -np.count_nonzero(masks[v])):  # Nested classes stay visible.
        (out.T if resample_first else out.T[box])[masks[value]] = value


def _is_mask(item: Input, array: np.ndarray) -> bool:
    """Return whether an input is a mask. For an unknown modality, the library's heuristic decides."""
    if item.modality != "other":
        return item.modality == "mask"
    return bool(array.min() >= -1 and array.max() <= 255 and np.unique(array).size <= 25)


def _find_crop_box(cropping: str, scan: np.ndarray, brain: np.ndarray | None) -> tuple[slice, ...]:
    if cropping == "false":
        return tuple(slice(0, size) for size in scan.shape)
    if cropping == "minimum":
        if box := get_bounding_box(scan >= int(0.2 * (float(scan.max()) - float(scan.min())))):
            return box
        raise InputError("The first input has no foreground.")
    if brain is None:
        raise InputError(f"This model needs a brain mask, as its input '{BRAIN_INPUT}'.")
    if (outer := get_bounding_box(brain)) is None:
        raise InputError("The brain mask is empty.")
    components, sizes = label_components(brain[outer] != 0, fully_connected=False)
    inner = get_bounding_box(components == sizes.argmax())
    assert inner is not None
    return tuple(slice(o.start + i.start, o.start + i.stop) for o, i in zip(outer, inner, strict=True))


def _get_network_shape(settings: RaidionicsSettings, shape: tuple[int, ...]) -> list[int]:
    size = list(settings.new_axial_size or shape)
    if len(size) == 2:
        axis = SLAB_AXES[settings.slicing_plane]
        size.insert(axis, max(int(shape[2] * (size[1] / shape[1])), 1) if axis == 2 else size[0])
    return size


def _normalize_volume(volume: np.ndarray, settings: RaidionicsSettings) -> None:
    if is_mri := settings.imaging_modality == "mri":
        volume.clip(0, out=volume)
    low, high = settings.intensity_clipping_range
    if high - low != 100:
        volume.clip(*preprocessing.compute_percentiles(volume, low, high), out=volume)
    elif (limits := settings.intensity_clipping_values) and limits[0] < limits[1]:
        volume.clip(*limits, out=volume)
    if volume.min() < volume.max() and (is_mri or settings.normalization_method != "zeromean_nonzero"):
        preprocessing.normalize_intensities(volume, SCHEMES[settings.normalization_method], volume != 0)


def _predict_probabilities(
    channels: Tensor, settings: RaidionicsSettings, plan: InferencePlan, progress: Progress
) -> np.ndarray:
    """Return the mean over folds, indexed by (class, x, y, z)."""
    swap = partial(torch.transpose, dim0=1, dim1=2) if settings.swap_training_input else torch.detach
    tiling, folds = _create_tiling(settings, tuple(swap(channels).shape[1:])), []
    for index, runner in enumerate(plan.runners):
        fold_progress = progress.create_subrange(index / len(plan.runners), (index + 1) / len(plan.runners))
        tile_scores = TileScores(partial(_predict_tile, runner, settings), swap(channels), tiling)
        slabs = run_sliding_window(tile_scores, tiling, fold_progress)
        check_finite(scores := torch.cat([slab.to(torch.float32, copy=True) for slab in slabs], dim=1))
        if not settings.activation_layer_included:
            scores = scores.sigmoid() if settings.activation_layer_type == "sigmoid" else scores.softmax(0)
        folds.append(scores)
    return swap(sum(folds[1:], folds[0]) / len(folds)).numpy()


def _create_tiling(settings: RaidionicsSettings, shape: tuple[int, ...]) -> Tiling:
    patch = list(shape)
    starts: list[tuple[int, ...]] = [(0,)] * 3
    if len(settings.new_axial_size) == 2:
        axis = SLAB_AXES[settings.slicing_plane]
        patch[axis], starts[axis] = settings.slab_size, tuple(range(0, shape[axis], settings.slab_size))
    elif not settings.new_axial_size and settings.patch_size:
        patch = list(settings.patch_size)
        for axis, (size, length, overlap) in enumerate(zip(shape, patch, settings.patch_offset, strict=True)):
            margin = max(math.ceil((length - size) / 2), 0)
            positions = range(0, size + 2 * margin, length - overlap)
            starts[axis] = tuple(sorted({min(i - margin, size + margin - length) for i in positions}))
    return Tiling(shape, tuple(patch), tuple(starts), blend=False)


def _predict_tile(runner: Runner, settings: RaidionicsSettings, tile: Tensor) -> Tensor:
    """Run a batch of one tile in the axis order with which the network was exported."""
    axes = [2, 3, 4]
    if len(settings.new_axial_size) == 2:
        axes.append(axes.pop(SLAB_AXES[settings.slicing_plane]))
        axes = np.roll(axes, settings.fix_orientation).tolist()
    if settings.swap_training_input and not (settings.beside_settings and settings.new_axial_size):
        axes = np.roll(axes, 1).tolist()
    order = [0, 1, *axes] if settings.channels_order == "channels_first" else [0, *axes, 1]
    scores = runner.forward(tile.permute(order))
    scores = scores.permute(np.argsort(order).tolist()) if scores.ndim == 5 else scores
    if scores.shape[2:] != tile.shape[2:]:
        raise ModelError(f"The network's output has size {[*scores.shape[2:]]}, not {[*tile.shape[2:]]}.")
    return scores


def _create_ras_grid(grid: Grid, spacing: Sequence[float] | None) -> Grid:
    """Return the RAS-aligned grid that starts at the lowest corner of `grid` and covers it."""
    steps = np.array(spacing or [grid.spacing.min()] * 3)
    corners = convert_lps_ras(grid.get_corners())
    size = tuple(int(n) + 1 for n in np.ceil(np.ptp(corners, axis=0) / steps - EPSILON))
    check_size(size, "At the model's spacing, the scan")
    affine = np.diag([*steps, 1])
    affine[:3, 3] = corners.min(axis=0)
    return Grid(size, LPS_TO_RAS @ affine)


def _resample(volume: np.ndarray, source: Grid, target: Grid, order: int) -> np.ndarray:
    """Resample by nearest neighbor (order 0) or linearly, with zero beyond the outermost voxel centers."""
    mapping = np.linalg.inv(source.affine) @ target.affine
    is_nonzero = np.abs(mapping[:3, :3]) > EPSILON
    if is_nonzero.sum() > 3:
        from scipy import ndimage

        return np.asarray(ndimage.affine_transform(volume, mapping, 0, target.size, np.float32, order))
    axes, matrices = is_nonzero.argmax(axis=0), []
    for column, axis in enumerate(axes):
        positions = (mapping[axis, column] * np.arange(target.size[column]) + mapping[axis, 3]).round(9)
        inside = (positions >= 0) & (positions <= source.size[axis] - 1)
        matrices.append(create_sampling_matrix(positions, source.size[axis], order) * inside[:, None])
    return _apply_to_array(volume.transpose(axes), matrices)


def _resize_antialiased(volume: np.ndarray, shape: Sequence[int], order: int) -> np.ndarray:
    """Resize like scikit-image: with Gaussian smoothing where an axis shrinks, and mirrored edges."""
    matrices = []
    for size, new_size in zip(volume.shape, shape, strict=True):
        sigma = max(size / new_size - 1, EPSILON) / 2
        radius = int(4 * sigma + 0.5)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        weights /= weights.sum()
        mirrored = np.pad(np.eye(size), ((radius, radius), (0, 0)), "reflect")
        smoothing = sum((w * mirrored[i : i + size] for i, w in enumerate(weights)), np.zeros((size, size)))
        positions = np.abs(size / new_size * (np.arange(new_size) + 0.5) - 0.5)
        positions = np.minimum(positions, 2 * (size - 1) - positions)
        matrices.append(create_sampling_matrix(positions, size, order) @ smoothing)
    return _apply_to_array(volume, matrices)


def _resize_align_corners(volume: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    sizes = zip(volume.shape, shape, strict=True)
    return _apply_to_array(volume, [create_sampling_matrix(np.linspace(0, n - 1, m), n, 1) for n, m in sizes])


def _apply_to_array(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    return apply_matrices(torch.from_numpy(np.array(volume, np.float32, order="C")), matrices).numpy()
