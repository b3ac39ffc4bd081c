"""Reading of Auto3DSeg's SegResNet checkpoints, which contain their settings. This module imports torch."""

import csv
from dataclasses import asdict, replace
from pathlib import Path

from oncoslice.models.card import NOT_STATED, ModelCard, Preprocessing
from oncoslice.models.formats import monai_bundle
from oncoslice.models.formats.checkpoint import read_checkpoint
from oncoslice.models.formats.monai_config import Component, Json
from oncoslice.models.formats.monai_networks import parse_network
from oncoslice.models.model import Model
from oncoslice.models.transforms import MonaiSettings, Transform
from oncoslice.models.vocabulary import detect_glioma_task, get_modality

CROP_MARGIN, SPACING_TOLERANCE, OVERLAP = 10, 0.25, 0.625
"""Constants of Auto3DSeg's code, which its checkpoints do not store."""
_NORMALIZATIONS = {
    "none": (),
    **dict.fromkeys(("meanstd", "mri"), (Transform("nonzero_zscore"),)),
    "meanstdtanh": (Transform("nonzero_zscore"), Transform("tanh")),
    "pet": (Transform("pet"),),
}


def read_auto3dseg(directory: Path) -> Model:
    """Read an Auto3DSeg model. `read_model_directory` converts the errors to `ModelError`.

    Args:
        directory: The directory with `model.pt` and, optionally, the `labels.csv` of Slicer's MONAIAuto3DSeg.

    Returns:
        The model.

    Raises:
        KeyError: If a required setting is missing.
        ValueError: If the model is invalid or unsupported.
    """
    config = read_checkpoint(directory / "model.pt").get("config")
    if not isinstance(config, dict):
        raise ValueError("model.pt has no settings: expected a MONAI bundle or Auto3DSeg's SegResNet")
    if config.get("custom_data_transforms"):
        raise ValueError("its custom_data_transforms are not supported")
    network = parse_network(Component(config, config["network"]))
    extra_modes = list(map(str, dict(config.get("extra_modalities") or {}).values()))
    first_count = network.options["in_channels"] - len(extra_modes)
    modality, class_count = str(config.get("modality") or "image").lower(), network.options["out_channels"]
    inputs = monai_bundle.create_inputs([modality] * first_count + extra_modes, get_modality(modality))
    transforms = []
    if config.get("crop_foreground", True) and not extra_modes:
        transforms.append(Transform("crop", (CROP_MARGIN,)))
    if spacing := config.get("resample_resolution"):
        transforms.append(Transform("spacing", (*map(float, spacing), SPACING_TOLERANCE)))
    for channel, mode in enumerate([config["normalize_mode"]] * first_count + extra_modes):
        transforms += [replace(step, channel=channel) for step in _parse_normalization(config, mode)]
    if config.get("sigmoid"):
        order, regions = _find_regions(config, class_count)
        outputs, segments, meanings = monai_bundle.create_regions(regions, 0.5)
    else:
        names = ["background", *_read_names(config, class_count - 1, directory / "labels.csv")]
        order, (outputs, segments, meanings) = (), monai_bundle.create_classes(names)
    resolved = directory.resolve()
    name = resolved.parent.name if resolved.name == "model" else resolved.name
    preprocessing = Preprocessing(
        "monai",
        "RAS" if config.get("orientation_ras") else "native",
        monai_bundle.XYZ_ORDER,
        patch_size=tuple(map(int, config["roi_size"])),  # type: ignore[arg-type]
        overlap=OVERLAP,
        options=asdict(MonaiSettings(tuple(transforms), gaussian=True, output_order=order)),
    )
    card = ModelCard(
        name=name,
        title=f"{name}, Auto3DSeg",
        inputs=inputs,
        segments=segments,
        meanings=meanings,
        network=network,
        preprocessing=preprocessing,
        outputs=outputs,
        trained_on=NOT_STATED,
        validated_on=NOT_STATED,
        license=NOT_STATED,
    )
    return Model(detect_glioma_task(card), directory, (directory / "model.pt",))


def _parse_normalization(config: Json, mode: str) -> tuple[Transform, ...]:
    if (mode := mode.lower()) in ("range", "ct"):
        low, high = map(float, config["intensity_bounds"])
        return monai_bundle.create_range_transform(low, high, -1, 1), Transform("sigmoid")
    if mode not in _NORMALIZATIONS:
        raise ValueError(f"its normalize_mode {mode} is not supported")
    return _NORMALIZATIONS[mode]


def _read_names(config: Json, count: int, table: Path | None = None) -> list[str]:
    """Return the names of `count` structures, from `table` if it exists, else from the checkpoint."""
    stored = config.get("class_names") or ()
    names = dict(enumerate(map(str, stored), 1)) if len(stored) == count else {}
    if table and table.is_file():
        rows = csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines())
        names |= {int(row["LabelValue"]): row["Name"] for row in rows}
    return [names.get(value, f"Label {value}") for value in range(1, count + 1)]


def _find_regions(config: Json, count: int) -> tuple[tuple[int, ...], list[tuple[str, list[int]]]]:
    """Order the regions from the largest set of labels to the smallest, for `create_regions`."""
    sets = [set(map(int, members)) for members in config.get("class_index") or [[1]]]
    if len(sets) != count:
        raise ValueError("its sigmoid outputs can overlap, and no class_index gives each a label value")
    order, names, regions = sorted(range(count), key=lambda i: -len(sets[i])), _read_names(config, count), []
    for position, channel in enumerate(order):
        own = sets[channel].difference(*(sets[later] for later in order[position + 1 :]))
        if not own:
            raise ValueError(f"its region {names[channel]} has no label value of its own")
        regions.append((names[channel], [*sorted(own), *sorted(sets[channel] - own)]))
    return tuple(order), regions
