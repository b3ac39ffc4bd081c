"""Reading of MONAI bundles, without evaluating their expressions. This module imports torch."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from oncoslice.imaging.segment import Segment
from oncoslice.models.card import NOT_STATED, Input, Modality, ModelCard, Outputs, Preprocessing
from oncoslice.models.formats.monai_config import REQUIRED, Component, Json
from oncoslice.models.formats.monai_networks import parse_network
from oncoslice.models.formats.nnunet import read_labels
from oncoslice.models.model import Model
from oncoslice.models.transforms import MonaiSettings, Transform
from oncoslice.models.vocabulary import classify_label_name, detect_glioma_task, get_modality

XYZ_ORDER = (2, 1, 0)
"""MONAI indexes its arrays by (x, y, z)."""
_COMMON = ("keys", "allow_missing_keys", "dtype")
_TYPE_CONVERSIONS = ("EnsureChannelFirstd", "AddChanneld", "EnsureTyped", "ToTensord", "ToDeviced")
_INVERT_IGNORED = ("transform", "orig_keys", "meta_keys", "orig_meta_keys", "meta_key_postfix", "to_tensor")
_LABEL_RULE = r"torch\.where\(x\[\[(\d+)\]\]>0,(\d+),"
_NESTED_REGIONS = {"whole_tumor": 2, "tumor_core": 1, "enhancing": 3}
"""The default label value of each glioma region, outermost first."""


def read_bundle(directory: Path) -> Model:
    """Read a MONAI bundle. `read_model_directory` converts the errors to `ModelError`.

    Args:
        directory: The directory with `configs` and `models`.

    Returns:
        The model.

    Raises:
        OSError: If a file cannot be read.
        KeyError: If a required setting is missing.
        ValueError: If the bundle is invalid or unsupported.
    """
    if not (directory / "configs/inference.json").exists() and any(directory.glob("configs/inference.y*ml")):
        raise ValueError("its inference.yaml is not supported; convert it to configs/inference.json")
    metadata, config = (
        json.loads((directory / f"configs/{name}.json").read_bytes()) for name in ("metadata", "inference")
    )
    network = parse_network(Component(config, config.get("network") or config["network_def"]))
    if "evaluator" in config and (name := Component(config, "@evaluator").name) != "SupervisedEvaluator":
        raise ValueError(f"its evaluator {name} is not supported")
    formats = [list(metadata["network_data_format"][key].values()) for key in ("inputs", "outputs")]
    if any(len(tensors) != 1 for tensors in formats):
        raise ValueError("a network with several input or output tensors is not supported")
    inputs = create_inputs(*_read_channels(formats[0][0], network.options["in_channels"]))
    orientation, transforms = _parse_preprocessing(Component(config, "@preprocessing"), len(inputs))
    patch_size, overlap, is_gaussian = _parse_inferer(Component(config, "@inferer"))
    interpolated, threshold, rules = _parse_postprocessing(Component(config, "@postprocessing"))
    channel_names = formats[1][0].get("channel_def") or formats[1][0].get("label_def") or {}
    names = [str(channel_names.get(str(i), f"Label {i}")) for i in range(network.options["out_channels"])]
    order: tuple[int, ...]
    if threshold is None:
        order, (outputs, segments, meanings) = (), create_classes(names)
    else:
        order, regions = _find_regions(names, rules)
        outputs, segments, meanings = create_regions(regions, threshold)
    title = str(metadata.get("name") or metadata.get("task") or directory.resolve().name)
    (weights := directory / "models/model.pt").stat()
    card = ModelCard(
        name=re.sub(r"\W+", "_", title.lower()),
        title=f"{title}, MONAI bundle {metadata.get('version', '')}".strip(),
        inputs=inputs,
        segments=segments,
        meanings=meanings,
        network=network,
        preprocessing=Preprocessing("monai", orientation, XYZ_ORDER, patch_size=patch_size, overlap=overlap),
        outputs=outputs,
        trained_on=str(metadata.get("data_source") or NOT_STATED),
        validated_on=NOT_STATED,
        license=str(metadata.get("copyright") or NOT_STATED),
        credit=str(metadata.get("authors") or ""),
    )
    card = detect_glioma_task(card)
    if card.task == "glioma" and "brats" in f"{title} {metadata.get('data_source')}".lower():
        # BraTS scans are skull-stripped and stored in LPS at 1 mm, so its bundles do not convert them.
        card = card.with_preprocessing(orientation=orientation.replace("native", "LPS"), skull_stripped=True)
        if all(step.kind not in ("crop", "spacing") for step in transforms):
            transforms.insert(0, Transform("spacing", (1, 1, 1, 0)))
    settings = MonaiSettings(tuple(transforms), is_gaussian, interpolated, order)
    return Model(card.with_preprocessing(options=asdict(settings)), directory, (weights,))


def create_inputs(names: list[str], modality: Modality) -> tuple[Input, ...]:
    """Create a model's inputs.

    Args:
        names: The name of each channel. Repeated names get their channel index as a suffix.
        modality: The modality of the channels whose name implies none.

    Returns:
        The inputs.
    """
    return tuple(
        Input(
            name if names.count(name) == 1 else f"{name}_{index}",
            modality if get_modality(name) == "other" else get_modality(name),
        )
        for index, name in enumerate(names)
    )


def create_classes(names: list[str]) -> tuple[Outputs, tuple[Segment, ...], dict[str, int]]:
    """Describe a softmax output.

    Args:
        names: The name of each channel, starting with the background.

    Returns:
        The card's outputs, segments and meanings.
    """
    segments = tuple(Segment.from_value(value, name) for value, name in enumerate(names) if value)
    meanings = {meaning: s.value for s in segments[::-1] if (meaning := classify_label_name(s.name))}
    return Outputs("softmax", tuple(range(len(names)))), segments, meanings


def create_regions(
    regions: list[tuple[str, list[int]]], threshold: float
) -> tuple[Outputs, tuple[Segment, ...], dict[str, int]]:
    """Describe a sigmoid output.

    Args:
        regions: The name of each region and the label values that it contains. Later regions overwrite
            earlier ones, and a region is written with its first value.
        threshold: The minimum probability.

    Returns:
        The card's outputs, segments and meanings.
    """
    values = tuple(members[0] for _, members in regions)
    _, names, meanings = read_labels({"labels": dict(regions), "regions_class_order": values})
    segments = tuple(Segment.from_value(value, names[value]) for value in sorted(names))
    return Outputs("regions", values, (threshold,) * len(values)), segments, meanings


def _read_channels(tensor: Json, count: int) -> tuple[list[str], Modality]:
    modality = str(tensor.get("modality") or "image")
    names = [str(tensor.get("channel_def", {}).get(str(index), "image")) for index in range(count)]
    return [modality if name == "image" else name for name in names], get_modality(modality)


def _parse_preprocessing(compose: Component, channel_count: int) -> tuple[str, list[Transform]]:
    """Return the orientation and the other steps."""
    orientation, transforms = "native", list[Transform]()
    for step in _list_transforms(compose):
        if step.name == "LoadImaged":
            step.read_arguments((*_COMMON, "image_only", "ensure_channel_first"), {"reader": "ITKReader"})
        elif step.name == "Orientationd":
            orientation = step.read_arguments(_COMMON, axcodes=REQUIRED)["axcodes"]
            if any(t.kind == "spacing" and len({*t.values[:3]}) > 1 for t in transforms):
                raise ValueError("its Orientationd after an anisotropic Spacingd is not supported")
        elif step.name not in _TYPE_CONVERSIONS:
            transforms += _parse_transform(step, channel_count)
    return orientation, transforms


def _parse_transform(step: Component, channel_count: int) -> list[Transform]:
    if step.name == "Spacingd":
        values = step.read_arguments(_COMMON, {"mode": "bilinear"}, pixdim=REQUIRED)
        return [Transform("spacing", (*values["pixdim"], 0))]
    if step.name == "CropForegroundd":
        step.read_arguments((*_COMMON, "source_key", "allow_smaller"), {"margin": 0})
        return [Transform("crop", (0,))]
    if step.name == "ScaleIntensityRanged":
        limits: dict[str, Any] = dict.fromkeys(("a_min", "a_max", "b_min", "b_max"), REQUIRED)
        *bounds, clip = step.read_arguments(_COMMON, **limits, clip=False).values()
        return [create_range_transform(*bounds), *[Transform("clip", tuple(bounds[2:]))] * bool(clip)]
    if step.name == "NormalizeIntensityd":
        values = step.read_arguments(_COMMON, nonzero=False, channel_wise=False)
        transform = Transform("nonzero_zscore" if values["nonzero"] else "zscore")
    elif step.name == "ScaleIntensityd":
        values = step.read_arguments(_COMMON, minv=0, maxv=1, channel_wise=False)
        transform = Transform("minmax", (values["minv"], values["maxv"]))
    else:
        raise ValueError(f"its transform {step.name} is not supported")
    channels = range(channel_count) if values["channel_wise"] else [None]
    return [replace(transform, channel=channel) for channel in channels]


def create_range_transform(low: float, high: float, new_low: float, new_high: float) -> Transform:
    """Return the linear transform that maps `low` to `new_low` and `high` to `new_high`."""
    if low == high:
        raise ValueError(f"its intensity range from {low} to {high} is empty")
    scale = (new_high - new_low) / (high - low)
    return Transform("linear", (scale, new_low - scale * low))


def _parse_inferer(inferer: Component) -> tuple[Any, float, bool]:
    """Return the patch size, the overlap, and whether the blending is Gaussian."""
    if inferer.name not in ("SlidingWindowInferer", "SlidingWindowInfererAdapt"):
        raise ValueError(f"its inferer {inferer.name} is not supported")
    ignored = ("sw_batch_size", "device", "sw_device", "progress", "cache_roi_weight_map", "cpu_thresh")
    fixed = {"padding_mode": "constant", "cval": 0, "sigma_scale": 0.125}
    values = inferer.read_arguments(ignored, fixed, roi_size=REQUIRED, overlap=0.25, mode="constant")
    size = values["roi_size"]
    return (
        (size,) * 3 if isinstance(size, int) else tuple(size),
        values["overlap"],
        values["mode"] == "gaussian",
    )


def _parse_postprocessing(compose: Component) -> tuple[Any, float | None, dict[int, int]]:
    """Return what is interpolated, the sigmoid's threshold or `None` for argmax, and the label rules."""
    stage, interpolated, is_sigmoid, threshold, rules = "logits", "labels", False, None, {}
    for step in _list_transforms(compose):
        if step.name == "Activationsd":
            values = step.read_arguments(_COMMON, sigmoid=False, softmax=False)
            stage, is_sigmoid = "probabilities" if any(values.values()) else stage, values["sigmoid"]
        elif step.name == "Invertd":
            values = step.read_arguments((*_COMMON, *_INVERT_IGNORED, "device"), nearest_interp=True)
            interpolated = "labels" if values["nearest_interp"] else stage
        elif step.name == "AsDiscreted":
            values = step.read_arguments((*_COMMON, "to_onehot"), argmax=False, threshold=None)
            stage, threshold = "labels", None if values["argmax"] else values["threshold"]
            if not values["argmax"] and not (is_sigmoid and threshold):
                raise ValueError(
                    "its AsDiscreted is supported only with argmax, or a sigmoid and a threshold"
                )
        elif step.name == "Lambdad" and threshold:
            rules = _parse_label_rules(str(step.arguments["func"]))
        elif step.name not in (*_TYPE_CONVERSIONS, "SaveImaged", "SqueezeDimd"):
            raise ValueError(f"its transform {step.name} is not supported")
    if stage != "labels":
        raise ValueError("its postprocessing has no AsDiscreted, so it produces no labels")
    return interpolated, threshold, rules


def _list_transforms(compose: Component) -> list[Component]:
    steps = compose.list_transforms()
    for step in steps:
        if isinstance(keys := step.arguments.get("keys"), list) and len(keys) > 1:
            raise ValueError(f"its {step.name} of several images ({keys}) is not supported")
        step.name = re.sub(r"(D|Dict)$", "d", step.name)
    return steps


def _parse_label_rules(text: str) -> dict[int, int]:
    """Match the text of a chain of `torch.where`. Return label values by channel, lowest priority first."""
    compact = "".join(text.split())
    if not re.fullmatch(rf"\$lambdax:({_LABEL_RULE})+0\)+", compact):
        raise ValueError(f"its Lambdad function '{text[:120]}' is not supported, and is never evaluated")
    return {int(channel): int(value) for channel, value in re.findall(_LABEL_RULE, compact)[::-1]}


def _find_regions(
    names: list[str], rules: dict[int, int]
) -> tuple[tuple[int, ...], list[tuple[str, list[int]]]]:
    """Return the order in which the channels are written, and the argument of `create_regions`."""
    meanings = [classify_label_name(name) for name in names]
    is_nested = len(names) == 3 and {*meanings} == {*_NESTED_REGIONS}
    nested_rules = {meanings.index(key): value for key, value in _NESTED_REGIONS.items()} if is_nested else {}
    rules = rules or nested_rules or {0: 1}
    if sorted(rules) != list(range(len(names))):
        raise ValueError("its sigmoid outputs can overlap, and it has no rule that gives each a label value")
    values, is_nested = list(rules.values()), list(rules) == list(nested_rules)
    return tuple(rules), [(names[c], values[i:] if is_nested else [values[i]]) for i, c in enumerate(rules)]
