"""Conversion of MONAI's network settings and weights to OncoSlice's classes. This module imports torch."""

import math
import re
from pathlib import Path
from typing import Any

import torch

from oncoslice.core.errors import ModelError
from oncoslice.models.card import Network
from oncoslice.models.formats.checkpoint import is_state_dict, read_checkpoint
from oncoslice.models.formats.monai_config import REQUIRED, Component, Json

_IS_3D = {"spatial_dims": 3}
_KEY_REPLACEMENTS = (
    (r"\.conv\.(weight|bias)$", r".\1"),
    (r"^(convInit|encoder\.conv_init)\.", "down.0."),
    (r"^down_layers\.(\d+)\.0\.weight", r"down.\1.weight"),
    (r"^down_layers\.(\d+)\.(\d+)\.", lambda match: f"encoder.{match[1]}.{int(match[2]) - 1}."),
    (r"^encoder\.layers\.(\d+)\.blocks\.", r"encoder.\1."),
    (r"^encoder\.layers\.(\d+)\.downsample\.", lambda match: f"down.{int(match[1]) + 1}."),
    (r"^up_samples\.(\d+\.\d)(\.deconv)?\.", r"up.\1."),
    (r"^up_layers\.(\d+)\.upsample\.deconv\.", r"up.\1.0."),
    (r"^up_layers\.(\d+)\.(blocks\.)?", r"decoder.\1."),
    (r"^conv_final\.0\.", "head_norm."),
    (r"^conv_final\.2\.", "head."),
)
"""From the keys of MONAI's `SegResNet` and `SegResNetDS` to those of `networks.segresnet.SegResNet`."""


def parse_network(component: Component) -> Network:
    """Parse a network's settings.

    Args:
        component: The network's entry in a configuration.

    Returns:
        The architecture and its options.

    Raises:
        ValueError: If the class or one of its settings is unsupported.
    """
    parsers = {
        "SegResNet": _parse_segresnet,
        "SegResNetDS": _parse_segresnet_ds,
        "UNet": _parse_unet,
        "SwinUNETR": _parse_swin_unetr,
    }
    if component.name not in parsers:
        raise ValueError(f"its network {component.name} is not supported (only {', '.join(parsers)})")
    return parsers[component.name](component)


def convert_monai_state(path: Path, network: Network) -> dict[str, torch.Tensor]:
    """Read the weights of a bundle or of an Auto3DSeg checkpoint.

    Args:
        path: The `model.pt` file.
        network: The result of `parse_network`.

    Returns:
        The state dictionary of OncoSlice's class, without the heads for deep supervision.

    Raises:
        ModelError: If the file is corrupt, has no weights or refers to Python objects.
    """
    checkpoint = read_checkpoint(path)
    weights = next(filter(is_state_dict, (*map(checkpoint.get, ("state_dict", "model")), checkpoint)), None)
    if weights is None:
        raise ModelError(f"{path} has no network weights.")
    state = {}
    for key, tensor in weights.items():
        name = re.sub(r"^(module\.|_orig_mod\.)+", "", key)
        if network.architecture != "segresnet":
            state[f"net.{name}"] = tensor
            continue
        for pattern, replacement in _KEY_REPLACEMENTS:
            name = re.sub(pattern, replacement, name)
        name = name.replace(f"decoder.{len(network.options['decoder_depths']) - 1}.head.", "head.")
        if ".head." not in name:
            state[name] = tensor
    return state


def _parse_segresnet(component: Component) -> Network:
    values = component.read_arguments(
        ["dropout_prob"],
        _IS_3D | {"use_conv_final": True},
        **{"in_channels": 1, "out_channels": 2, "init_filters": 8, "act": "relu"},
        **{"norm": ["group", {"num_groups": 8}], "norm_name": "", "num_groups": 8},
        **{"blocks_down": [1, 2, 2, 4], "blocks_up": [1, 1, 1], "upsample_mode": "nontrainable"},
    )
    if values["norm_name"]:
        values["norm"] = [values["norm_name"], {"num_groups": values["num_groups"]}]
    if not (upsampling := {"nontrainable": "linear", "deconv": "transposed"}.get(values["upsample_mode"])):
        raise ValueError(f"its upsample_mode {values['upsample_mode']} is not supported")
    return _create_segresnet(values, [[2, 2, 2] for _ in values["blocks_down"]], upsampling)


def _parse_segresnet_ds(component: Component) -> Network:
    values = component.read_arguments(
        ["dsdepth"],
        _IS_3D | {"upsample_mode": "deconv", "preprocess": None},
        **{"in_channels": 1, "out_channels": 2, "init_filters": 32, "act": "relu", "norm": "batch"},
        **{"blocks_down": [1, 2, 2, 4], "blocks_up": None, "resolution": None},
    )
    levels, spacing = range(len(values["blocks_down"])), values["resolution"] or [1, 1, 1]
    values["blocks_up"] = values["blocks_up"] or [1] * (len(levels) - 1)
    if len(spacing) != 3 or min(spacing) <= 0:
        raise ValueError(f"its resolution {spacing} is not three positive numbers")
    # Only the fine axes are halved until their spacing is within a factor of 2 of the coarsest.
    counts = [math.floor(math.log2(max(spacing) / size)) for size in spacing]
    strides = [[1 + (not count <= level < max(counts)) for count in counts] for level in levels]
    return _create_segresnet(values, strides, "overlapping")


def _create_segresnet(values: Json, strides: list[list[int]], upsampling: str) -> Network:
    _parse_layer(values["act"], {"relu": ["inplace"]})
    supported = {"group": ["num_groups"], "instance": ["affine"], "instance_nvfuser": ["affine"], "batch": []}
    norm, settings = _parse_layer(values["norm"], supported)
    options = {
        **{key: values[key] for key in ("in_channels", "out_channels")},
        "width": values["init_filters"],
        "depths": values["blocks_down"],
        "decoder_depths": values["blocks_up"],
        "strides": strides,
        "norm": norm.removesuffix("_nvfuser"),
        "group_count": settings.get("num_groups", 8),
        "affine": settings.get("affine", upsampling == "overlapping" or norm in ("group", "batch")),
        "upsampling": upsampling,
    }
    return Network("segresnet", options)


def _parse_unet(component: Component) -> Network:
    values = component.read_arguments(
        ["dropout"],
        _IS_3D | {"kernel_size": 3, "up_kernel_size": 3, "bias": True, "adn_ordering": "NDA"},
        **dict.fromkeys(("in_channels", "out_channels", "channels", "strides"), REQUIRED),
        **{"num_res_units": 0, "act": "prelu", "norm": "instance"},
    )
    _parse_layer(values["act"], {"prelu": []})
    options = {key: values[key] for key in ("in_channels", "out_channels", "strides")}
    options |= {"widths": values["channels"], "residual_units": values["num_res_units"]}
    options["norm"] = _parse_layer(values["norm"], {"instance": [], "batch": []})[0]
    return Network("monai_unet", options)


def _parse_swin_unetr(component: Component) -> Network:
    ignored = ("img_size", "use_checkpoint", "drop_rate", "attn_drop_rate", "dropout_path_rate")
    defaults = {"in_channels": REQUIRED, "out_channels": REQUIRED, "feature_size": 24}
    return Network("swinunetr", component.read_arguments(ignored, _IS_3D, **defaults))


def _parse_layer(value: Any, supported: dict[str, list[str]]) -> tuple[str, Json]:
    """Parse a layer, which is a name or a name with settings. `supported` lists the settings by name."""
    name, settings = (value, {}) if isinstance(value, str) else value
    if name.lower() not in supported or settings.keys() - supported[name.lower()]:
        raise ValueError(f"its layer {value} is not supported")
    return name.lower(), settings
