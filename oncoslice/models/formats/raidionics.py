"""Reading of Raidionics model directories, in the layouts of version 1.2 and later."""

import configparser
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.imaging.segment import Segment
from oncoslice.models.card import (
    MAX_PATCH_VOXELS,
    NOT_STATED,
    Input,
    Modality,
    ModelCard,
    Network,
    Outputs,
    Preprocessing,
)
from oncoslice.models.model import Model
from oncoslice.models.schema import from_json
from oncoslice.models.vocabulary import classify_label_name, is_glioma_model

SETTINGS_FILE = "pre_processing.ini"
BRAIN_INPUT = "brain"


@dataclass(frozen=True)
class RaidionicsSettings:
    """The settings of `pre_processing.ini`, under its own names. Axes are (x, y, z), toward R, A and S."""

    imaging_modality: Literal["mri", "ct"]
    beside_settings: bool
    """Whether `model.onnx` is beside the settings, as up to library 1.3, which resamples before it crops."""
    output_spacing: tuple[float, float, float] | None = None
    background_cropping: Literal["false", "minimum", "brain_clip", "brain_mask"] = "false"
    new_axial_size: tuple[int, ...] = ()
    slicing_plane: Literal["axial", "coronal", "sagittal"] = "axial"
    slab_size: int = 1
    patch_size: tuple[int, int, int] | None = None
    patch_offset: tuple[int, int, int] = (0, 0, 0)
    intensity_clipping_range: tuple[float, float] = (0.0, 100.0)
    intensity_clipping_values: tuple[float, float] | None = None
    normalization_method: Literal["none", "default", "zeromean", "zeromean_nonzero"] = "none"
    diffloader_pairs: tuple[tuple[int, int], ...] = ()
    channels_order: Literal["channels_last", "channels_first"] = "channels_last"
    swap_training_input: bool = False
    fix_orientation: bool = False
    activation_layer_included: bool = True
    activation_layer_type: Literal["softmax", "sigmoid"] = "softmax"

    def __post_init__(self) -> None:
        if len(self.new_axial_size) not in (2, 3) and (self.new_axial_size or not self.patch_size):
            raise ValueError("it needs a patch_size, or two or three values in new_axial_size")
        for shape in (self.new_axial_size or (1,), self.patch_size or (1,), (self.slab_size,)):
            if min(shape) < 1 or math.prod(shape) > MAX_PATCH_VOXELS:
                raise ValueError(f"its input size {shape} is empty or over 512^3 voxels")
        if any(not 0 <= o < size for o, size in zip(self.patch_offset, self.patch_size or (), strict=False)):
            raise ValueError("its patch_offset is not within its patch_size")
        if min(self.output_spacing or (1,)) <= 0:
            raise ValueError("its output_spacing is not positive")


def read_raidionics(directory: Path) -> Model:
    """Read a Raidionics model. `read_model_directory` converts the errors to `ModelError`.

    Args:
        directory: The directory with `SETTINGS_FILE` and the ONNX weights.

    Returns:
        The model.

    Raises:
        OSError: If a file cannot be read.
        KeyError: If a required setting is missing.
        ValueError: If the model is invalid or unsupported.
    """
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string((directory / SETTINGS_FILE).read_text(encoding="utf-8-sig"))
    items = (item for section in parser.values() for item in section.items())
    ini = {key: value for key, text in items if (value := text.split("#")[0].strip())}
    if ini.get("task", "segmentation") != "segmentation":
        raise ValueError(f"it is a {ini['task']} model, and only segmentation is supported")
    weights = tuple(directory.glob("model.onnx")) or tuple(sorted(directory.glob("[!._]*/[!.]*.onnx")))
    if not weights:
        raise ValueError("it has no model.onnx")
    settings = _parse_settings(ini, weights[0].parent == directory)
    inputs, stage = _read_inputs(directory, int(ini.get("number_inputs", 1)), settings)
    classes = [name.strip() for name in ini["classes"].split(",")]
    first = int(settings.activation_layer_type == "sigmoid" and classes[0].lower() != "background")
    labels = dict(enumerate(classes, first))
    thresholds = [float(text) for text in ini.get("optimal_thresholds", "0.5").split(",")]
    thresholds = thresholds if len(thresholds) == len(classes) else thresholds[:1] * len(classes)
    meanings = {meaning: value for value, name in labels.items() if (meaning := classify_label_name(name))}
    if stage == "postop" and "tumor" in meanings:
        meanings["enhancing"] = meanings.pop("tumor")
    elif "tumor" in meanings and "tumorcore" in "/".join(directory.resolve().parts[-2:]).lower():
        meanings["tumor_core"] = meanings.pop("tumor")  # MRI_TumorCore's class excludes the edema.
    is_glioma = is_glioma_model((item.name for item in inputs), meanings)
    card = ModelCard(
        name=directory.resolve().name,
        title=f"Raidionics {directory.resolve().name}",
        task="glioma" if is_glioma else "segmentation",
        stages=(stage,) if stage else (),
        inputs=tuple(inputs),
        segments=tuple(Segment.from_value(value, name) for value, name in labels.items() if value),
        meanings=meanings,
        network=Network("onnx", _read_network_options(directory), len(weights)),
        preprocessing=Preprocessing(method="raidionics", orientation="RAS", options=asdict(settings)),
        outputs=Outputs("regions", tuple(labels), tuple(thresholds)),
        trained_on=NOT_STATED,
        validated_on=NOT_STATED,
        license=NOT_STATED,
    )
    return Model(card, directory, weights)


def _parse_settings(ini: dict[str, str], beside_settings: bool) -> RaidionicsSettings:
    def parse_value(text: str) -> Any:
        if "," in text:
            return [json.loads(part) for part in text.split(",")]
        return int(text) if text.isdigit() else text.lower()

    keys = RaidionicsSettings.__annotations__.keys() & ini.keys() - {"diffloader_pairs"}
    fields = {key: parse_value(ini[key]) for key in keys}
    for key in fields.keys() & {"swap_training_input", "fix_orientation", "activation_layer_included"}:
        fields[key] = fields[key] == "true"
    fields["diffloader_pairs"] = [parse_value(p) for p in ini.get("diffloader_pairs", "").split(";") if p]
    if fields.get("imaging_modality") == "ct":
        if (cropping := fields.get("background_cropping", "false")) != "false":
            raise ValueError(f"its CT cropping '{cropping}' is not supported")
        if beside_settings:
            fields["normalization_method"] = "default"
    return from_json(RaidionicsSettings, fields | {"beside_settings": beside_settings}, SETTINGS_FILE)


def _read_inputs(directory: Path, count: int, settings: RaidionicsSettings) -> tuple[list[Input], str | None]:
    """Return the inputs with OncoSlice's names, and the stage if `pipeline.json` implies one."""
    modality: Modality = "ct" if settings.imaging_modality == "ct" else "mr"
    stage = None
    if entries := _read_pipeline_inputs(directory, count):
        stage = {0: "preop", 1: "postop"}.get(entries[0]["timestamp"]) if modality == "mr" else None
        inputs = []
        for item in entries:
            prefix = "preop_" if item["timestamp"] < entries[0]["timestamp"] else ""
            if item.get("labels"):
                inputs.append(Input(prefix + "mask", "mask"))
            else:
                name = get_input_name(item["sequence"]) or item["sequence"].lower()
                inputs.append(Input(prefix + name, modality))
    else:
        names = [name for name in map(get_input_name, directory.resolve().name.split("_")) if name]
        inputs = [Input(name, modality) for name in names]
        if len(names) != count:
            inputs = [Input(f"input{i}", "other" if i else modality) for i in range(min(count, 100))]
    if any(not 0 <= index < count for pair in settings.diffloader_pairs for index in pair):
        raise ValueError("diffloader_pairs names an input that it does not have")
    if settings.background_cropping in ("brain_clip", "brain_mask"):
        inputs.append(Input(BRAIN_INPUT, "mask", required=False, channel=False))
    return inputs, stage


def _read_pipeline_inputs(directory: Path, count: int) -> list[dict[str, Any]]:
    """Return the inputs of the last segmentation step. Earlier steps segment the brain."""
    if not (directory / "pipeline.json").is_file():
        return []
    steps = json.loads((directory / "pipeline.json").read_bytes())
    step_inputs = [step["inputs"] for step in steps.values() if step["task"].lower() == "segmentation"]
    if step_inputs and len(step_inputs[-1]) != count:
        raise ValueError(f"pipeline.json lists {len(step_inputs[-1])} inputs and {SETTINGS_FILE} {count}")
    return [step_inputs[-1][key] for key in sorted(step_inputs[-1], key=int)] if step_inputs else []


def _read_network_options(directory: Path) -> dict[str, str]:
    if not (path := directory / "model_config.txt").is_file():
        return {}
    return {"output": path.read_text(encoding="utf-8-sig").split(",")[0].strip("[]'\" \r\n")}
