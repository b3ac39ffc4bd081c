"""Reading of nnU-Net v2 results directories, without running their code. This module imports torch."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors
import torch

from oncoslice.core.errors import ModelError
from oncoslice.imaging.segment import Segment
from oncoslice.models.card import NOT_STATED, Input, ModelCard, Network, Outputs
from oncoslice.models.formats import nnunet_plans
from oncoslice.models.formats.checkpoint import is_state_dict, read_checkpoint
from oncoslice.models.formats.nnunet_plans import Json
from oncoslice.models.model import Model
from oncoslice.models.requirements import record_training_extent
from oncoslice.models.vocabulary import (
    classify_label_name,
    detect_glioma_task,
    detect_pet_channel,
    get_modality,
)

_DUPLICATE_KEYS = re.compile(r"decoder\.encoder\.|.*\.all_modules\.")
_KEY_REPLACEMENTS = (
    (r"^encoder\.stem\.convs\.0\.", "stem."),
    (r"^encoder\.stages\.(\d+)\.(?:0\.convs|blocks)\.", r"encoder.\1."),
    (r"^decoder\.stages\.(\d+)\.convs\.", r"decoder.\1.layers."),
    (r"^decoder\.transpconvs\.(\d+)\.", r"decoder.\1.up."),
    (r"\.conv1\.", ".first."),
    (r"\.conv2\.", ".second."),
    (r"\.skip\.\d\.", ".project."),
)


def _read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint that contains only data, or raise `ModelError`."""
    is_safetensors = path.suffix == ".safetensors"
    checkpoint = read_checkpoint(path, _read_safetensors) if is_safetensors else read_checkpoint(path)
    if not is_state_dict(checkpoint.get("network_weights")):
        raise ModelError(f"{path} is not an nnU-Net checkpoint: it has no network weights.")
    return checkpoint


def _read_safetensors(path: Path) -> Any:
    """Read the format of nnU-Net 2.9: tensors, and one of UTF-8 JSON whose "$type" objects refer to them."""
    with safetensors.safe_open(path, "pt") as file:

        def decode_node(node: dict[str, Any]) -> Any:
            match node.get("$type"):
                case "tensor":
                    return file.get_tensor(node["name"])
                case "dict" | "OrderedDict":
                    return {str(key): value for key, value in node["items"]}
                case "tuple":
                    return node["items"]
                case "numpy" | "numpy_list":
                    return node.get("value", node.get("values"))
            return node

        state = file.get_tensor("__nnunet_checkpoint_state__")
        return json.loads(state.numpy().tobytes(), object_hook=decode_node)


def convert_unet_state(path: Path, level_count: int) -> dict[str, torch.Tensor]:
    """Convert a checkpoint to the weights of `networks.unet.UNet`.

    Args:
        path: The checkpoint.
        level_count: The number of resolution levels.

    Returns:
        The state dictionary, with only the finest head of the main task. 2D kernels become one voxel thick.

    Raises:
        ModelError: If the checkpoint is corrupt or refers to Python objects.
    """
    state = {}
    for key, tensor in _read_checkpoint(path)["network_weights"].items():
        name = re.sub(r"^(module\.|_orig_mod\.)+", "", key)
        name = name.replace(f"decoder.seg_layers.{level_count - 2}.", "heads.0.")
        if _DUPLICATE_KEYS.match(name) or re.match(r"decoder\.(\w+_)?seg_layers\.", name):
            continue
        for pattern, replacement in _KEY_REPLACEMENTS:
            name = re.sub(pattern, replacement, name)
        state[name] = tensor.unsqueeze(2) if tensor.ndim == 4 else tensor
    for name in [name for name in state if name.endswith(".conv.bias")]:
        bias, mean = state.pop(name), name.replace(".conv.bias", ".norm.running_mean")
        if mean in state:  # Instance norm cancels a bias.
            state[mean] = state[mean] - bias
    return state


CHECKPOINTS = [f"checkpoint_{k}.{suffix}" for k in ("final", "best") for suffix in ("safetensors", "pth")]
"""In order of preference."""
_REMAINDERS = {
    ("whole_tumor", "tumor_core"): "flair_hyperintensity",
    ("tumor_core", "enhancing"): "non_enhancing_core",
}
"""The compartment that remains of the first region after the second overwrites it."""


def read_nnunet(directory: Path) -> Model:
    """Read an nnU-Net model. `read_model_directory` converts the errors to `ModelError`.

    Args:
        directory: The directory with `plans.json`, `dataset.json` and the checkpoints.

    Returns:
        The model.

    Raises:
        OSError: If a file cannot be read.
        KeyError: If a required setting is missing.
        ValueError: If the model is invalid or unsupported.
    """
    plans, dataset = (json.loads((directory / name).read_bytes()) for name in ("plans.json", "dataset.json"))
    weights = _find_checkpoints(directory)
    status = weights[0].stat()
    identity = weights[0].resolve(), status.st_mtime_ns, status.st_size
    name, mirror_axes, has_batch_norm = _read_training_settings(*identity)
    config = nnunet_plans.resolve_configuration(plans, name)
    inputs = tuple(
        Input(key, get_modality(key), normalization=nnunet_plans.parse_normalization(plans, config, channel))
        for channel, key in enumerate(_get_input_names(dataset))
    )
    outputs, names, meanings = read_labels(dataset)
    options: dict[str, Any] = {"in_channels": len(inputs), "out_channels": len(outputs.values)}
    options |= nnunet_plans.parse_unet_options(config)
    if has_batch_norm:  # nnUNetTrainerBN overrides the plans.
        options["norm"] = "batch"
    is_2d = len(config["patch_size"]) == 2
    mirror_axes = tuple(int(axis) + is_2d for axis in mirror_axes)
    source = str(plans.get("dataset_name") or directory.resolve().parent.name)
    card = ModelCard(
        name=f"{source}-{name}",
        title=f"{source}, nnU-Net {name}",
        inputs=tuple(map(detect_pet_channel, inputs)),
        segments=tuple(Segment.from_value(value, names[value]) for value in sorted(names)),
        meanings=meanings,
        network=Network("unet", options, len(weights), mirror_axes),
        preprocessing=nnunet_plans.parse_preprocessing(plans, config),
        outputs=outputs,
        trained_on=f"{source}, {dataset['numTraining']} cases" if "numTraining" in dataset else source,
        validated_on=NOT_STATED,
        license=str(dataset.get("licence") or dataset.get("license") or NOT_STATED),
        credit=str(dataset.get("reference") or ""),
    )
    card = detect_glioma_task(card)
    if not is_2d and (size := config.get("median_image_size_in_voxels")):
        card = record_training_extent(card, [n * mm for n, mm in zip(size, config["spacing"], strict=True)])
    return Model(card, directory, weights)


@lru_cache(maxsize=16)  # A cohort opens the model for each case.
def _read_training_settings(path: Path, _mtime_ns: int, _size: int) -> tuple[str, tuple[int, ...], bool]:
    """Return a checkpoint's configuration name and mirror axes, and whether it has batch statistics."""
    checkpoint = _read_checkpoint(path)
    mirror_axes = checkpoint.get("inference_allowed_mirroring_axes") or ()
    has_batch_norm = any(key.endswith(".running_mean") for key in checkpoint["network_weights"])
    return checkpoint["init_args"]["configuration"], tuple(mirror_axes), has_batch_norm


def _find_checkpoints(directory: Path) -> tuple[Path, ...]:
    """Return a checkpoint for each numbered fold, or else for `fold_all`. Finished folds come first."""
    for folds in ("fold_[0-9]*", "fold_all"):
        by_fold: dict[Path, Path] = {}
        for name in CHECKPOINTS:
            for path in sorted(directory.glob(f"{folds}/{name}")):
                by_fold.setdefault(path.parent, path)
        if by_fold:
            return tuple(by_fold.values())
    raise ValueError("it has no fold_N/checkpoint_final or checkpoint_best (.safetensors or .pth)")


def _get_input_names(dataset: Json) -> list[str]:
    by_channel = dataset.get("channel_names") or dataset["modality"]
    if all(key.isdecimal() for key in by_channel):
        names = [str(by_channel[key]) for key in sorted(by_channel, key=int)]
    else:  # nnU-Net uses only the values, in the file's order. They may name a normalization instead.
        names = [key if get_modality(key) != "other" else str(value) for key, value in by_channel.items()]
    return [name if names.count(name) == 1 else f"{name}_{channel}" for channel, name in enumerate(names)]


def read_labels(dataset: Json) -> tuple[Outputs, dict[int, str], dict[str, int]]:
    """Interpret the labels of an nnU-Net dataset.

    Args:
        dataset: The content of `dataset.json`.

    Returns:
        The network's outputs, the name of each label value, and the label value of each glioma compartment.

    Raises:
        ValueError: If `regions_class_order` does not match the regions.
    """
    sets = {
        name: frozenset(map(int, value if isinstance(value, list) else [value]))
        for name, value in dataset["labels"].items()
        if name != "ignore"
    }
    regions = [name for name in sets if sets[name] != {0}]
    is_nested = any(len(values) > 1 for values in sets.values())
    values = [*map(int, dataset["regions_class_order"])] if is_nested else [min(sets[r]) for r in regions]
    if len(values) != len(regions):
        raise ValueError("regions_class_order in dataset.json does not have one value for each region")
    names, meanings = {}, dict[str, int]()
    for index, (name, value) in enumerate(zip(regions, values, strict=True)):
        overlapping = [other for other in regions[index + 1 :] if sets[other] & sets[name]]
        outer = [
            other for other in overlapping if not any(sets[other] < sets[wider] for wider in overlapping)
        ]
        names[value] = f"{name} without {' or '.join(outer)}" if outer else name
        meaning = classify_label_name(name)
        if outer:
            meaning = _REMAINDERS.get((meaning, *map(classify_label_name, outer)))  # type: ignore[arg-type]
        if meaning:
            meanings.setdefault(meaning, value)
    outputs = Outputs("regions", tuple(values)) if is_nested else Outputs("softmax", (0, *sorted(names)))
    return outputs, names, meanings
